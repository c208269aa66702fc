"""The keywords that loading, building and the image models share."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from . import _native
from ._arrays import dtype_name
from ._errors import ArgumentError

PathLike = str | os.PathLike[str]
Shape = str | int | Sequence[int | Sequence[int]]
"""Such as (8, 3, 224, 224), or with (min, max) or (min, typical, max) for a size, or "1..8..64x3x224x224".

Under the name of a dimension, one size or range.
"""

_PORT_TYPES = ("uint8", "float16", "bfloat16", "float32")


class CommonOptions(TypedDict, total=False):
    """Those that quantising and BEVFusion take too."""

    device: Any
    precision: str | None
    layer_precisions: Mapping[str, str] | None
    shapes: Mapping[str, Shape] | None
    max_sizes: int | Mapping[str, int] | None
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
    plugins: Any
    trust_plugins: bool | None
    check: bool | None
    timing_only: bool | None
    line_info_folder: PathLike | None


class Options(CommonOptions, total=False):
    """None is the same as leaving a keyword out. docs/build.md describes each."""

    check_inputs: Mapping[str, Any] | None
    calibration: PathLike | Iterable[Any] | None
    samples: int | None
    calibration_cache: PathLike | None
    confidence: float | None
    iou: float | None
    agnostic: bool | None
    max_detections: int | None
    classes: str | Sequence[str | int] | None


SETTLED_BY_BUILDING: tuple[str, ...] = (*_native.saved_options, "line_info_folder")
"""An engine holds these."""
SPENT_ON_LOADING = (
    "log",
    "preprocess",
    "labels",
    "image_settings",
    "plugins",
    "check_inputs",
    "calibration",
    "samples",
    "calibration_cache",
)
"""Files and functions that may not exist in another process, and whose effect travels with the model."""


def _device_text(device: Any) -> str:
    return f"cuda:{device}" if isinstance(device, int) else str(device)


def _ranges(shape: Shape) -> str | list[list[int]]:
    if isinstance(shape, str):
        return shape
    if not isinstance(shape, Iterable):
        return [[operator.index(shape)]]
    return [list(map(operator.index, size if isinstance(size, Sequence) else [size])) for size in shape]


def _plugins(plugins: Any) -> list[Any]:
    many = plugins if isinstance(plugins, Iterable) and not isinstance(plugins, str) else [plugins]
    return [getattr(plugin, "_native", plugin) for plugin in many]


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
    "shapes": lambda shapes: {name: _ranges(shape) for name, shape in shapes.items()},
    "max_sizes": lambda sizes: dict(sizes) if isinstance(sizes, Mapping) else {"": sizes},
    "check_inputs": lambda arrays: dict(arrays.items()),
    "input_types": _port_types,
    "output_types": _port_types,
    "preprocess": one_or_many,
    "plugins": _plugins,
    "classes": lambda classes: [str(name) for name in one_or_many(classes)],
    "image_settings": lambda settings: {key: _setting_text(key, value) for key, value in settings.items()},
    "labels": _labels,
    "log": _callback,
}


def to_native(options: Mapping[str, Any]) -> _native.Options:
    native = _native.Options()
    native.set("log", logging.getLogger("tenon").warning)
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise ArgumentError(f"there is no option {key!r}. The options are {', '.join(Options.__annotations__)}")
        if value is None:
            continue
        try:
            native.set(key, _CONVERSIONS[key](value) if key in _CONVERSIONS else value)
        except (TypeError, ValueError, AttributeError) as error:
            hint = f": {error}" if str(error) else ""
            raise ArgumentError(f"the option {key} cannot be {value!r}{hint}") from None
    return native
