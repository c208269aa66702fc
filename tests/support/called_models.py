"""Small models for the tests of the Python package, built with its own builder."""

import numpy as np
import onnx
import tenon
from small_models import WEIGHTS

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def relu_product(x):
    return np.maximum(np.asarray(x) @ WEIGHTS, 0)


def product(batch=2):
    """y = relu_product(x)."""
    net = tenon.NetworkBuilder({"w": WEIGHTS})
    net.output("y", net.op("Relu", net.op("MatMul", net.input("x", "float32", [batch, 4]), net.weight("w"))))
    return net.finish()


def sum_and_difference():
    net = tenon.NetworkBuilder()
    a, b = (net.input(name, "float32", [2, 4]) for name in ("a", "b"))
    net.output("sum", net.op("Add", a, b))
    net.output("difference", net.op("Sub", a, b))
    return net.finish()


def one_operator(op, dtype="float32", shape=(2, 4)):
    net = tenon.NetworkBuilder()
    net.output("y", net.op(op, net.input("x", dtype, shape)))
    return net.finish()


def with_scratch(size=4):
    """y = x @ softmax(x @ x), whose inner tensors need scratch memory."""
    net = tenon.NetworkBuilder()
    x = net.input("x", "float32", [size, size])
    net.output("y", net.op("MatMul", x, net.op("Softmax", net.op("MatMul", x, x))))
    return net.finish()


def attended(x):
    x = np.float64(x)
    scores = np.exp(x @ x - (x @ x).max(1, keepdims=True))
    return x @ (scores / scores.sum(1, keepdims=True))


def counter():
    """Counts up to its input, which nothing bounds."""
    net = tenon.NetworkBuilder()
    zero, one = (net.constant(np.int64(number)) for number in (0, 1))
    net.output("y", net.op("Range", zero, net.op("ReduceMax", net.input("n", "int64", [1]), keepdims=0), one))
    return net.finish()


def root_by_a_detour():
    """sqrt(x - 2), which seeded inputs make NaN, by way of numbers too large for fp16 to hold it."""
    net = tenon.NetworkBuilder()
    root = net.op("Sqrt", net.op("Sub", net.input("x", "float32", [2, 4]), net.constant(np.float32(2))))
    far = net.constant(np.float32(4000))
    net.output("y", net.op("Sub", net.op("MatMul", net.op("Add", root, far), net.constant(np.eye(4, dtype="f4"))), far))
    return net.finish()


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 24]> model {text}').SerializeToString()


def decoder():
    """New tokens attend to the past and to each other."""
    return parsed(
        """(float[1, 2, tokens, 4] x, float[1, 2, past, 4] keys) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] present) {
        fresh = Tanh(x) present = Concat<axis = 2>(keys, fresh) turned = Transpose<perm = [0, 1, 3, 2]>(present)
        scores = MatMul(x, turned) shares = Softmax(scores) y = MatMul(shares, present) }"""
    )


def scattered_cache():
    return parsed(
        """(float[1, 6, 4] cache, float[1, 2, 4] rows, int64[1] start) => (float[1, 6, 4] present) {
        present = TensorScatter(cache, rows, start) }"""
    )
