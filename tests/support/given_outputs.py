"""Models whose outputs are given, whatever the image."""

import numpy as np
from onnx import helper
from small_models import save_model


def given_outputs(path, outputs, shape=(1, 3, 48, 64), metadata=None):
    """`outputs` are whole arrays by name."""
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
        helper.make_node("Sub", ["mean", "mean"], ["zero"]),
    ]
    for name, values in outputs.items():
        nodes.append(helper.make_node("Cast", ["zero"], [f"{name}0"], to=helper.np_dtype_to_tensor_dtype(values.dtype)))
        nodes.append(helper.make_node("Add", [f"{name}1", f"{name}0"], [name]))
    ports = {name: (values.dtype, values.shape) for name, values in outputs.items()}
    weights = {f"{name}1": np.asarray(values) for name, values in outputs.items()}
    return save_model(path, nodes, {"images": ("f4", shape)}, ports, weights, metadata)
