"""Custom ONNX operators. docs/models.md says how to write one."""

import inspect
import linecache
from collections.abc import Callable, Mapping
from typing import Any

from . import _native
from ._model import OnnxModel
from ._options import PathLike, to_native


def _native_model(model: OnnxModel | PathLike) -> _native.Model:
    return (model if isinstance(model, OnnxModel) else OnnxModel.load(model))._native


def _origin(source: str) -> tuple[str, int]:
    """The file and the line at which the text stands, among the callers' files."""
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        before, found, _ = "".join(linecache.getlines(frame.f_code.co_filename)).partition(source or "\0")
        if found:
            return frame.f_code.co_filename, before.count("\n") + 1
    return "<plugin>", 1


class Plugin:
    """An operator as CUDA source, as a composition of ONNX operators, or both: then the CPU runs the composition."""

    def __init__(self, native: _native.Plugin) -> None:
        self._native = native

    @staticmethod
    def from_cuda(source: str) -> "Plugin":
        """For source that is a literal in your program, the compiler's messages give that file and its lines."""
        return Plugin(_native.Plugin.from_cuda(source, *_origin(source)))

    @staticmethod
    def load(path: PathLike) -> "Plugin":
        """From a file of CUDA source."""
        return Plugin(_native.Plugin.load(path))

    @staticmethod
    def from_composition(name: str, graph: OnnxModel | PathLike, /, **defaults: Any) -> "Plugin":
        """The graph's inputs are the operator's, then a scalar or a vector for each attribute, under its name."""
        return Plugin(_native.Plugin.from_composition(name, _native_model(graph), defaults))

    def with_composition(self, graph: OnnxModel | PathLike) -> "Plugin":
        return Plugin(self._native.with_composition(_native_model(graph)))

    @property
    def name(self) -> str:
        return self._native.name()

    def add_to(self, model: OnnxModel | PathLike) -> OnnxModel:
        """A copy of the model with this definition inside it, to load, build or save."""
        return OnnxModel(self._native.add_to(_native_model(model)))

    def check(
        self,
        reference: Callable[..., Any],
        /,
        *inputs: Any,
        attributes: Mapping[str, Any] | None = None,
        tolerance: float | None = None,
        device: Any = None,
    ) -> None:
        """Runs the operator alone, and raises AssertionError unless it gives `reference(*inputs, **attributes)`."""
        given = dict(attributes or {})
        result = reference(*inputs, **given)
        expected = list(result) if isinstance(result, tuple | list) else [result]
        where = to_native({"device": device}).device
        if faults := self._native.check(list(inputs), expected, given, tolerance, where):
            raise AssertionError(faults)
