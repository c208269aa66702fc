"""Running Tenon and other programs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Word = str | int | Path

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
TIMEOUT_SECONDS = 900
ERROR_LINES = 5


class BenchError(Exception):
    """A measurement could not be made, or its output was wrong."""


def output_of(*command: Word, env: Mapping[str, str] | None = None, timeout: float = TIMEOUT_SECONDS) -> str:
    words = [str(word) for word in command]
    variables = {**os.environ, **(env or {})}
    try:
        result = subprocess.run(
            words, env=variables, capture_output=True, text=True, errors="replace", timeout=timeout, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    if result.returncode != 0:
        ending = "\n".join(result.stderr.strip().splitlines()[-ERROR_LINES:])
        raise BenchError(f"`{' '.join(words[:3])} ...` ended with status {result.returncode}: {ending}")
    return result.stdout


def output_of_module(module: str, *arguments: Word, env: Mapping[str, str], timeout: float) -> str:
    """Runs one of our modules in a process of its own."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return output_of(sys.executable, "-m", module, *arguments, env={**env, "PYTHONPATH": search_path}, timeout=timeout)


def json_of(*command: Word, timeout: float = TIMEOUT_SECONDS) -> Any:
    text = output_of(*command, "--json", timeout=timeout)
    try:
        return json.loads(text)
    except ValueError as error:
        raise BenchError(f"{command[0]} printed {text[:200]!r}, which is not JSON") from error


def load_arrays(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def save_arrays(path: Path, arrays: Arrays) -> None:
    np.savez(path, **arrays)  # type: ignore[arg-type]  # An array could be named allow_pickle.


def tenon_outputs(tenon: Path, file: Path, inputs: Arrays, *options: Word, timeout: float = TIMEOUT_SECONDS) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        save_arrays(given, inputs)
        output_of(tenon, "run", file, "--inputs", given, "--outputs", result, *options, timeout=timeout)
        return load_arrays(result)


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """|actual - expected| / |expected| along the last axis, for the worst row; infinite for NaN or a wrong shape.

    Taken row by row, one bad image in a batch shows, and a detector's scores are not drowned by its coordinates.
    """
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return float("inf")
    reference = np.atleast_1d(expected).astype(np.float64)
    norms = np.maximum(np.linalg.norm(reference, axis=-1), np.finfo(np.float32).tiny)
    return float(np.max(np.linalg.norm(actual - reference, axis=-1) / norms, initial=0))


def positive_integer(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def new_parser(module: str, description: str | None, runs_program: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    if runs_program:
        program = ROOT / "build" / "tenon"
        parser.add_argument("--tenon", type=lambda text: Path(text).absolute(), default=program, help="the program")
    return parser
