"""The keywords that loading, building and the image tasks share."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from . import _native
from ._arrays import dtype_name
from ._errors import ArgumentError

PathLike = str | os.PathLike[str]
Shape = str | Sequence[int | Sequence[int]]
"""Such as (8, 3, 224, 224), or with (min, max) or (min, typical, max) for a size, or "1..8..64x3x224x224"."""

_PORT_TYPES = ("uint8", "float16", "bfloat16", "float32")


class Options(TypedDict, total=False):
    """None is the same as leaving a keyword out. docs/build.md describes each."""

    device: Any
    precision: str | None
    layer_precisions: Mapping[str, str] | None
    shapes: Mapping[str, Shape] | None
    input_types: Any
    output_types: Any
    kernels: str | None
    preprocess: PathLike | Sequence[PathLike] | None
    image_settings: Mapping[str, object] | None
    labels: PathLike | Sequence[str] | None
    allow_cpu: bool | None
    allow_rebuild: bool | None
    max_scratch_bytes: int | None
    cache_folder: PathLike | None
    read_only_cache: bool | None
    log: Callable[[str], object] | None


SETTLED_BY_BUILDING = ("precision", "layer_precisions", "shapes", "input_types", "output_types", "kernels")


def _device_text(device: Any) -> str:
    return f"cuda:{device}" if isinstance(device, int) else str(device)


def _shape_text(shape: Shape) -> str:
    if isinstance(shape, str):
        return shape
    ranges = (size if isinstance(size, Sequence) else [size] for size in shape)
    return "x".join("..".join(str(operator.index(size)) for size in sizes) for sizes in ranges)


def _port_types(types: Any) -> dict[str, str]:
    named = {name: dtype_name(dtype) for name, dtype in (types if isinstance(types, Mapping) else {"": types}).items()}
    if not set(named.values()) <= set(_PORT_TYPES):
        raise ValueError(f"the types are {', '.join(_PORT_TYPES)}")
    return named


def _setting_text(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ("," if key in ("mean", "std") else "x").join(map(str, value))
    return str(value)


def _labels(labels: PathLike | Sequence[str]) -> list[str]:
    return _native.read_labels(labels) if isinstance(labels, str | os.PathLike) else list(labels)


def _callback(log: Callable[[str], object]) -> Callable[[str], None]:
    if not callable(log):
        raise TypeError("it is a function that takes a message")

    def call(message: str) -> None:
        log(message)

    return call


def one_or_many(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def architecture_names(architectures: str | Sequence[str]) -> list[str]:
    return [name.strip() for names in one_or_many(architectures) for name in names.split(",")]


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "device": _device_text,
    "layer_precisions": lambda precisions: list(precisions.items()),
    "shapes": lambda shapes: {name: _shape_text(shape) for name, shape in shapes.items()},
    "input_types": _port_types,
    "output_types": _port_types,
    "preprocess": lambda paths: [os.fspath(path) for path in one_or_many(paths)],
    "image_settings": lambda settings: {key: _setting_text(key, value) for key, value in settings.items()},
    "labels": _labels,
    "cache_folder": os.fspath,
    "log": _callback,
}


def to_native(options: Mapping[str, Any]) -> _native.Options:
    native = _native.Options()
    native.log = logging.getLogger("tenon").warning
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise ArgumentError(f"there is no option {key!r}. The options are {', '.join(Options.__annotations__)}")
        if value is None:
            continue
        try:
            converted = _CONVERSIONS[key](value) if key in _CONVERSIONS else value
            setattr(native, "preprocess_files" if key == "preprocess" else key, converted)
        except (TypeError, ValueError, AttributeError) as error:
            hint = "" if "incompatible function" in str(error) else f": {error}"
            raise ArgumentError(f"the option {key} cannot be {value!r}{hint}") from None
    return native
