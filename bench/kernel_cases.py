"""The one-operator models of the kernel benchmark, and what each should compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bench.programs import Arrays

OPSET = 18
IR_VERSION = 8
BINS = 256
# Of the largest difference, over the largest expected value. Rounding once to fp16 gives up to 4.9e-4.
FP32_LIMIT = 1e-4
FP16_LIMIT = 2e-3


@dataclass(frozen=True)
class KernelCase:
    title: str
    nodes: Sequence[onnx.NodeProto]
    inputs: Arrays
    reference: Callable[..., Any]
    """Takes the inputs and the constants by name, as PyTorch tensors with floats in float64."""
    constants: Arrays = field(default_factory=dict)
    output_type: int = onnx.TensorProto.FLOAT
    error_limit: float = FP32_LIMIT

    @property
    def is_product(self) -> bool:
        return self.nodes[-1].op_type == "MatMul"

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        output = helper.make_tensor_value_info("y", self.output_type, None)
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(self.nodes, "kernel", inputs, [output], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def node(operator: str, *inputs: str, **attributes: Any) -> list[onnx.NodeProto]:
    return [helper.make_node(operator, inputs, ["y"], **attributes)]


def layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    return (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt() * scale + shift


def kernel_cases(side: int = 8192) -> dict[str, KernelCase]:
    """Tensors have side * side elements, and the matrices of a product half that side."""
    random = np.random.default_rng(0)

    def floats(*shape: int) -> NDArray[Any]:
        return random.random(shape, np.float32) * 2 - 1

    square = {"x": floats(side, side)}
    line = {"x": square["x"].reshape(-1)}
    indices = {"indices": random.integers(0, BINS, side * side, np.int32)}
    a, b = (floats(side // 2, side // 2).astype(np.float16) for _ in range(2))
    sparse_b = b * random.permuted(np.resize(np.arange(4) < 2, (side // 2, side // 8, 4)), axis=2).reshape(b.shape).T

    def sum_over(title: str, *axes: int) -> KernelCase:
        nodes = node("ReduceSum", "x", "axes", keepdims=0)
        return KernelCase(title, nodes, square, lambda x, axes: x.sum(axes.tolist()), {"axes": np.array(axes)})

    def scan(title: str, inputs: Arrays) -> KernelCase:
        nodes = node("CumSum", "x", "axis")
        return KernelCase(title, nodes, inputs, lambda x, axis: x.cumsum(int(axis)), {"axis": np.array(-1)})

    def product(title: str, inputs: Arrays, constants: Arrays) -> KernelCase:
        nodes = node("MatMul", "a", "b")
        return KernelCase(title, nodes, inputs, lambda a, b: a @ b, constants, onnx.TensorProto.FLOAT16, FP16_LIMIT)

    return {
        "elementwise": KernelCase("Elementwise (ReLU)", node("Relu", "x"), square, lambda x: x.relu()),
        "transpose": KernelCase("Transpose", node("Transpose", "x"), square, lambda x: x.T),
        "sum_rows": sum_over("Sum of each row", 1),
        "sum_columns": sum_over("Sum of each column", 0),
        "sum_all": sum_over("Sum of everything", 0, 1),
        "scan": scan("Scan of one long row", line),
        "scan_rows": scan("Scan of each row", square),
        "histogram": KernelCase(
            f"Histogram, {BINS} bins",
            [
                helper.make_node("Expand", ["one", "shape"], ["ones"]),
                *node("ScatterElements", "zeros", "indices", "ones", reduction="add"),
            ],
            indices,
            lambda indices, **_: indices.bincount(minlength=BINS),
            {"zeros": np.zeros(BINS, np.float32), "one": np.ones(1, np.float32), "shape": np.array([side * side])},
            error_limit=0,
        ),
        "softmax": KernelCase("Softmax", node("Softmax", "x"), square, lambda x: x.softmax(1)),
        "layer_norm": KernelCase(
            "Layer norm",
            node("LayerNormalization", "x", "scale", "shift"),
            square,
            layer_norm,
            {"scale": floats(side), "shift": floats(side)},
        ),
        "matmul": product("fp16 matmul, constant B", {"a": a}, {"b": b}),
        "matmul_sparse": product("fp16 matmul, constant B of 2:4", {"a": a}, {"b": sparse_b}),
        "matmul_run_time": product("fp16 matmul, run-time B", {"a": a, "b": b}, {}),
    }
