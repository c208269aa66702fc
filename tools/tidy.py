"""Runs clang-tidy on each folder's sources as one translation unit.

Nearly all of clang-tidy's time goes on library headers, which this way are read once a folder, not once a file. Files
whose private names clash cannot share a unit; the compiler finds them, and they move to a unit of their own.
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
COMPILE_ERROR = re.compile(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-", re.MULTILINE)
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


def sources_in(file: Path) -> list[Path]:
    """The file, or if it is one of CMake's unity files, those that it includes."""
    names = INCLUDED_SOURCE.findall(file.read_text(encoding="utf-8")) if file.parent.name == "Unity" else [file]
    return [Path(name).resolve() for name in names]


def folder_units(root: Path, build: Path) -> list[Unit]:
    """The build's sources, less the generated ones, grouped by folder and flags. The largest come first."""
    groups: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Path]] = defaultdict(list)
    seen = set()
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        for source in sources_in(Path(entry["file"])):
            if source.is_relative_to(root) and not source.is_relative_to(build) and source not in seen:
                seen.add(source)
                groups[source.relative_to(root).parent.parts[:2], parsing_flags(entry["command"])].append(source)
    units = [Unit(flags, tuple(sorted(sources))) for (_, flags), sources in groups.items()]
    return sorted(units, key=lambda unit: -len(unit.sources))


def run(tidy: list[str], unit: Unit) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
        file.writelines(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in unit.sources)
        file.flush()
        command = [*tidy, "--quiet", file.name, "--", "-w", "-ferror-limit=0", *unit.flags]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def check(tidy: list[str], unit: Unit) -> list[str]:
    """Splits the unit until each part compiles or is one file, whose errors are then its own."""
    result = run(tidy, unit)
    blamed = {Path(name) for name in COMPILE_ERROR.findall(result.stdout)}
    if not blamed or len(unit.sources) == 1:
        return [result.stdout or result.stderr] if result.returncode != 0 else []
    moved = tuple(source for source in unit.sources if source in blamed)
    if len(moved) in (0, len(unit.sources)):
        moved = unit.sources[len(unit.sources) // 2 :]
    kept = tuple(source for source in unit.sources if source not in moved)
    return [report for sources in (kept, moved) for report in check(tidy, Unit(unit.flags, sources))]


def findings(program: Path, root: Path, units: list[Unit]) -> list[str]:
    """clang-tidy's report for each unit that has something wrong."""
    tidy = [str(program), f"--config-file={root / '.clang-tidy'}"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return [report for reports in pool.map(partial(check, tidy), units) for report in reports]
