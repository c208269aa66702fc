"""ONNX Runtime's own quantiser, and ONNX Runtime as a judge of Q/DQ models."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType

from bench.programs import Arrays

Floats = NDArray[np.float32]

# ONNX Runtime's histogram methods hold every tensor of this many images at once.
PEER_IMAGES_AT_ONCE = 4
# The peer gets its most accurate settings: weights per channel, and a zero point.
PEER_METHODS = {
    "minmax": ("int8", CalibrationMethod.MinMax),
    "percentile": ("int8", CalibrationMethod.Percentile),
    "entropy": ("int8", CalibrationMethod.Entropy),
    "distribution": ("fp8", CalibrationMethod.Distribution),
}


class PeerReader:
    def __init__(self, name: str, tensors: Floats) -> None:
        self.name, self.tensors = name, tensors
        self.set_range(0, len(tensors))

    def __len__(self) -> int:
        return len(self.tensors)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.feeds: Iterator[Arrays] = ({self.name: row[None]} for row in self.tensors[start_index:end_index])

    def get_next(self) -> Arrays | None:
        return next(self.feeds, None)


def quantize_with_peer(model: Path, tensors: Floats, method: str, output: Path) -> None:
    precision, calibration_method = PEER_METHODS[method]
    loaded = onnx.load(model)
    is_fp8 = precision == "fp8"
    stride = next(count for count in range(PEER_IMAGES_AT_ONCE, 0, -1) if len(tensors) % count == 0)
    # With every operator quantised, as by default, its transformers lose nearly all their accuracy.
    is_transformer = any(node.op_type == "LayerNormalization" for node in loaded.graph.node)
    quantization.quantize_static(
        onnx.version_converter.convert_version(loaded, 19) if is_fp8 else loaded,
        output,
        PeerReader(loaded.graph.input[0].name, tensors),
        op_types_to_quantize=["Conv", "MatMul", "Gemm"] if is_transformer or is_fp8 else None,
        per_channel=not is_fp8,
        activation_type=QuantType.QFLOAT8E4M3FN if is_fp8 else QuantType.QUInt8,
        weight_type=QuantType.QFLOAT8E4M3FN if is_fp8 else QuantType.QInt8,
        calibrate_method=calibration_method,
        extra_options={"CalibStridedMinMax": stride, "MatMulConstBOnly": True},
    )


def peer_logits(model: Path, tensors: Floats, threads: int) -> Floats:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Q/DQ is computed as written. Fused, the sums saturate on processors without VNNI.
    settings.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: row[None]})[0] for row in tensors])
