"""Builds, checks and times one case in Tenon."""

import tempfile
import time
from pathlib import Path
from typing import Any

from bench.cases import Case
from bench.programs import BenchError, json_of, load_arrays, output_of, relative_error, tenon_outputs

# Rounding each layer of these models to fp16 gives 6e-4 to 2e-3. A wrong index or a missing term gives far more.
MAX_RELATIVE_ERROR = 1e-2
BENCH_KEYS = ("median_ms", "p99_ms", "kernels", "load_ms", "gpu_memory_bytes", "weight_bytes", "roofline_ms")
# Left to itself, Tenon turns to the CPU when it finds no GPU.
ON_GPU = "--device=cuda:0"


def check_and_time(tenon: Path, engine: Path, case: Case, folder: Path, timeout: float) -> dict[str, Any]:
    """An engine whose output is wrong is not timed."""
    outputs = tenon_outputs(tenon, engine, load_arrays(case.inputs(folder)), ON_GPU, timeout=timeout)
    error = relative_error(outputs["y"], load_arrays(case.expected(folder))["y"])
    if error > MAX_RELATIVE_ERROR:
        raise BenchError(f"wrong output: its relative error is {error:.1e}, and the limit {MAX_RELATIVE_ERROR:.0e}")
    timing = json_of(tenon, "bench", engine, ON_GPU, f"--inputs={case.inputs(folder)}", timeout=timeout)
    return {**{key: timing.get(key) for key in BENCH_KEYS}, "relative_error": error}


def build_options(case: Case, kernel_set: str, scratch: str) -> list[str]:
    return ["--precision", case.precision, "--kernels", kernel_set, "--cache-dir", f"{scratch}/cache"]


def measure_engine(tenon: Path, case: Case, kernel_set: str, folder: Path, timeout: float) -> dict[str, Any]:
    """The figures for one row of the results. The engine stays in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        engine, options = case.engine(folder, kernel_set), build_options(case, kernel_set, scratch)
        figures = {}
        for key in ("cold_build_s", "warm_build_s"):
            began = time.monotonic()
            output_of(tenon, "build", case.onnx(folder), "-o", engine, *options, timeout=timeout)
            figures[key] = time.monotonic() - began
        return figures | check_and_time(tenon, engine, case, folder, timeout)


def measure_dynamic_engine(tenon: Path, case: Case, kernel_set: str, folder: Path, timeout: float) -> dict[str, Any]:
    """The figures of an engine with ranges, at its typical shape, which is the case's."""
    with tempfile.TemporaryDirectory() as scratch:
        engine, options = Path(scratch, "model.engine"), build_options(case, kernel_set, scratch)
        options += [f"--shape={name}={case.shape_range()}" for name in load_arrays(case.inputs(folder))]
        output_of(tenon, "build", case.dynamic_onnx(folder), "-o", engine, *options, timeout=timeout)
        return check_and_time(tenon, engine, case, folder, timeout)
