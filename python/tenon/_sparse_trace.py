"""Records what a sparse PyTorch network does to its features.

Layers and sparse tensors are known by their attributes, so spconv 1 and 2 and their forks all serve.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from ._errors import ArgumentError, UnsupportedError

ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
UNCHANGING = {"contiguous", "clone", "detach", "float", "half", "cpu", "cuda", "dropout"}
RESHAPES = {"reshape", "view", "flatten", "squeeze", "unsqueeze"}


@dataclass(eq=False)
class Node:
    kind: str
    number: int
    inputs: list["Node"]
    shape: list[int]
    attributes: dict[str, Any]
    arrays: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    input_range: float = 0


def trace(model: Any, arguments: Sequence[Any]) -> dict[str, Node]:
    """The model's outputs by name. The model is left as it was."""
    features = _features(arguments[0]) if isinstance(arguments, (tuple, list)) and arguments else None
    if not isinstance(features, torch.Tensor) or features.dim() != 2:
        raise ArgumentError("the arguments are a tuple that begins with a sparse tensor or features [voxels, channels]")
    with contextlib.ExitStack() as undo:
        recorder = _Recorder(undo)
        recorder.record(features, "Input", [])
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if all(hasattr(module, name) for name in ("subm", "indice_key", "weight")):
                undo.enter_context(mock.patch.object(module, "forward", recorder.around_layer(module)))
        with torch.no_grad(), recorder:
            result = model(*arguments)
    if not isinstance(result, Mapping):
        parts = result if isinstance(result, (tuple, list)) else [result]
        result = {f"output{index if len(parts) > 1 else ''}": part for index, part in enumerate(parts)}
    return {str(name): recorder.node_of(_features(part)) for name, part in result.items()}


def _features(value: Any) -> Any:
    return getattr(value, "features", value)


def _array(tensor: Any) -> NDArray[np.float64]:
    return np.array(tensor.detach().cpu().double().numpy())


def _integers(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values]


def _layer_arrays(module: Any) -> dict[str, NDArray[np.float64]]:
    weight, filters = _array(module.weight), module.out_channels
    if weight.shape == (*module.kernel_size, module.in_channels, filters):  # As spconv 1 keeps them.
        weight = np.moveaxis(weight, -1, 0)
    if weight.ndim != 5 or weight.shape != (filters, *module.kernel_size, module.in_channels):
        raise UnsupportedError(f"{module} has weights of the shape {weight.shape}, which no 3-D sparse convolution has")
    return {"weight": weight, "bias": np.zeros(filters) if module.bias is None else _array(module.bias)}


def _layer_attributes(module: Any, x: Any, y: Any) -> dict[str, Any]:
    activation = str(getattr(module, "act_type", None)).split(".")[-1].rstrip("_")
    if getattr(module, "transposed", False) or activation not in ("None", "ReLU", "Sigmoid"):
        raise UnsupportedError(f"{module} is transposed, or has an activation inside it other than ReLU or Sigmoid")
    attributes = {
        "ndim": 3,
        "input_spatial_shape": _integers(x.spatial_shape),
        "output_spatial_shape": _integers(y.spatial_shape),
        "in_channels": module.in_channels,
        "out_channels": module.out_channels,
        "subm": int(module.subm),
        "inverse": int(getattr(module, "inverse", False)),
        "activation": activation,
        "rulebook": module.indice_key,
        "output_bound": getattr(module, "output_bound", None),
    }
    attributes |= {name: _integers(getattr(module, name)) for name in ("kernel_size", "stride", "padding", "dilation")}
    return {name: value for name, value in attributes.items() if value is not None}


