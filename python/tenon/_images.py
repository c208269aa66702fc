"""Classifying and detecting, with the preprocessing and decoding of `tenon classify` and `tenon detect`."""

import logging
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from typing_extensions import Unpack

from . import _arrays, _native
from ._engine import Source, open_source
from ._errors import ArgumentError, Error, from_native
from ._options import Options, PathLike, one_or_many
from ._samples import native_options

Result = TypeVar("Result")
_FRAMES_AHEAD = 16


@dataclass(frozen=True)
class Prediction:
    class_index: int
    label: str
    score: float


@dataclass(frozen=True, eq=False)
class Mask:
    """A rectangle of the image, outside which the object has no pixel."""

    left: int
    top: int
    pixels: np.ndarray[Any, np.dtype[np.bool_]]


@dataclass(frozen=True)
class Detection(Prediction):
    """Positions are in the pixels of the upright image."""

    box: tuple[float, float, float, float]
    """Left, top, right and bottom."""
    keypoints: list[tuple[float, float, float]]
    """Each is x, y, and a score that it is visible."""
    oriented: tuple[float, float, float, float, float] | None
    """The centre, the size, and the angle in radians, clockwise on a screen."""
    mask: Mask | None


@dataclass(frozen=True)
class Frame(Generic[Result]):
    source: str
    index: int | None
    """In its video. A still image has none."""
    time_seconds: float
    """From the start of a video, or from 1970 for a camera."""
    results: list[Result]


@dataclass(frozen=True)
class _Unreadable:
    error: Error


def pixels_of(image: Any, bgr: bool, model_gpu: int | None) -> Any:
    """A Pillow image or an array as the native code takes it, with any work that writes it ended."""
    if hasattr(image, "getbands"):
        image = np.asarray(image.convert("RGB"))[..., :: -1 if bgr else 1]
    array = _arrays.as_array(image, "an image")
    shape, dtype = tuple(array.shape), _arrays.dtype_name(array.dtype)
    if dtype != "uint8" or len(shape) < 2 or shape[2:] not in ((), (3,)) or 0 in shape:
        raise ArgumentError(f"an image is uint8[height, width, 3] or uint8[height, width], not {dtype}{list(shape)}")
    (array,) = _arrays.gathered([array], model_gpu)
    library = _arrays.library_of(array)
    gpu = library.gpu_of(array)
    if gpu is not None:
        _native.wait_for_stream(gpu, library.stream(gpu))
    return library.export(array)


class _ImageModel(Generic[Result]):
    """Any number of threads may call it at once."""

    def __init__(self, native: _native.ImageModel) -> None:
        self._native = native
        self.labels: list[str] = native.labels
        """By class. Empty if the model has no names for them."""

    def __call__(self, image: Any, *, bgr: bool = False) -> list[Result]:
        """The results for one image, the best first.

        An image is a path, a Pillow image, or a uint8 array of [height, width, 3] or [height, width] on the host or the
        GPU. OpenCV's arrays need `bgr`.
        """
        return self.batch([image], bgr=bgr)[0]

    def batch(self, images: Iterable[Any], *, bgr: bool = False) -> list[list[Result]]:
        """The same for several images, which are decoded side by side and run in batches."""
        prepared = [
            image if isinstance(image, str | os.PathLike) else pixels_of(image, bgr, self._native.gpu)
            for image in one_or_many(images)
        ]
        return [self._named(rows) for rows in self._native.run(prepared, bgr)]

    def stream(
        self, inputs: PathLike | Sequence[PathLike], *, on_error: Callable[[Error], object] | None = None
    ) -> Iterator[Frame[Result]]:
        """Each frame of image files, folders, videos and cameras, in order. Leaving the loop stops the work.

        An input that cannot be read goes to `on_error`, which may raise, and the others go on. Without that it is
        logged to the logger "tenon", and raised at the end only if no input gave a frame.
        """
        frames: queue.Queue[Any] = queue.Queue(_FRAMES_AHEAD)
        stopped = threading.Event()
        log = logging.getLogger("tenon")

        def report(code: int, message: bytes) -> None:
            if code == 0:
                log.warning("%s", message.decode(errors="backslashreplace"))
            else:
                frames.put(_Unreadable(from_native(code, message)))

        def work() -> None:
            try:
                self._native.process(one_or_many(inputs), lambda *frame: frames.put(frame), report, stopped.is_set)
                frames.put(None)
            except Exception as error:
                frames.put(error)

        worker = threading.Thread(target=work, name="tenon.stream", daemon=True)
        worker.start()
        first_logged, has_frames = None, False
        try:
            while (item := frames.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                if not isinstance(item, _Unreadable):
                    has_frames = True
                    yield Frame(item[0], item[1], item[2], self._named(item[3]))
                elif on_error:
                    on_error(item.error)
                else:
                    log.error("%s", item.error)
                    first_logged = first_logged or item.error
            if first_logged and not has_frames:
                raise first_logged
        finally:
            stopped.set()
            while worker.is_alive() and threading.main_thread().is_alive():
                while not frames.empty():
                    frames.get()
                worker.join(0.01)

    def _label(self, index: int) -> str:
        return self.labels[index] if 0 <= index < len(self.labels) else str(index)

    def _named(self, rows: list[Any]) -> list[Result]:
        raise NotImplementedError


class Classifier(_ImageModel[Prediction]):
    """Gives an image's `top` classes."""

    def __init__(self, source: Source, *, top: int = 5, **options: Unpack[Options]) -> None:
        if top < 1:
            raise ArgumentError(f"top is at least 1, not {top}")
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.classifier(opened, native, top))

    def _named(self, rows: list[Any]) -> list[Prediction]:
        return [Prediction(index, self._label(index), score) for index, score in rows]


class Detector(_ImageModel[Detection]):
    """Gives the objects in an image. A threshold that is None stays as the engine was built; `classes` picks some."""

    def __init__(self, source: Source, **options: Unpack[Options]) -> None:
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.detector(opened, native))

    def _named(self, rows: list[Any]) -> list[Detection]:
        return [
            Detection(index, self._label(index), score, tuple(box), keypoints, oriented, mask and Mask(*mask))
            for index, score, box, keypoints, oriented, mask in rows
        ]
