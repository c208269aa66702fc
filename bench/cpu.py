"""Times a model on Tenon's CPU backend beside ONNX Runtime, on the same cores, after comparing their outputs."""

import argparse
import os
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
import onnxruntime

from bench.programs import (
    Arrays,
    BenchError,
    json_of,
    new_parser,
    output_of,
    positive_integer,
    relative_error,
    tenon_outputs,
)

# Both sides work in fp32, and differ only in the order of their sums.
MAX_RELATIVE_ERROR = 1e-3


def random_inputs(session: onnxruntime.InferenceSession, batch: int) -> Arrays:
    generator, inputs = np.random.default_rng(0), {}
    for tensor in session.get_inputs():
        if tensor.type != "tensor(float)" or not all(isinstance(size, int) for size in tensor.shape[1:]):
            raise BenchError(f"input {tensor.name} is {tensor.type} {tensor.shape}; expected fp32, fixed but for batch")
        shape = [size if isinstance(size, int) else batch for size in tensor.shape]
        inputs[tensor.name] = generator.standard_normal(shape, np.float32)
    return inputs


def compare(options: argparse.Namespace) -> None:
    output_of(options.tenon, "inspect", options.model)  # Tenon has the clearer message for a bad model.
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(options.model, settings, providers=["CPUExecutionProvider"])
    inputs = random_inputs(session, options.batch)

    ours = tenon_outputs(options.tenon, options.model, inputs, "--device", "cpu")
    theirs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    error = max(relative_error(ours[tensor.name], values) for tensor, values in theirs)
    if error > MAX_RELATIVE_ERROR:
        raise BenchError(f"the outputs differ: the relative error is {error:.1e}")

    # Tenon goes first: ONNX Runtime's threads keep spinning for a while after a run.
    shapes = [f"--shape={name}={'x'.join(map(str, values.shape))}" for name, values in inputs.items()]
    timing = json_of(options.tenon, "bench", options.model, "--device=cpu", "--iterations", options.iterations, *shapes)
    seconds = timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=options.iterations)
    tenon_ms, peer_ms = timing["median_ms"], 1000 * statistics.median(seconds)
    print(f"Tenon: {tenon_ms:.2f} ms\nONNX Runtime {onnxruntime.__version__}: {peer_ms:.2f} ms")
    cores = settings.intra_op_num_threads
    print(f"Tenon takes {tenon_ms / peer_ms:.2f}x the time on {cores} cores; the relative error is {error:.1e}")


def main() -> None:
    parser = new_parser("bench.cpu", __doc__)
    parser.add_argument("model", type=Path, help="an ONNX model with fp32 inputs")
    parser.add_argument("--batch", type=positive_integer, default=1, help="used if the model's batch is dynamic")
    parser.add_argument("--iterations", type=positive_integer, default=20)
    try:
        compare(parser.parse_args())
    except (BenchError, OSError) as error:
        sys.exit(f"bench.cpu: {error}")


if __name__ == "__main__":
    main()
