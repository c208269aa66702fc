"""Runs every candidate kernel's tests on the GPU under compute-sanitizer, in many processes.

The logs stay in OUT, in a folder named for the test program's contents. A run that is interrupted and started again
repeats only what has not passed.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

# What each tool prints last if it found nothing. Racecheck's warnings count as findings.
CLEAN_SUMMARIES = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}
SHARES = 8


@dataclass(frozen=True)
class Part:
    tool: str
    test: str
    share: int

    def log(self, folder: Path, state: str) -> Path:
        return folder / f"{self.tool}.{self.test.replace('/', '.')}.{self.share}-of-{SHARES}.{state}"


def list_tests(program: Path, pattern: str) -> list[str]:
    command = [str(program), "--gtest_list_tests", f"--gtest_filter={pattern}"]
    tests, suite = [], ""
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        name = line.partition("#")[0].strip()
        if line.startswith(" "):
            tests.append(suite + name)
        else:
            suite = name
    return [test for test in tests if "Gpu" in test]


def verdict(tool: str, status: int, output: str) -> str:
    if status != 0 or CLEAN_SUMMARIES[tool] not in output:
        return "failed"
    if "[  SKIPPED ]" in output:
        return "skipped"
    return "passed" if "[  PASSED  ] 1 test." in output else "failed"


def run(sanitizer: str, program: Path, folder: Path, part: Part) -> str:
    if part.log(folder, "passed").exists():
        return "passed"
    for state in ("failed", "skipped"):
        part.log(folder, state).unlink(missing_ok=True)
    environment = {
        "TENON_CACHE_DIR": str(folder.parent / "kernels"),
        **os.environ,
        "TENON_REQUIRE_GPU": "1",
        "TENON_TEST_ALL_CANDIDATES": "1",
        "TENON_TEST_SHARE": f"{part.share}/{SHARES}",
    }
    command = [sanitizer, "--tool", part.tool, "--error-exitcode", "1", str(program), f"--gtest_filter={part.test}"]
    log = part.log(folder, "unfinished")
    with log.open("wb") as file:
        status = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, env=environment, check=False).returncode
    state = verdict(part.tool, status, log.read_text(encoding="utf-8", errors="replace"))
    print(f"{log.rename(part.log(folder, state))}\n", end="", flush=True)  # One write, so that threads do not mix.
    return state


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="test_kernels")
    parser.add_argument("--out", type=Path, required=True, help="where logs and compiled kernels are kept")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="the CUDA toolkit's program")
    parser.add_argument("--tools", nargs="+", choices=list(CLEAN_SUMMARIES), default=list(CLEAN_SUMMARIES))
    parser.add_argument("--tests", default="*", help="a GoogleTest filter (default: all that need a GPU)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    arguments = parser.parse_args(argv)
    if arguments.jobs < 1:
        parser.error("--jobs is at least 1")
    program = arguments.program.resolve()
    tests = list_tests(program, arguments.tests)
    if not tests:
        parser.error(f"no test that needs a GPU matches {arguments.tests}")
    folder = arguments.out / hashlib.sha256(program.read_bytes()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    parts = [Part(tool, test, share + 1) for tool in arguments.tools for test in tests for share in range(SHARES)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        states = Counter(pool.map(partial(run, arguments.sanitizer, program, folder), parts))
    print(f"{states['passed']} passed, {states['skipped']} skipped, {states['failed']} failed")
    return 1 if states["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as failure:
        sys.exit(f"tools.sanitize: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
