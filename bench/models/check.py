"""Runs one exported model in Tenon, from one engine, and compares it with the references."""

import tempfile
import time
from pathlib import Path
from typing import Any

from bench.models.catalog import MODELS, RUNS, Export
from bench.models.pins import pinned_reference
from bench.programs import Arrays, BenchError, json_of, load_arrays, relative_error, tenon_outputs

# Roundings add up as a random walk. In fp32 each is 6e-8, in sums of up to 3,000 terms through some 200 steps, which
# gives 5e-5. tf32 and fp16 sum in fp32 but round by 5e-4 at each step, which gives 7e-3. Each limit is 3 to 4
# times its estimate.
LIMITS = {"fp32": 2e-4, "tf32": 2e-2, "fp16": 2e-2}


def has_shapes_of(actual: Arrays, expected: Arrays) -> bool:
    return all(name in actual and actual[name].shape == values.shape for name, values in expected.items())


def worst_error(actual: Arrays, expected: Arrays) -> float:
    """The relative error of the worst item in the batch, over all outputs; infinite for a missing or misshapen one."""
    if not has_shapes_of(actual, expected):
        return float("inf")
    return max(
        relative_error(actual[name].reshape(len(values), -1), values.reshape(len(values), -1))
        for name, values in expected.items()
    )


def check(tenon: Path, export: Export, device: str, precision: str, timeout: float) -> dict[str, Any]:
    """The figures for one row. An error is null where the output is not finite or has the wrong shape."""
    options = [f"--shape={name}={shape}" for name, shape in MODELS[export.name].ranges().items()]
    options += [f"--precision={precision}"]
    if max_size := MODELS[export.name].max_size:
        options += [f"--max-size={max_size}"]
    on_device = f"--device={device}"
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        file = export.onnx
        if device != "cpu":  # The CPU has no engines: each run imports the model with the same ranges.
            file, began = Path(scratch, "model.engine"), time.monotonic()
            built = json_of(tenon, "build", export.onnx, "-o", file, on_device, *options, timeout=timeout)
            figures, options = {"build_s": time.monotonic() - began, "kernels": built["kernels"]}, []
        errors = []
        for run in range(RUNS):
            try:
                inputs = load_arrays(export.inputs(run))
                outputs = tenon_outputs(tenon, file, inputs, on_device, *options, timeout=timeout)
            except BenchError as error:
                return figures | {"failure": f"at shape {run + 1} of {RUNS}: {error}"}
            expected = load_arrays(export.expected(run))
            if MODELS[export.name].is_pinned and has_shapes_of(outputs, expected):
                expected = pinned_reference(export.onnx, inputs, outputs)
            errors.append(worst_error(outputs, expected))
    figures["errors"] = [None if error == float("inf") else error for error in errors]
    if max(errors) > LIMITS[precision]:
        figures["failure"] = f"wrong output: its relative error is {max(errors):.1e}, over {LIMITS[precision]:.0e}"
    return figures
