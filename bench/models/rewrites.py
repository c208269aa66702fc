"""What other tools make of an exported model. Each rewrites the file in place."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization

from bench.models.pins import add_output, add_pins
from bench.programs import Arrays, BenchError

BLOCK = 32


def optimise(path: Path, _samples: list[Arrays]) -> None:
    """By the optimiser for transformers, and then by a session, which fuses what that leaves."""
    from onnxruntime.transformers import optimizer

    with tempfile.TemporaryDirectory() as scratch:
        fused = f"{scratch}/fused.onnx"
        optimizer.optimize_model(str(path), "bert", opt_level=0).save_model_to_file(fused)
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        settings.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(fused, settings, providers=["CPUExecutionProvider"])


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: list[Arrays]) -> None:
        self.left = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self.left, None)


def to_qoperators(path: Path, samples: list[Arrays]) -> None:
    """The products alone, since 8 bits cannot hold a sum with the mask. Weights have 7, on which no CPU saturates."""
    quantization.quantize_static(
        path,
        path,
        Samples(samples),
        quantization.QuantFormat.QOperator,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    model = onnx.load(path)
    add_pins(model, [node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"])
    onnx.save(model, path)


def to_4_bits(path: Path, _samples: list[Arrays]) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=BLOCK, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def cut_at_stft(path: Path, _samples: list[Arrays]) -> None:
    """Kokoro's output becomes the signal that its STFT takes. Its pitch, its energy and its phases are pinned."""
    model = onnx.load(path)
    signals = [node.input[0] for node in model.graph.node if node.op_type == "STFT"]
    phases = [node.input[0] for node in model.graph.node if node.op_type == "Sin" and "m_source" in node.name]
    if len(signals) != 1 or not phases:
        raise BenchError(f"{path} should have one STFT, and an oscillator named m_source before it")
    del model.graph.output[:]
    add_output(model, signals[0], "signal")
    add_pins(model, ["/encoder/F0_proj/Conv_output_0", "/encoder/N_proj/Conv_output_0", *phases])
    onnx.save(model, path)


REWRITES: dict[str, Callable[[Path, list[Arrays]], None]] = {
    "optimiser": optimise,
    "qoperator": to_qoperators,
    "4bit": to_4_bits,
    "stft": cut_at_stft,
}
