"""Exports an spconv-style PyTorch network as a sparse ONNX model. It needs PyTorch and onnx.

>>> tenon.sparse.export(backbone, (features, coordinates, 1), "lidar.backbone.xyz.onnx")
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ._errors import ArgumentError, UnsupportedError
from ._sparse_trace import Node, trace

__all__ = ["export"]


def export(
    model: Any,
    arguments: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    order: Literal["xyz", "zyx"] = "xyz",
    output_bound: int = 200_000,
    calibration: Iterable[Sequence[Any]] = (),
) -> None:
    """Runs `model(*arguments)` in evaluation mode, and saves what it did with float16 weights.

    The first argument is the features or a sparse tensor. `order` records how the model's coordinates run after the
    batch. `output_bound` is the most sites of a regular convolution, unless its module has an attribute of that name.
    With `calibration`, further sets of arguments, every layer but the first also gets the ranges that int8 needs.
    """
    if order not in ("xyz", "zyx") or output_bound < 1:
        raise ArgumentError(f"order is 'xyz' or 'zyx' and output_bound is positive, not {order!r} and {output_bound}")
    results = trace(model, arguments)
    _fold(results)
    nodes = _in_order(results.values())
    layers = [node for node in nodes if node.kind == "SparseConvolution"]
    if not layers:
        raise UnsupportedError("the model's outputs do not come from a sparse convolution")
    ranges = [_input_ranges(trace(model, sample), len(layers)) for sample in calibration]
    for index, layer in enumerate(layers):
        layer.attributes.setdefault("output_bound", output_bound)
        if ranges and index > 0:
            layer.attributes |= {
                "precision": "int8",
                "output_precision": "int8" if layer is not layers[-1] else "fp16",
                "input_dynamic_range": max(sample[index] for sample in ranges),
                "weight_dynamic_ranges": np.abs(layer.arrays["weight"]).max(axis=(1, 2, 3, 4)).tolist(),
            }
    for node in nodes:
        if node.kind == "ScatterDense":
            node.attributes["format"] = order
    _save(_to_onnx(nodes, results), Path(path))


def _in_order(results: Iterable[Node]) -> list[Node]:
    found: set[Node] = set()
    pending = list(results)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=lambda node: node.number)


def _input_ranges(results: Mapping[str, Node], count: int) -> list[float]:
    ranges = [node.input_range for node in _in_order(results.values()) if node.kind == "SparseConvolution"]
    if len(ranges) != count:
        raise UnsupportedError("the model runs other layers on a calibration sample than on its first arguments")
    return ranges


def _fold(results: dict[str, Node]) -> None:
    """Moves batch norms and ReLUs into the convolutions before them."""
    nodes = _in_order(results.values())
    readers = Counter([*results.values(), *(source for node in nodes for source in node.inputs)])
    hosts: dict[Node, Node] = {}
    for node in nodes:
        is_sole_reader = bool(node.inputs) and readers[node.inputs[0]] == 1
        node.inputs = [hosts.get(source, source) for source in node.inputs]
        if node.kind == "Unknown":
            raise UnsupportedError(f"a sparse model cannot hold {node.attributes['what']}. Export the layers before it")
        if node.kind not in ("BatchNorm", "Relu"):
            continue
        layer = node.inputs[0]
        if not is_sole_reader or layer.attributes.get("activation") != "None":
            if node.kind == "BatchNorm":
                raise UnsupportedError("a batch norm must be the only reader of a sparse convolution, to fold into it")
            continue
        if node.kind == "Relu":
            layer.attributes["activation"] = "ReLU"
        else:
            scale = node.arrays["scale"]
            layer.arrays["weight"] = layer.arrays["weight"] * scale.reshape(-1, 1, 1, 1, 1)
            layer.arrays["bias"] = layer.arrays["bias"] * scale + node.arrays["shift"]
        hosts[node] = layer
    results.update({name: hosts.get(node, node) for name, node in results.items()})


def _to_onnx(nodes: Sequence[Node], results: Mapping[str, Node]) -> onnx.ModelProto:
    if len(set(results.values())) < len(results):
        raise UnsupportedError("the model gives one tensor as two of its outputs")
    names = {node: str(index) for index, node in enumerate(nodes)} | {node: name for name, node in results.items()}
    made, weights = [], []
    counts: Counter[str] = Counter()
    for node in nodes[1:]:
        stem = "conv" if node.kind == "SparseConvolution" else node.kind.lower()
        name = f"{stem}{counts[stem]}"
        counts[stem] += 1
        inputs = [names[source] for source in node.inputs]
        for role, array in node.arrays.items():
            if not np.abs(array).max() <= np.finfo(np.float16).max:
                raise UnsupportedError(f"the {role} of {name}, with its batch norm folded in, does not fit float16")
            inputs.append(f"sp{name}.{role}")
            weights.append(numpy_helper.from_array(array.astype(np.float16), inputs[-1]))
        made.append(helper.make_node(node.kind, inputs, [names[node]], name, **node.attributes))

    def port(node: Node) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(names[node], TensorProto.FLOAT16, node.shape)

    graph = helper.make_graph(made, "scn", [port(nodes[0])], [port(node) for node in results.values()], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx", 11)], producer_name="tenon")


def _save(model: onnx.ModelProto, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = Path(folder, path.name)
        whole.write_bytes(model.SerializeToString())
        whole.replace(path)
