"""Loading, building and calling engines."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from . import _arrays, _native
from ._errors import ArgumentError, Error, UnsupportedError
from ._model import OnnxModel
from ._options import SETTLED_BY_BUILDING, Options, PathLike, architecture_names, to_native

Source = PathLike | bytes | OnnxModel
"""An ONNX model or an engine: a file, its content, or a model in memory. An onnx.ModelProto will also do."""
_Ranges = dict[str, list[tuple[int, int, int]]]


def open_source(source: Any) -> _native.Source:
    if isinstance(source, _native.Source):
        return source
    if isinstance(source, OnnxModel):
        return _native.Source.from_model(source._native)
    if isinstance(source, Engine):
        return source._source_to_send()
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return _native.Source.from_bytes(bytes(source))
    if isinstance(source, str | os.PathLike):
        return _native.Source.open(source)
    cure = " For a PyTorch module, use tenon.compile." if hasattr(source, "state_dict") else ""
    raise ArgumentError(f"a model is a path, bytes or an OnnxModel, not {type(source).__name__}.{cure}")


@dataclass(frozen=True)
class Port:
    """An input or an output. The three shapes are equal unless a size has a range."""

    name: str
    dtype: str
    min_shape: tuple[int, ...]
    typical_shape: tuple[int, ...]
    max_shape: tuple[int, ...]

    def takes(self, shape: Sequence[int]) -> bool:
        bounds = zip(self.min_shape, shape, self.max_shape, strict=False)
        return len(shape) == len(self.min_shape) and all(low <= size <= high for low, size, high in bounds)


class _Compiled:
    def __init__(self, source: _native.Source, options: Mapping[str, Any]) -> None:
        self.session = _native.Session.open(source, to_native(options))
        self.run = _native.Runner(self.session).run
        self.inputs = tuple(Port(*port) for port in self.session.inputs())
        self.outputs = tuple(Port(*port) for port in self.session.outputs())
        self.output_names = tuple(port.name for port in self.outputs)

    def takes(self, arrays: Sequence[Any]) -> bool:
        return all(port.takes(array.shape) for port, array in zip(self.inputs, arrays, strict=True))


class Engine:
    """A network that is ready to run. Any number of threads may call it at once. `tenon.load` makes one."""

    def __init__(self, source: Source, **options: Unpack[Options]) -> None:
        opened = open_source(source)
        native = to_native(options)
        self._options = options
        self._compiled: _Compiled | None = None
        self._lock = threading.Lock()
        declared = [] if options.get("shapes") else opened.declared_inputs()
        # A model that leaves sizes open is kept, and compiled for the shapes that it is called with.
        self._open_model = opened if any(sizes is None or None in sizes for _, _, sizes in declared) else None
        if self._open_model is None:
            self._compiled = _Compiled(opened, options)
            self._types = {port.name: port.dtype for port in self._compiled.inputs}
            self._gpu = self._compiled.session.gpu
        else:
            self._types = {name: _input_type(name, dtype, native.input_types) for name, dtype, _ in declared}
            self._gpu = _native.gpu_for(opened, native)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Runs the network on arrays, given in order, by name or as one dict. Gives one array, or a dict of several.

        With GPU arrays it returns at once: the run is queued on their library's current stream, as one of that
        library's own operations is.
        """
        if named:
            arrays = self._in_order(arrays, named)
        compiled = self._compiled
        try:
            results = compiled.run(arrays, False) if compiled is not None else None
        except ArgumentError:
            if self._open_model is None:
                raise
            results = None
        if compiled is None or results is None:
            compiled, results = self._convert_and_run(arrays)
        return results[0] if len(results) == 1 else dict(zip(compiled.output_names, results, strict=True))

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._ready().inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._ready().outputs

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._types)

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def scratch_bytes(self) -> int:
        """The GPU memory that each stream's context takes."""
        return self._ready().session.scratch_bytes

    def save(self, path: PathLike) -> None:
        """Writes an engine file, whole or not at all."""
        self._ready().session.save(path)

    def __repr__(self) -> str:
        return f"<tenon.Engine({', '.join(self._types)}) on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._source_to_send(), self._options_to_send())

    def _source_to_send(self) -> _native.Source:
        return self._open_model or self._ready().session.as_source()

    def _options_to_send(self) -> dict[str, Any]:
        # Files and functions may not exist where it arrives, and what they said is in the engine.
        local = ("log", "preprocess", "labels", "image_settings", *(() if self._open_model else SETTLED_BY_BUILDING))
        return {key: value for key, value in self._options.items() if key not in local}

    def _compile(self, shapes: _Ranges | None) -> _Compiled:
        return _Compiled(open_source(self._open_model), {**self._options, "device": self.device, "shapes": shapes})

    def _ready(self) -> _Compiled:
        with self._lock:
            if self._compiled is None:
                self._compiled = self._compile(None)
            return self._compiled

    def _in_order(self, arrays: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        rest = list(self._types)[len(arrays) :]
        if len(arrays) <= len(self._types) and named.keys() == set(rest):
            return (*arrays, *(named[name] for name in rest))
        by_name = f" and {', '.join(map(repr, named))} by name" if named else ""
        raise ArgumentError(
            f"the model takes {', '.join(map(repr, self._types)) or 'no inputs'}, "
            f"but was given {len(arrays)} by position{by_name}"
        )

    def _convert_and_run(self, values: tuple[Any, ...]) -> tuple[_Compiled, list[Any]]:
        is_dict = len(values) == 1 and isinstance(values[0], Mapping)
        values = self._in_order((), values[0]) if is_dict else self._in_order(values, {})
        typed = [
            _arrays.with_type(value, dtype, f"the input {name!r}")
            for value, (name, dtype) in zip(values, self._types.items(), strict=True)
        ]
        arrays = _arrays.gathered(typed, self._gpu)
        compiled = self._ready() if self._open_model is None else self._compiled_for(arrays)
        results = compiled.run(arrays, True)
        if results is None:
            raise UnsupportedError("the inputs' library cannot share them through DLPack. Give NumPy arrays instead")
        return compiled, results

    def _compiled_for(self, arrays: tuple[Any, ...]) -> _Compiled:
        with self._lock:
            if self._compiled is not None and self._compiled.takes(arrays):
                return self._compiled
            exact = {name: [(n, n, n) for n in array.shape] for name, array in zip(self._types, arrays, strict=True)}
            try:
                wider = _widened(self._compiled.inputs, exact) if self._compiled else None
                compiled = self._compile(wider) if wider else None
            except Error:
                # Not every model's sizes can be worked out over a range.
                compiled = None
            self._compiled = compiled or self._compile(exact)
            return self._compiled


def _input_type(name: str, own: str | None, changes: Mapping[str, str]) -> str:
    if own is None:
        raise UnsupportedError(f"the input {name!r} has an element type that Tenon lacks")
    return changes.get(name, changes.get("", own)) if "float" in own else own


def _widened(ports: Sequence[Port], wanted: _Ranges) -> _Ranges | None:
    """Ranges that hold the old sizes and the new. They end at a power of two, so that few builds are needed."""
    if any(len(port.min_shape) != len(wanted[port.name]) for port in ports):
        return None

    def cover(low: int, high: int, size: int) -> tuple[int, int, int]:
        top = size if low == high == size else 1 << (max(high, size) - 1).bit_length()
        return min(low, size), size, top

    return {
        port.name: list(map(cover, port.min_shape, port.max_shape, (size for size, _, _ in wanted[port.name])))
        for port in ports
    }


def _unpickle(source: Any, options: Options) -> Engine:
    return Engine(source, **options)


def load(source: Source, **options: Unpack[Options]) -> Engine:
    """Opens an engine, or compiles a model, on `device`: by default the first GPU, or the CPU if there is none."""
    return Engine(source, **options)


def build(
    source: Source,
    path: PathLike,
    *,
    architectures: str | Sequence[str] = (),
    strip: bool = False,
    **options: Unpack[Options],
) -> None:
    """Writes an engine file, as `tenon build` does. With `architectures`, such as ["sm_86"], it needs no GPU."""
    native = to_native(options)
    native.architectures = architecture_names(architectures)
    native.strip = strip
    _native.build(open_source(source), path, native)