class _Recorder(TorchFunctionMode):  # type: ignore[misc]  # PyTorch is not type-checked here.
    def __init__(self, undo: contextlib.ExitStack) -> None:
        super().__init__()
        self.undo = undo
        # By a tensor's id. Holding the tensor keeps the id from being used again.
        self.known: dict[int, tuple[Any, Node]] = {}
        self.sparse_types: set[type] = set()
        self.count = 0
        self.is_paused = False

    def node_of(self, tensor: Any) -> Node:
        if id(tensor) not in self.known:
            raise UnsupportedError("an output, or a layer's input, is no tensor that comes from the model's features")
        return self.known[id(tensor)][1]

    def record(self, result: Any, kind: str, sources: Sequence[Any], **attributes: Any) -> Node:
        self.count += 1
        node = Node(kind, self.count, [self.node_of(source) for source in sources], list(result.shape), attributes)
        self.known[id(result)] = result, node
        return node

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def around_layer(self, module: Any) -> Callable[[Any], Any]:
        forward = module.forward

        def recorded(x: Any) -> Any:
            self.watch_dense(type(x))
            with self.paused():
                arrays, y = _layer_arrays(module), forward(x)
                node = self.record(y.features, "SparseConvolution", [x.features], **_layer_attributes(module, x, y))
                node.arrays, node.input_range = arrays, float(np.abs(_array(x.features)).max(initial=0))
            return y

        return recorded

    def watch_dense(self, sparse_type: Any) -> None:
        if sparse_type in self.sparse_types:
            return
        self.sparse_types.add(sparse_type)
        dense = sparse_type.dense

        def recorded(x: Any, channels_first: bool = True) -> Any:
            with self.paused():
                y = dense(x)
                grid = _integers(x.spatial_shape)
                self.record(y, "ScatterDense", [x.features], input_spatial_shape=grid, output_shape=list(y.shape))
            return y if channels_first else y.permute(0, 2, 3, 4, 1).contiguous()

        self.undo.enter_context(mock.patch.object(sparse_type, "dense", recorded))

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        given = [*args, *kwargs.values()]
        given += [item for value in given if isinstance(value, (tuple, list)) for item in value]
        if not self.is_paused and any(id(value) in self.known for value in given):
            name = function.__name__.strip("_")
            changed = args[0] if name == "setitem" else result
            for tensor in changed if isinstance(changed, (tuple, list)) else [changed]:
                if isinstance(tensor, torch.Tensor) and not self.record_call(name, args, kwargs, tensor):
                    self.record(tensor, "Unknown", [], what=f"this call of {name}")
        return result

    def record_call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], y: Any) -> bool:
        """False for a call that the format has no node for."""
        if not args or id(args[0]) not in self.known:
            return False
        x = args[0]
        if name in UNCHANGING or (name == "to" and y.is_floating_point()):
            self.known[id(y)] = y, self.node_of(x)
            return name != "dropout" or not kwargs.get("training", True)
        if name in ACTIVATIONS:
            self.record(y, ACTIVATIONS[name], [x])
        elif name == "leaky_relu":
            self.record(y, "LeakyRelu", [x], alpha=float(args[1] if args[1:] else kwargs.get("negative_slope", 0.01)))
        elif name in ("add", "iadd", "radd") and len(args) == 2 and not kwargs and id(args[1]) in self.known:
            self.record(y, "Add", args)
        elif name == "batch_norm" and kwargs.get("training") is False:
            scale = 1 / np.sqrt(_array(args[2]) + kwargs["eps"])
            scale = scale if kwargs["weight"] is None else scale * _array(kwargs["weight"])
            shift = (0 if kwargs["bias"] is None else _array(kwargs["bias"])) - _array(args[1]) * scale
            self.record(y, "BatchNorm", [x]).arrays = {"scale": scale, "shift": shift}
        elif name in RESHAPES:
            self.record(y, "Reshape", [x], dims=list(y.shape))
        elif name in ("permute", "transpose"):
            # Each axis is as long as its number, so the same call shows where they go.
            moved = getattr(torch.empty(list(range(x.dim()))), name)(*args[1:], **kwargs)
            self.record(y, "Transpose", [x], dims=list(moved.shape))
        else:
            return False
        return True
