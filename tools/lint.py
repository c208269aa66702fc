"""`make lint`: runs every checker, even after one fails. `make format`: applies the formatters."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tools import tidy

ROOT = Path(__file__).resolve().parent.parent
# The pinned versions, so that every machine gives the same verdict.
PROGRAMS = Path(sys.executable).parent
CPP_FOLDERS = ("cli", "examples", "include", "python", "src", "tests")
CPP_SUFFIXES = (".cpp", ".h", ".cuh")


def succeeds(program: str, *arguments: str | Path) -> bool:
    return subprocess.run([PROGRAMS / program, *arguments], cwd=ROOT, check=False).returncode == 0


def cpp_files() -> list[Path]:
    return sorted(path for folder in CPP_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in CPP_SUFFIXES)


def tidy_passes(build: Path) -> bool:
    units = tidy.target_units(ROOT, build.resolve()) + tidy.other_units(ROOT)
    reports = tidy.findings(PROGRAMS / "clang-tidy", ROOT, units)
    print(*reports, sep="", end="")
    return not reports


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.lint", description=__doc__)
    checks: dict[str, Callable[[], bool]] = {
        "clang-format": lambda: succeeds("clang-format", "--dry-run", "--Werror", *cpp_files()),
        "clang-tidy": lambda: tidy_passes(options.build),
        "ruff": lambda: all([succeeds("ruff", "check", "--quiet"), succeeds("ruff", "format", "--quiet", "--diff")]),
        "mypy": lambda: succeeds("mypy", "--no-error-summary"),
    }
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(checks)}; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a finished build, for clang-tidy")
    parser.add_argument("--fix", action="store_true", help="format the files in place and check nothing")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(checks):
        parser.error(f"no check is called {', '.join(sorted(unknown))}; choose from {', '.join(checks)}")

    if options.fix:
        python_formatted = succeeds("ruff", "check", "--fix-only") and succeeds("ruff", "format")
        sys.exit(0 if succeeds("clang-format", "-i", *cpp_files()) and python_formatted else 1)

    failed = False
    for name in options.checks or checks:
        began = time.monotonic()
        passed = checks[name]()
        failed |= not passed
        print(f"{name}: {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
