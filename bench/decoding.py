"""Times what a language model's deployment turns on: a growing cache, 4-bit weights and dynamic quantisation."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tenon
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession
from onnxruntime.quantization import QuantType, quantize_dynamic

from bench import export, zoo
from bench.cases import Case
from bench.engine import MAX_RELATIVE_ERROR, ON_GPU
from bench.programs import (
    Arrays,
    BenchError,
    json_of,
    list_of,
    load_arrays,
    new_parser,
    output_of,
    relative_error,
    save_arrays,
    tenon_outputs,
)

Figures = dict[str, float]

TOKENS = 256
DEPTH, COLUMNS, BLOCK = 4096, 14336, 32
# One step of 8 bits is a 255th of a tensor's range, and the least difference before a rounding can cross one.
MAX_QUANTIZED_ERROR = 5e-2


def checked(actual: np.ndarray, expected: np.ndarray, limit: float = MAX_RELATIVE_ERROR) -> float:
    error = relative_error(actual, expected)
    if error > limit:
        raise BenchError(f"wrong output: its relative error is {error:.1e}, and the limit {limit:.0e}")
    return error


def built(program: Path, model: Path, *options: str) -> Path:
    engine = model.with_suffix(".engine")
    output_of(program, "build", model, "-o", engine, "--precision", "fp16", *options)
    return engine


def engine_figures(
    program: Path, model: Path, inputs: Arrays, limit: float = MAX_RELATIVE_ERROR
) -> tuple[float, float]:
    """The milliseconds, and the error against ONNX Runtime."""
    engine, file = built(program, model), model.with_suffix(".npz")
    save_arrays(file, inputs)
    expected = InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    error = checked(tenon_outputs(program, engine, inputs, ON_GPU)["y"], expected, limit)
    return json_of(program, "bench", engine, ON_GPU, f"--inputs={file}")["median_ms"], error


def growing_cache(program: Path, folder: Path) -> Figures:
    """Each call waits for its token, as one must to choose the next."""
    case = Case("decode", 1)
    model, inputs = zoo.make(case), zoo.inputs(case)
    export.write_onnx(model, inputs, ["y"], {"past": {4: "past"}}, folder / "decode.onnx")
    typical = case.size - 1
    engine = tenon.load(built(program, folder / "decode.onnx", f"--shape=past=8x2x1x4x1..{typical}..{2 * typical}x64"))
    x, room = inputs["x"].cuda(), torch.randn(2 * inputs["past"].numel(), device="cuda")

    def past_of(length: int) -> torch.Tensor:
        shape = (*inputs["past"].shape[:4], length, inputs["past"].shape[5])
        return room[: int(np.prod(shape))].view(shape)

    def median_ms(lengths: list[int]) -> float:
        times = []
        for past in [past_of(length) for length in lengths]:
            began = time.perf_counter()
            y = engine(x, past)
            torch.cuda.synchronize()
            times.append(1000 * (time.perf_counter() - began))
        with torch.no_grad():
            checked(y.cpu().numpy(), model(x.cpu(), past.cpu()).numpy())
        return statistics.median(times)

    fixed, growing = median_ms([typical] * TOKENS), median_ms([typical - TOKENS // 2 + i for i in range(TOKENS)])
    return {"one_length_ms": fixed, "growing_ms": growing, "ratio": growing / fixed}


def one_product(node: onnx.NodeProto, constants: Arrays, path: Path) -> Path:
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, size]) for n, size in (("x", DEPTH), ("y", COLUMNS))
    ]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "product", ports[:1], ports[1:], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def packed_weights(program: Path, folder: Path) -> Figures:
    random = np.random.default_rng(0)
    inputs = {"x": random.standard_normal((1, DEPTH), np.float32)}
    dense = {"w": random.standard_normal((DEPTH, COLUMNS), np.float32) / 64}
    packed = {
        "w": random.integers(0, 256, (COLUMNS, DEPTH // BLOCK, BLOCK // 2), np.uint8),
        "scales": random.uniform(0.002, 0.006, COLUMNS * DEPTH // BLOCK).astype(np.float32),
    }
    sizes: dict[str, Any] = {"K": DEPTH, "N": COLUMNS, "bits": 4, "block_size": BLOCK}
    matmul = helper.make_node("MatMul", ["x", "w"], ["y"])
    n_bits = helper.make_node("MatMulNBits", ["x", *packed], ["y"], domain="com.microsoft", **sizes)
    fp16_ms, _ = engine_figures(program, one_product(matmul, dense, folder / "dense.onnx"), inputs)
    packed_ms, error = engine_figures(program, one_product(n_bits, packed, folder / "packed.onnx"), inputs)
    return {"fp16_ms": fp16_ms, "4_bit_ms": packed_ms, "speed_up": fp16_ms / packed_ms, "relative_error": error}


def dynamic_quantization(program: Path, folder: Path) -> Figures:
    case = Case("minilm", 32)
    export.export_static(case, folder)
    quantize_dynamic(case.onnx(folder), folder / "quantized.onnx", weight_type=QuantType.QInt8)
    inputs = load_arrays(case.inputs(folder))
    fp16_ms, _ = engine_figures(program, case.onnx(folder), inputs)
    quantized_ms, error = engine_figures(program, folder / "quantized.onnx", inputs, MAX_QUANTIZED_ERROR)
    return {"fp16_ms": fp16_ms, "quantized_ms": quantized_ms, "ratio": quantized_ms / fp16_ms, "relative_error": error}


PARTS: dict[str, Callable[[Path, Path], Figures]] = {
    "cache": growing_cache,
    "packed": packed_weights,
    "dynamic": dynamic_quantization,
}


def main() -> None:
    parser = new_parser("bench.decoding", __doc__)
    parser.add_argument("--parts", type=list_of(PARTS), default=list(PARTS), help=f"from {','.join(PARTS)}")
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="keep the models and the engines here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.exports or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for part in options.parts:
            print(json.dumps({"part": part} | PARTS[part](options.tenon, folder)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError, tenon.Error) as failure:
        sys.exit(f"bench.decoding: {failure}")
