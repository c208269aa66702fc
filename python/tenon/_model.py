"""ONNX models in memory: graph surgery, and networks built by hand. docs/models.md describes each step."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from . import _native
from ._arrays import dtype_name
from ._errors import ArgumentError
from ._options import PathLike, one_or_many

Names = str | Sequence[str]
Sizes = Sequence[int | str]
"""A name leaves a size open."""


def _checked(shape: Sizes) -> Sizes:
    if isinstance(shape, str) or not all(isinstance(size, str | Integral) for size in shape):
        raise ArgumentError(f"a shape is a list of whole numbers, with a name for each open size, not {shape!r}")
    return shape


class TensorDeclaration(NamedTuple):
    name: str
    dtype: str
    shape: Sizes


class OnnxModel:
    """Edits change the model in place and return it, so that they chain. One that raises leaves it as it was."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    @staticmethod
    def load(path: PathLike) -> "OnnxModel":
        return OnnxModel(_native.Model.load(path))

    @staticmethod
    def from_bytes(content: bytes) -> "OnnxModel":
        return OnnxModel(_native.Model.from_bytes(content))

    def save(self, path: PathLike) -> None:
        """Writes the file whole or not at all. Weights past 2 GB go beside it."""
        self._native.save(path)

    def to_bytes(self) -> bytes:
        return self._native.to_bytes()

    def copy(self) -> "OnnxModel":
        """An independent model. The weights are shared, so it is cheap."""
        return OnnxModel(self._native.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel.from_bytes, (self.to_bytes(),)

    @property
    def input_names(self) -> list[str]:
        return self._native.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._native.output_names()

    def tensors(self) -> list[TensorDeclaration]:
        """The inputs, then each node's outputs in the order they are computed."""
        return [TensorDeclaration(*tensor) for tensor in self._native.tensors()]

    def extract(self, inputs: Names = (), outputs: Names = ()) -> "OnnxModel":
        """Keeps only what computes `outputs` from `inputs`. Either may be left as the model's own."""
        self._native.extract(one_or_many(inputs), one_or_many(outputs))
        return self

    def expose(self, names: Names) -> "OnnxModel":
        """Makes inner tensors into further outputs."""
        self._native.expose(one_or_many(names))
        return self

    def rename(self, new_names: Mapping[str, str]) -> "OnnxModel":
        self._native.rename(dict(new_names))
        return self

    def set_input_shapes(self, shapes: Mapping[str, Sizes]) -> "OnnxModel":
        self._native.set_input_shapes({name: _checked(shape) for name, shape in shapes.items()})
        return self

    def make_batch_dynamic(self, size_name: str = "batch") -> "OnnxModel":
        """Opens the first axis, and mends the nodes that spell it out. Raises unless each sample keeps its result."""
        self._native.make_batch_dynamic(size_name)
        return self

    def replace(self, inputs: Names, outputs: Names, op: str, /, **attributes: Any) -> "OnnxModel":
        """Puts one node in the place of those between the tensors. `op` may have a domain: "com.example.Gelu"."""
        self._native.replace(one_or_many(inputs), one_or_many(outputs), op, attributes)
        return self

    def simplify(self) -> "OnnxModel":
        """Folds constants, shape arithmetic and batch norms, and drops nodes that are dead, idle or repeated."""
        self._native.simplify()
        return self


class NetworkBuilder:
    """Builds a model node by node. Each call takes tensors' names and returns its result's, and checks shapes at once.

    `weights` is a .safetensors or .npz file, or arrays by name, such as a PyTorch state dict. The layers take PyTorch's
    names and layouts: LAYER.weight, and LAYER.bias if there is one.
    """

    def __init__(self, weights: PathLike | Mapping[str, Any] | None = None, opset: int = 20) -> None:
        if isinstance(weights, str | os.PathLike):
            self._native = _native.Builder.from_file(weights, opset)
        else:
            self._native = _native.Builder.from_arrays(dict(weights or {}), opset)

    def input(self, name: str, dtype: Any, shape: Sizes) -> str:
        return self._native.input(name, dtype_name(dtype), _checked(shape))

    def output(self, name: str, x: str) -> None:
        self._native.output(name, x)

    def constant(self, array: Any) -> str:
        """A copy of the array, in its own element type."""
        return self._native.constant(array)

    def weight(self, name: str) -> str:
        return self._native.weight(name)

    def has_weight(self, name: str) -> bool:
        return self._native.has_weight(name)

    def unused_weights(self) -> list[str]:
        """Those that nothing has read: a check that the network matches its checkpoint."""
        return self._native.unused_weights()

    def describe(self, x: str) -> TensorDeclaration:
        return TensorDeclaration(*self._native.describe(x))

    def op(self, op: str, /, *inputs: str, **attributes: Any) -> str:
        """Any standard operator, with ONNX's attributes. An empty name leaves out an optional input."""
        return self._native.op(op, inputs, attributes, 1)[0]

    def op_with_outputs(self, op: str, count: int, /, *inputs: str, **attributes: Any) -> list[str]:
        return self._native.op(op, inputs, attributes, count)

    def custom_op(self, op: str, outputs: Sequence[tuple[Any, Sizes]], /, *inputs: str, **attributes: Any) -> list[str]:
        """An operator with a domain, such as "com.example.Gelu". `outputs` gives each one's element type and shape."""
        declared = [("", dtype_name(dtype), _checked(shape)) for dtype, shape in outputs]
        return self._native.custom_op(op, inputs, attributes, declared)

    def conv(self, x: str, layer: str, *, stride: int = 1, padding: int = 0, dilation: int = 1) -> str:
        return self._native.conv(x, layer, stride, padding, dilation)

    def linear(self, x: str, layer: str) -> str:
        return self._native.linear(x, layer)

    def batch_norm(self, x: str, layer: str, *, epsilon: float = 1e-5) -> str:
        return self._native.batch_norm(x, layer, epsilon)

    def layer_norm(self, x: str, layer: str, *, epsilon: float = 1e-5) -> str:
        return self._native.layer_norm(x, layer, epsilon)

    def max_pool(self, x: str, size: int, *, stride: int | None = None, padding: int = 0, dilation: int = 1) -> str:
        """The stride is the size unless it is given, as in PyTorch."""
        return self._native.max_pool(x, size, size if stride is None else stride, padding, dilation)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """A 0 copies that axis of `x`, and one -1 takes what is left."""
        return self._native.reshape(x, shape)

    def finish(self) -> OnnxModel:
        """The model so far, without what no output needs."""
        return OnnxModel(self._native.finish())
