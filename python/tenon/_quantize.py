"""Calibrating a float model, as `tenon quantize` does."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Unpack

from . import _arrays, _native
from ._engine import Source, open_source
from ._errors import ArgumentError
from ._model import OnnxModel
from ._options import Options, PathLike, one_or_many, to_native


@dataclass(frozen=True)
class QuantizedLayer:
    name: str
    op: str
    float_reason: str
    """Why it stays in float. Empty if it was quantised."""
    error: float | None
    """The outputs' relative error when it alone is quantised."""


@dataclass(frozen=True)
class Quantized:
    model: OnnxModel
    """With Q/DQ nodes. Load or build it with the same `precision`."""
    error: float | None
    """The outputs' relative error, on samples that were held out."""
    layers: list[QuantizedLayer]


@contextlib.contextmanager
def _as_folder(calibration: PathLike | Iterable[Any], source: _native.Source, most: int) -> Iterator[PathLike]:
    """Batches go to files, so that one at a time is in memory however often they are read."""
    if isinstance(calibration, str | os.PathLike):
        yield calibration
        return
    types = {name: dtype for name, dtype, _ in source.declared_inputs()}
    batches = [calibration] if hasattr(calibration, "shape") or isinstance(calibration, Mapping) else calibration
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        for index, batch in enumerate(itertools.islice(batches, most)):
            if not isinstance(batch, Mapping):
                arrays = batch if isinstance(batch, tuple | list) else [batch]
                if len(arrays) != len(types):
                    raise ArgumentError(f"batch {index} has {len(arrays)} arrays, and the model takes {list(types)}")
                batch = dict(zip(types, arrays, strict=True))
            named = {name: _arrays.as_array(array, f"{name!r} in batch {index}") for name, array in batch.items()}
            hosted = {name: _arrays.library_of(array).to_numpy(array) for name, array in named.items()}
            np.savez(os.path.join(folder, f"batch {index:07}.npz"), **hosted)
        if not os.listdir(folder):
            raise ArgumentError("the calibration data has no batch")
        yield folder


def quantize(
    source: Source,
    calibration: PathLike | Iterable[Any],
    *,
    max_error: float | None = None,
    keep_float: str | Sequence[str] = (),
    method: str = "auto",
    percentile: float = 99.99,
    activations: str = "auto",
    per_channel: bool = True,
    bias_correction: bool = True,
    smoothing: bool = True,
    analysis: bool = True,
    samples: int = 512,
    **options: Unpack[Options],
) -> Quantized:
    """Finds 8-bit scales for a float model. `precision` is "int8", the default, or "fp8".

    `calibration` is a folder of images or of .npz files, or batches: each an array, a tuple or a dict of the inputs.
    """
    precision = options.get("precision") or "int8"
    if not 50 < percentile <= 100 or samples < 1 or not (max_error or 0) >= 0:
        raise ArgumentError("percentile is above 50 and up to 100, samples at least 1, and max_error at least 0")
    if precision == "fp8" and activations == "zero-point":
        raise ArgumentError("fp8 has no zero point")
    in_float = {**(options.get("layer_precisions") or {}), **dict.fromkeys(one_or_many(keep_float), "fp16")}
    native = to_native({**options, "precision": precision, "layer_precisions": in_float})
    settings = {
        "max_error": max_error,
        "method": method,
        "percentile": percentile,
        "activations": activations,
        "per_channel": bool(per_channel),
        "bias_correction": bool(bias_correction),
        "smoothing": bool(smoothing),
        "analysis": bool(analysis),
        "samples": samples,
    }
    opened = open_source(source)
    with _as_folder(calibration, opened, samples) as folder:
        model, error, layers = _native.quantize(opened, folder, native, settings)
    return Quantized(OnnxModel(model), error, [QuantizedLayer(*layer) for layer in layers])
