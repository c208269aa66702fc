"""For tests of the commands that write ONNX."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx_models import make_model


def save_typed(nodes, inputs, outputs=("y",), path="model.onnx", **options):
    """Saves `make_model`'s model with every shape that ONNX can infer recorded, as exporters do."""
    model = onnx.shape_inference.infer_shapes(make_model(nodes, inputs, outputs, **options), data_prop=True)
    onnx.save(model, path)
    return model


def load_checked(path="out.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def operators(model):
    return [node.op_type for node in model.graph.node]


def declared_shape(info):
    return [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def initializers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def integers(*values):
    return np.array(values, np.int64)


def refusal(tenon, *arguments, status=1):
    """The message of a command that must fail and write no out.onnx."""
    result = tenon(*arguments, "-o", "out.onnx", check=False)
    assert result.returncode == status, result.stderr
    assert not list(Path().glob("out.onnx*"))
    return result.stderr
