"""Sparse networks with seeded weights, in the ONNX form of docs/lidar.md, and the .tensor files that they read."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TENSOR_MARK = 0x33FF1101
TENSOR_TYPES = ["<i4", "<f2", "<f4", "<i8", "<u8", "<u4", "i1", "u1", "<u2", "<i2"]


def load_tensor(path: Path) -> NDArray[Any]:
    content = path.read_bytes()
    _, rank, code = np.frombuffer(content, "<i4", 3)
    shape = np.frombuffer(content, "<i4", rank, 12)
    elements: NDArray[Any] = np.frombuffer(content, TENSOR_TYPES[code - 1], offset=12 + 4 * rank)
    return elements.reshape(shape)


def save_tensor(path: Path, array: NDArray[Any]) -> None:
    code = [np.dtype(name) for name in TENSOR_TYPES].index(array.dtype) + 1
    path.write_bytes(np.array([TENSOR_MARK, array.ndim, code, *array.shape], "<i4").tobytes() + array.tobytes())


class SparseModel:
    """Tensors are named by a counter, from the input "0". Sizes are given as x, y, z, and reversed in a zyx file."""

    def __init__(self, grid: Sequence[int], channels: int, order: str = "xyz", dtype: Any = np.float16) -> None:
        self.grid, self.order, self.dtype = grid, order, np.dtype(dtype)
        self.channels = {"0": channels}
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self.random = np.random.default_rng(0)

    def axes(self, sizes: int | Sequence[int]) -> list[int]:
        return [sizes] * 3 if isinstance(sizes, int) else list(sizes)[:: 1 if self.order == "xyz" else -1]

    def node(self, kind: str, inputs: Sequence[str], name: str = "", **attributes: Any) -> str:
        output = str(len(self.nodes) + 1)
        self.nodes.append(helper.make_node(kind, inputs, [output], name or f"{kind.lower()}{output}", **attributes))
        self.channels[output] = self.channels[inputs[0]]
        return output

    def conv(self, x: str, filters: int, size: Sequence[int] = (3, 3, 3), **attributes: Any) -> str:
        name, channels = f"conv{len(self.weights)}", self.channels[x]
        weight = self.random.normal(0, (2 / channels / math.prod(size)) ** 0.5, (filters, *size, channels))
        if self.order == "zyx":
            weight = weight.transpose(0, 3, 2, 1, 4)
        self.weights.append((weight.astype(self.dtype), self.random.normal(0, 0.1, filters).astype(self.dtype)))
        settings: dict[str, Any] = {"subm": 0, "activation": "None", "output_bound": 200_000, **attributes}
        for key, default in (("stride", 1), ("padding", 0), ("dilation", 1)):
            settings[key] = self.axes(settings.get(key, default))
        if "input_dynamic_range" in settings:
            settings |= {"precision": "int8", "weight_dynamic_ranges": np.abs(weight).max(axis=(1, 2, 3, 4)).tolist()}
        if x == "0":
            settings["input_spatial_shape"] = self.axes(self.grid)
        inputs = [x, f"sp{name}.weight", f"sp{name}.bias"]
        y = self.node("SparseConvolution", inputs, name, kernel_size=self.axes(size), **settings)
        self.channels[y] = filters
        return y

    def block(self, x: str, **attributes: Any) -> str:
        inner = self.conv(x, self.channels[x], subm=1, activation="ReLU", **attributes)
        return self.node("Relu", [self.node("Add", [self.conv(inner, self.channels[x], subm=1, **attributes), x])])

    def dense(self, x: str, grid: Sequence[int], batch: int = 1) -> str:
        return self.node(
            "ScatterDense", [x], format=self.order, output_shape=[batch, self.channels[x], *self.axes(grid)]
        )

    def to_onnx(self, *outputs: str) -> onnx.ModelProto:
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        weights = [
            numpy_helper.from_array(array, f"spconv{index}.{role}")
            for index, arrays in enumerate(self.weights)
            for role, array in zip(("weight", "bias"), arrays, strict=True)
        ]
        features = helper.make_tensor_value_info("0", element, [1, self.channels["0"]])
        results = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "scn", [features], results, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx", 11)])


def bevfusion_backbone(
    order: str = "xyz", grid: Sequence[int] = (1440, 1440, 41), reach: float = 64, width: int = 16
) -> onnx.ModelProto:
    """BEVFusion's 21 layers. The first has `width` filters, and all others have the made-up input range `reach`."""
    model = SparseModel(grid, 5, order)
    ranged: dict[str, Any] = {"input_dynamic_range": float(reach)}
    x = model.conv("0", width, subm=1, activation="ReLU", rulebook="subm1")
    for level, padding in enumerate([(1, 1, 1), (1, 1, 1), (1, 1, 0), None], 1):
        for _ in range(2):
            x = model.block(x, rulebook=f"subm{level}", **ranged)
        if padding:
            x = model.conv(
                x, width << level, stride=2, padding=padding, activation="ReLU", rulebook=f"spconv{level}", **ranged
            )
    x = model.conv(x, 8 * width, (1, 1, 3), stride=(1, 1, 2), activation="ReLU", rulebook="spconv_down2", **ranged)
    sides = [grid[0] // 8, grid[1] // 8]
    x = model.node(
        "Transpose", [model.dense(x, [*sides, 2])], dims=[0, 1, 4, 2, 3] if order == "xyz" else [0, 1, 2, 4, 3]
    )
    return model.to_onnx(model.node("Reshape", [x], dims=[1, 16 * width, *sides]))
