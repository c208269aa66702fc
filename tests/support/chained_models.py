"""Chains of products whose values grow and shrink, for the tests of precision."""

import numpy as np
from onnx import helper
from small_models import save_model

ROWS, WIDTH = 4, 16
MATRIX = ("f4", [ROWS, WIDTH])


def node(op, inputs, output, name, **attributes):
    return helper.make_node(op, inputs, [output], name, **attributes)


def chain(scales, path="model.onnx"):
    """One matrix product for each name, which multiplies the size of the values by about its scale."""
    generator = np.random.default_rng(0)
    tensors = ["x", *(f"t{i}" for i in range(len(scales) - 1)), "y"]
    nodes = [node("MatMul", [tensors[i], f"w{i}"], tensors[i + 1], name) for i, name in enumerate(scales)]
    weights = {
        f"w{i}": (np.linalg.qr(generator.normal(size=(WIDTH, WIDTH)))[0] * scale).astype("f4")
        for i, scale in enumerate(scales.values())
    }
    return save_model(path, nodes, {"x": MATRIX}, {"y": MATRIX}, weights)


def overflowing(name="grow"):
    return chain({"first": 300, name: 1000, "shrink": 1e-2, "last": 1})
