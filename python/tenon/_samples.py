"""Calibration samples that are given as arrays."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _arrays, _native
from ._errors import ArgumentError
from ._options import PathLike, to_native

USUAL_SAMPLES = 512


@contextlib.contextmanager
def _as_folder(calibration: Iterable[Any], source: _native.Source, most: int) -> Iterator[PathLike]:
    """Batches go to files, so that one at a time is in memory however often they are read."""
    names = source.input_names()
    batches = [calibration] if hasattr(calibration, "shape") or isinstance(calibration, Mapping) else calibration
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        for index, batch in enumerate(itertools.islice(batches, most)):
            if not isinstance(batch, Mapping):
                arrays = batch if isinstance(batch, tuple | list) else [batch]
                if len(arrays) != len(names):
                    raise ArgumentError(f"batch {index} has {len(arrays)} arrays, and the model takes {names}")
                batch = dict(zip(names, arrays, strict=True))
            named = {name: _arrays.as_array(array, f"{name!r} in batch {index}") for name, array in batch.items()}
            hosted = {name: _arrays.library_of(array).to_numpy(array) for name, array in named.items()}
            np.savez(os.path.join(folder, f"batch {index:07}.npz"), **hosted)
        if not os.listdir(folder):
            raise ArgumentError("the calibration data has no batch")
        yield folder


@contextlib.contextmanager
def native_options(source: _native.Source, options: Mapping[str, Any]) -> Iterator[_native.Options]:
    """`to_native`, where `calibration` may also be batches of arrays."""
    calibration = options.get("calibration")
    if calibration is None or isinstance(calibration, str | os.PathLike):
        yield to_native(options)
        return
    with _as_folder(calibration, source, options.get("samples") or USUAL_SAMPLES) as folder:
        yield to_native({**options, "calibration": folder})
