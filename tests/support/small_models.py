"""Small ONNX models, and checks, for the tests of the command line."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save_model(path, nodes, inputs, outputs, weights=None, metadata=None, **options):
    """`inputs` and `outputs` map names to (dtype, shape)."""

    def ports(described):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in described.items()
        ]

    constants = [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path, **options)
    return path


WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3) - 5


def linear(path, batch="batch", **options):
    """y = relu(x @ WEIGHTS)."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"], "product"), helper.make_node("Relu", ["p"], ["y"], "relu")]
    return save_model(path, nodes, {"x": ("f4", [batch, 4])}, {"y": ("f4", [batch, 3])}, {"w": WEIGHTS}, **options)


def identity(path, dtype, shape):
    return save_model(path, [helper.make_node("Identity", ["x"], ["y"])], {"x": (dtype, shape)}, {"y": (dtype, shape)})


def colour_classifier(path, batch="batch", size=32, softmax=False, metadata=None):
    """Scores each of the three channels by its mean."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["means"]),
        helper.make_node("Flatten", ["means"], ["logits"]),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["y"]),
    ]
    inputs = {"x": ("f4", [batch, 3, size, size])}
    return save_model(path, nodes, inputs, {"y": ("f4", [batch, 3])}, metadata=metadata)


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_refused(result, *words, status=1):
    """The program gave no result, and its message holds each of the words."""
    __tracebackhide__ = True
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    message = result.stderr[result.stderr.index("tenon: error: ") :]
    for word in words:
        assert str(word) in message
