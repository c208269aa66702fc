"""Runs clang-tidy on each target's sources as one translation unit.

Nearly all of clang-tidy's time goes on library headers, which this way are read once a target, not once a file. It also
shows that no two files share a private name, so that the build may unite any of them.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

FLAGS_THAT_CHANGE_PARSING = ("-D", "-U", "-I", "-std=", "-m")
FLAGS_WITH_A_PATH = ("-isystem",)
MINGW_LIBRARY_HEADERS = "usr/lib/gcc/x86_64-w64-mingw32/*-posix/include/c++"
INCLUDED_SOURCE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    flags: tuple[str, ...]
    sources: tuple[Path, ...]


def parsing_flags(command: str) -> tuple[str, ...]:
    # One of nanobind's own definitions draws a finding that has no file to be filtered by.
    words = [word for word in shlex.split(command) if not word.startswith("-DNB_BACKEND_PYPI=")]
    return tuple(
        word
        for previous, word in pairwise(words)
        if word.startswith(FLAGS_THAT_CHANGE_PARSING) or word in FLAGS_WITH_A_PATH or previous in FLAGS_WITH_A_PATH
    )


def is_united(file: Path) -> bool:
    return file.parent.name == "Unity"


def sources_in(file: Path) -> list[Path]:
    """The file, or if it is one of CMake's unity files, those that it includes."""
    names = INCLUDED_SOURCE.findall(file.read_text(encoding="utf-8")) if is_united(file) else [file]
    return [Path(name).resolve() for name in names]


def target_units(root: Path, build: Path) -> list[Unit]:
    """The build's sources, less the generated ones. Those that it compiles alone stay alone. The largest come first."""
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    seen = set()
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        file = Path(entry["file"])
        for source in sources_in(file):
            if source.is_relative_to(root) and not source.is_relative_to(build) and source not in seen:
                seen.add(source)
                groups[file.parent if is_united(file) else source, parsing_flags(entry["command"])].append(source)
    units = [Unit(flags, tuple(sorted(sources))) for (_, flags), sources in groups.items()]
    return sorted(units, key=lambda unit: -len(unit.sources))


def other_units(root: Path) -> list[Unit]:
    """What is built for Windows, or by the tests and benchmarks that use it."""
    usual = ("-std=c++20", "-DFMT_HEADER_ONLY", *(f"-I{root / folder}" for folder in ("include", "src", "tests")))
    cuda = [f"-isystem{folder}" for folder in root.glob(".venv/lib/*/site-packages/nvidia/cu13/include")]
    windows = (
        "--target=x86_64-w64-mingw32",
        *(f"-isystem{folder}" for folder in Path("/").glob(MINGW_LIBRARY_HEADERS)),
        *(f"-isystem{folder}" for folder in Path("/").glob(f"{MINGW_LIBRARY_HEADERS}/x86_64-w64-mingw32")),
        f"-I{root / 'tests' / 'windows'}",
        f"-include{root / 'tests' / 'windows' / 'dlfcn.h'}",
        "-idirafter/usr/include",
    )
    alone = [root / "tests" / "stand_in" / "nvcuvid.cpp", *sorted(root.glob("bench/**/*.cpp"))]
    return [
        *(Unit((*usual, *windows), tuple(sorted(root.glob(f"{top}/**/windows/*.cpp")))) for top in ("src", "tests")),
        *(Unit((*usual, *cuda), (source,)) for source in alone),
    ]


def check(tidy: list[str], unit: Unit) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
        file.writelines(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in unit.sources)
        file.flush()
        command = [*tidy, "--quiet", file.name, "--", "-w", *unit.flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return (result.stdout or result.stderr) if result.returncode != 0 else ""


def findings(program: Path, root: Path, units: list[Unit]) -> list[str]:
    """clang-tidy's report for each unit that has something wrong."""
    tidy = [str(program), f"--config-file={root / '.clang-tidy'}"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return [report for report in pool.map(partial(check, tidy), units) if report]
