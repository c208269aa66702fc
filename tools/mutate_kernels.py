"""Removes each barrier and wait of the portable kernels in turn, and says which fault the emulated tests then find."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"
CALL = re.compile(
    r"(__sync(threads|warp)|wait_for_dependencies|ChunkCopy::(close_group|wait_for_groups<[^>]*>))\(\)"
    r"(?=;(?! *// Only for speed))"
)
TIMEOUT_SECONDS = 900


def included_by(header: Path) -> Iterator[Path]:
    """The header itself too."""
    yield header
    for name in re.findall(r'#include "(.*\.cuh)"', header.read_text()):
        yield from included_by(SOURCES / name)


def users_of_headers(program: Path) -> dict[Path, list[str]]:
    """The kernels that the program tests, by each header that they include."""
    listing = subprocess.run([program, "--gtest_list_tests"], capture_output=True, text=True, check=True).stdout
    users: dict[Path, list[str]] = {}
    for kernel in re.findall(r"IsLikeTheCpu/(\w+)", listing):
        for header in set(included_by(next(SOURCES.rglob(f"{kernel}.cuh")))):
            users.setdefault(header, []).append(kernel)
    return users


def first_fault(program: Path, kernels: list[str], sources: Path) -> str | None:
    command = [str(program), "--gtest_fail_fast", "--gtest_filter=" + ":".join(f"*/{kernel}" for kernel in kernels)]
    variables = os.environ | {"TENON_TEST_SOURCES": str(sources)}
    result = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if result.returncode == 0:
        return None
    # A kernel that no longer compiles has not been tested.
    found = re.search(r"thread \d+ of block .*|.* at \d+: .*, not .*", result.stdout)
    return found[0] if found else sys.exit(result.stdout + result.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/test_kernels_on_host"))
    parser.add_argument("only", nargs="?", default="", help="a pattern to look for in 'FILE:LINE CALL'")
    options = parser.parse_args()
    uncaught = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(SOURCES, Path(folder) / "src")
        for header, kernels in sorted(users_of_headers(options.program).items()):
            text, mutant = header.read_text(), copy / header.relative_to(SOURCES)
            for call in CALL.finditer(text):
                place = f"{header.name}:{len(text[: call.end()].splitlines())} {call[0]}"
                if not re.search(options.only, place):
                    continue
                mutant.write_text(f"{text[: call.start()]}void(){text[call.end() :]}")
                fault = first_fault(options.program, kernels, copy)
                print(f"{place}: {fault or 'NOT CAUGHT'}", flush=True)
                uncaught += fault is None
            mutant.write_text(text)
    return 1 if uncaught else 0


if __name__ == "__main__":
    sys.exit(main())
