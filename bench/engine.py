"""Builds, checks and times one case in Tenon."""

import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.cases import Case
from bench.programs import BenchError, Word, json_of, load_arrays, output_of, relative_error, tenon_outputs

# Rounding each layer of these models to fp16 gives 6e-4 to 2e-3. A wrong index or a missing term gives far more.
MAX_RELATIVE_ERROR = 1e-2
BENCH_KEYS = ("median_ms", "p99_ms", "kernels", "load_ms", "gpu_memory_bytes", "weight_bytes", "roofline_ms")
# Left to itself, Tenon turns to the CPU when it finds no GPU.
ON_GPU = "--device=cuda:0"


@dataclass(frozen=True)
class Setup:
    tenon: Path
    folder: Path  # Has the exported models.
    timeout: float  # For each step.
    # Without it each build starts with an empty cache, and is timed.
    cache: Path | None


def check_and_time(setup: Setup, engine: Path, case: Case) -> dict[str, Any]:
    """An engine whose output is wrong is not timed."""
    tenon, folder, timeout = setup.tenon, setup.folder, setup.timeout
    outputs = tenon_outputs(tenon, engine, load_arrays(case.inputs(folder)), ON_GPU, timeout=timeout)
    error = relative_error(outputs["y"], load_arrays(case.expected(folder))["y"])
    if error > MAX_RELATIVE_ERROR:
        raise BenchError(f"wrong output: its relative error is {error:.1e}, and the limit {MAX_RELATIVE_ERROR:.0e}")
    timing = json_of(tenon, "bench", engine, ON_GPU, f"--inputs={case.inputs(folder)}", timeout=timeout)
    return {**{key: timing.get(key) for key in BENCH_KEYS}, "relative_error": error}


def build_seconds(setup: Setup, case: Case, kernel_set: str, scratch: str, *words: Word) -> float:
    options = ["--precision", case.precision, "--kernels", kernel_set, f"--cache-dir={setup.cache or scratch}"]
    began = time.monotonic()
    output_of(setup.tenon, "build", *words, *options, timeout=setup.timeout)
    return time.monotonic() - began


def measure_engine(setup: Setup, case: Case, kernel_set: str) -> dict[str, Any]:
    """The figures for one row of the results. The engine stays in the setup's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        engine = case.engine(setup.folder, kernel_set)
        build = partial(build_seconds, setup, case, kernel_set, scratch, case.onnx(setup.folder), "-o", engine)
        first_s = build()
        figures = {} if setup.cache else {"cold_build_s": first_s, "warm_build_s": build()}
        return figures | check_and_time(setup, engine, case)


def measure_dynamic_engine(setup: Setup, case: Case, kernel_set: str) -> dict[str, Any]:
    """The figures of an engine with ranges, at its typical shape, which is the case's."""
    with tempfile.TemporaryDirectory() as scratch:
        engine = Path(scratch, "model.engine")
        shapes = [f"--shape={name}={case.shape_range()}" for name in load_arrays(case.inputs(setup.folder))]
        build_seconds(setup, case, kernel_set, scratch, case.dynamic_onnx(setup.folder), "-o", engine, *shapes)
        return check_and_time(setup, engine, case)
