"""Tensors at which ONNX Runtime goes on from Tenon's values.

Rounding to 8 bits, or the sine of a phase in the thousands, turns the last bit of a float into another result, so that
ONNX Runtime's own settings disagree past it. The tensor before each such step is therefore an output. It is compared,
and then both sides take Tenon's.
"""

from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from onnx import helper

from bench.programs import Arrays

PIN, GIVEN = "pin ", "given "


def add_output(model: onnx.ModelProto, tensor: str, name: str) -> None:
    model.graph.node.append(helper.make_node("Identity", [tensor], [name]))
    model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def add_pins(model: onnx.ModelProto, tensors: Iterable[str]) -> None:
    for index, tensor in enumerate(dict.fromkeys(tensors)):
        add_output(model, tensor, f"{PIN}{index}")


def pinned_reference(path: Path, inputs: Arrays, actual: Arrays) -> Arrays:
    model = onnx.load(path)
    pins = {node.input[0]: node.output[0] for node in model.graph.node if node.output[0].startswith(PIN)}
    for node in model.graph.node:
        if not node.output[0].startswith(PIN):
            node.input[:] = [GIVEN + pins[name] if name in pins else name for name in node.input]
    given = {GIVEN + pin: actual[pin] for pin in pins.values()}
    model.graph.input.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in given)
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs | given), strict=True))
