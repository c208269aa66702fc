"""Runs the libFuzzer programs that `make fuzz` builds, one after another.

Each keeps its corpus in BUILD/corpus/NAME, and leaves an input that fails in BUILD/findings/NAME. Once the fault is
fixed, that input goes into tests/fuzz/findings/NAME, where `make test` replays it.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tools import fuzz_seeds

LIMITS = ("-timeout=25", "-rss_limit_mb=2560", "-max_len=16384")


def fuzz(target: str, build: Path, tenon: Path, seconds: int) -> bool:
    """Whether it found nothing."""
    corpus, findings = build / "corpus" / target, build / "findings" / target
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    fuzz_seeds.write(target, corpus, tenon)
    print(f"Fuzzing {target} for {seconds} s", flush=True)
    options = (f"-max_total_time={seconds}", f"-artifact_prefix={findings}/", "-verbosity=0", "-print_final_stats=1")
    return subprocess.run([build / f"fuzz_{target}", *LIMITS, *options, corpus], check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", type=Path, required=True, help="the program, which builds the engine seeds")
    parser.add_argument("--build", type=Path, required=True, help="the folder that holds the fuzzers")
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(fuzz_seeds.TARGETS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(fuzz_seeds.TARGETS):
        parser.error(
            f"there is no target {', '.join(sorted(unknown))}; the targets are {', '.join(fuzz_seeds.TARGETS)}"
        )
    targets = arguments.targets or fuzz_seeds.TARGETS
    failed = [name for name in targets if not fuzz(name, arguments.build, arguments.tenon, arguments.seconds)]
    print(f"Findings in {', '.join(failed)}: see {arguments.build / 'findings'}" if failed else "No findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
