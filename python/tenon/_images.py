"""Models of images, with the preprocessing and decoding of `tenon classify`, `detect`, `segment` and `depth`."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from typing_extensions import Unpack

from . import _native
from ._engine import Source, open_source
from ._errors import ArgumentError, Error, from_native
from ._frames import GpuImage, native_image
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
    track: int | None = None
    """With `track`, a number from 1 that follows the object."""
    then: Any = None
    """With `then`, what that model gives for the box. None for a box with no pixel in the image."""


class Outputs(dict[str, np.ndarray[Any, Any]]):
    """A network's outputs for one image by name, without the batch axis."""

    def __init__(self, arrays: Mapping[str, Any], to_source: Sequence[float]) -> None:
        super().__init__(arrays)
        self.to_source = np.reshape(to_source, (2, 3))
        """Takes (x, y, 1) in the network's pixels to (x, y) in the image's."""


@dataclass(frozen=True)
class Frame(Generic[Result]):
    source: str
    index: int | None
    """In its video. A still image has none."""
    time_seconds: float
    """From the start of a video, or from 1970 for a camera."""
    results: Result
    """What a call of the model gives."""
    pixels: Any = None
    """With `pixels=True`, uint8[height, width, 3] of RGB: a GpuImage if the model is on a GPU, else a NumPy array."""


@dataclass(frozen=True)
class _Unreadable:
    error: Error


class _ImageModel(Generic[Result]):
    """Any number of threads may call it at once."""

    def __init__(self, native: _native.ImageModel) -> None:
        self._native = native
        self.labels: list[str] = native.labels
        """By class. Empty if the model has no names for them."""

    def __call__(self, image: Any, *, bgr: bool = False) -> Result:
        """The results for one image. Where they are a list, the best comes first.

        An image is a path, a Pillow image, or a uint8 array of [height, width, 3] or [height, width] on the host or the
        GPU, or an Nv12. OpenCV's arrays need `bgr`.
        """
        return self.batch([image], bgr=bgr)[0]

    def batch(self, images: Iterable[Any], *, bgr: bool = False) -> list[Result]:
        """The same for several images, which are decoded side by side and run in batches."""
        prepared = [native_image(image, bgr, self._native.gpu) for image in one_or_many(images)]
        return [self._named(rows) for rows in self._native.run(prepared)]

    def stream(
        self,
        inputs: PathLike | Sequence[PathLike],
        *,
        on_error: Callable[[Error], object] | None = None,
        every: int = 1,
        pixels: bool = False,
        parallel: int = 1,
        live: bool = False,
        decoder: Literal["auto", "cpu", "gpu"] = "auto",
    ) -> Iterator[Frame[Result]]:
        """Each frame of image files, folders, videos and cameras, in order. Leaving the loop stops the work.

        An input that cannot be read goes to `on_error`, which may raise, and the others go on. Without that it is
        logged to the logger "tenon", and raised at the end only if no input gave a frame.

        With `pixels`, each frame has them. The other keywords are the flags of `tenon detect`.
        """
        reading = _native.ReadOptions(live, every, parallel, decoder, pixels)
        frames: queue.Queue[Any] = queue.Queue(_FRAMES_AHEAD)
        stopped = threading.Event()
        log = logging.getLogger("tenon")

        def report(code: int, message: bytes) -> None:
            if code == 0:
                log.warning("%s", message.decode(errors="backslashreplace"))
            else:
                frames.put(_Unreadable(from_native(code, message)))

        def receive(source: str, index: int | None, seconds: float, rows: Any, kept: Any) -> None:
            image = GpuImage(kept) if isinstance(kept, _native.GpuPixels) else kept
            frames.put(Frame(source, index, seconds, self._named(rows), image))

        def work() -> None:
            try:
                self._native.process(one_or_many(inputs), reading, receive, report, stopped.is_set)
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
                    yield item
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

    def _named(self, rows: Any) -> Result:
        raise NotImplementedError


class Classifier(_ImageModel[list[Prediction]]):
    """Gives an image's `top` classes."""

    def __init__(self, source: Source, *, top: int = 5, **options: Unpack[Options]) -> None:
        if top < 1:
            raise ArgumentError(f"top is at least 1, not {top}")
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.classifier(opened, native, top))

    def _named(self, rows: list[Any]) -> list[Prediction]:
        return [Prediction(index, self._label(index), score) for index, score in rows]


class Pipeline(_ImageModel[Outputs]):
    """Runs any network that takes a batch of images, such as one that gives embeddings, and gives its own outputs."""

    def __init__(self, source: Source, **options: Unpack[Options]) -> None:
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.plain(opened, native))

    def _named(self, rows: Any) -> Outputs:
        return Outputs(*rows)


class _Mapper(_ImageModel[np.ndarray[Any, Any]]):
    _is_depth: bool

    def __init__(self, source: Source, *, output: str = "", **options: Unpack[Options]) -> None:
        """`output` names the one that holds the map, where the model has several."""
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.mapper(opened, native, self._is_depth, output))

    def _named(self, rows: Any) -> np.ndarray[Any, Any]:
        return np.asarray(rows)


class Segmenter(_Mapper):
    """Gives each pixel's class, as uint16[height, width]."""

    _is_depth = False


class DepthEstimator(_Mapper):
    """Gives each pixel's depth in the model's own units, as float32[height, width]."""

    _is_depth = True


class Detector(_ImageModel[list[Detection]]):
    """Gives the objects in an image. A threshold that is None stays as the engine was built; `classes` picks some.

    With `track`, each detection has a number that follows its object. `stream` tracks each source apart, and the
    images of all other calls count as the frames of one video. `then` is a model to run on each box.
    """

    def __init__(
        self,
        source: Source,
        *,
        track: bool = False,
        then: Classifier | Pipeline | Segmenter | DepthEstimator | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(then, Classifier | Pipeline | _Mapper | None):
            raise ArgumentError(f"then is a Classifier, Pipeline, Segmenter or DepthEstimator, not {then!r}")
        self._then = then
        opened = open_source(source)
        with native_options(opened, options) as native:
            super().__init__(_native.ImageModel.detector(opened, native, track, then._native if then else None))

    def _named(self, rows: list[Any]) -> list[Detection]:
        return [
            Detection(
                *(index, self._label(index), score, tuple(box), keypoints, oriented, mask and Mask(*mask), track),
                then=self._then._named(then) if self._then and then is not None else None,
            )
            for index, score, box, keypoints, oriented, mask, track, then in rows
        ]


class Tracker:
    """Follows the boxes of any detector through the frames of one source, by the ByteTrack method.

    A box whose score exceeds `confidence` always gets a track. A weaker one can only continue one.
    """

    def __init__(self, *, confidence: float = 0.25, patience_frames: float = 60) -> None:
        self._native = _native.Tracker(confidence, patience_frames)

    def update(self, boxes: Any, scores: Any, classes: Any = None, *, frames: float = 1) -> list[int | None]:
        """Each box's track, in a frame that comes `frames` after the last. A box is left, top, right and bottom."""
        corners, scores = np.asarray(boxes, float), np.ravel(scores).tolist()
        if corners.size and corners.shape[1:] != (4,):
            raise ArgumentError(f"the boxes are [count, 4], not {list(corners.shape)}")
        classes = [0] * len(scores) if classes is None else np.ravel(classes).astype(int).tolist()
        return [track or None for track in self._native.update(corners.tolist(), scores, classes, frames)]
