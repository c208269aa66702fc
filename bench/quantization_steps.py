"""How many quantisation steps a device's INT8 layers are from the CPU's.

Each layer gets the CPU's inputs, since a difference of one step grows on its way through a network.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from bench.programs import tenon_outputs
from bench.quantization_peer import Floats


def compare_steps(tenon: Path, model: Path, tensors: Floats, device: str) -> str:
    loaded = onnx.load(model)
    graph = loaded.graph
    inputs = {graph.input[0].name: tensors}
    types = {constant.name: constant.data_type for constant in graph.initializer}
    rounded = {node.output[0]: types[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"}
    graph.output.extend(helper.make_tensor_value_info(name, dtype, None) for name, dtype in rounded.items())
    with tempfile.TemporaryDirectory() as folder:
        exposed = Path(folder, "exposed.onnx")
        onnx.save(loaded, exposed)
        expected = tenon_outputs(tenon, exposed, inputs, "--device=cpu")
        for node in graph.node:
            if node.op_type == "DequantizeLinear" and (name := node.input[0]) in rounded:
                node.input[0] = given = f"{name}_given"
                inputs[given] = expected[name]
                graph.input.append(helper.make_tensor_value_info(given, rounded[name], expected[name].shape))
        onnx.save(loaded, exposed)
        actual = tenon_outputs(tenon, exposed, inputs, f"--device={device}", "--precision=int8")
    steps = np.concatenate([np.abs(actual[name].astype(np.int16) - expected[name]).ravel() for name in rounded])
    return (
        f"{len(rounded)} INT8 tensors on {device} and the CPU differ by at most {steps.max()} steps, "
        f"in {np.count_nonzero(steps):,} of {steps.size:,} values"
    )
