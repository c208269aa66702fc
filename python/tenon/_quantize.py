"""Calibrating a float model, as `tenon quantize` does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from . import _native
from ._engine import Source, open_source
from ._errors import ArgumentError
from ._model import OnnxModel
from ._options import CommonOptions, PathLike, one_or_many
from ._samples import USUAL_SAMPLES, native_options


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
    samples: int = USUAL_SAMPLES,
    **options: Unpack[CommonOptions],
) -> Quantized:
    """Finds 8-bit scales for a float model. `precision` is "int8", the default, or "fp8".

    `calibration` is a folder of images or of .npz files, or batches: each an array, a tuple or a dict of the inputs.
    """
    precision = options.get("precision") or "int8"
    if not 50 < percentile <= 100 or samples < 1 or not (max_error or 0) >= 0:
        raise ArgumentError("percentile is above 50 and up to 100, samples at least 1, and max_error at least 0")
    if calibration is None or (isinstance(calibration, str) and not calibration):
        raise ArgumentError("calibration is a folder or batches of arrays")
    if precision == "fp8" and activations == "zero-point":
        raise ArgumentError("fp8 has no zero point")
    in_float = {**(options.get("layer_precisions") or {}), **dict.fromkeys(one_or_many(keep_float), "fp16")}
    given = {"precision": precision, "layer_precisions": in_float, "calibration": calibration, "samples": samples}
    settings = {
        "max_error": max_error,
        "method": method,
        "percentile": percentile,
        "activations": activations,
        "per_channel": bool(per_channel),
        "bias_correction": bool(bias_correction),
        "smoothing": bool(smoothing),
        "analysis": bool(analysis),
    }
    opened = open_source(source)
    with native_options(opened, {**options, **given}) as native:
        model, error, layers = _native.quantize(opened, native, settings)
    return Quantized(OnnxModel(model), error, [QuantizedLayer(*layer) for layer in layers])
