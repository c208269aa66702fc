"""Cameras and a lidar to 3-D boxes, as `tenon bevfusion` finds them. Lengths are in metres, in the lidar's frame.

>>> network = tenon.bevfusion.Network("model/resnet50")
>>> boxes = network("example-data").boxes
"""

import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from . import _arrays, _native
from ._errors import ArgumentError
from ._frames import pixels_of
from ._options import CommonOptions, PathLike, architecture_names, to_native

__all__ = [
    "Box",
    "Camera",
    "Frame",
    "Network",
    "Result",
    "Sample",
    "Sweep",
    "Times",
    "build",
    "merge_sweeps",
    "read_points",
    "write_submission",
]

PointLayout = Literal["nuscenes", "kitti", "float32", "float16"]
Settings = PathLike | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Camera:
    """Matrices are 4x4 and act on column vectors."""

    camera_to_lidar: ArrayLike
    intrinsics: ArrayLike
    """May be 3x3."""
    lidar_to_image: ArrayLike | None = None
    """By default it follows from those two. One that differs is used, with a notice."""
    image_augmentation: ArrayLike | None = None
    """If given, it must agree with the settings' scale and crop."""


@dataclass(frozen=True, eq=False)
class Frame:
    points: Any
    """Floats [N, columns]."""
    images: Sequence[Any]
    """For each camera a Pillow image, or uint8 [height, width, 3] on the host or the GPU."""
    cameras: Sequence[Camera]
    bgr: bool = False


@dataclass(frozen=True)
class Box:
    position: tuple[float, float, float]
    """The middle of the bottom face."""
    size: tuple[float, float, float]
    """Width, length and height."""
    yaw: float
    """The length points at the angle -yaw - pi / 2, from x towards y."""
    velocity: tuple[float, float]
    score: float
    class_index: int
    label: str


@dataclass(frozen=True, eq=False)
class Result:
    boxes: list[Box]
    """The best first."""
    points_left_out: int
    """Of the voxels, for being out of range or not finite."""
    active_sites: list[int]
    """The voxels, then the sites of each of the lidar backbone's regular convolutions."""
    stages: dict[str, NDArray[Any]]
    """Empty without `keep_stages`."""


@dataclass(frozen=True)
class Times:
    stage_ms: dict[str, float]
    network_ms: float
    """All stages together, which overlap."""
    frame_ms: float
    """With the copies."""


@dataclass(frozen=True, eq=False)
class Sweep:
    points: Any
    to_lidar: ArrayLike
    """From its own frame to that of the newest sweep."""
    age_seconds: float


@dataclass(frozen=True, eq=False)
class Sample:
    """One of nuScenes' samples, with what was found in it."""

    token: str
    lidar_to_ego: ArrayLike
    ego_to_global: ArrayLike
    boxes: Sequence[Box]


def _matrix(value: Any, name: str) -> list[float]:
    array = _arrays.NUMPY.dense(_arrays.as_array(value, name), None)
    if array.shape != (4, 4) and (name, array.shape) != ("intrinsics", (3, 3)):
        raise ArgumentError(f"{name} is a 4x4 matrix, not {list(array.shape)}")
    matrix = np.eye(4)
    matrix[: len(array), : len(array)] = array
    return [float(number) for number in matrix.flat]


def _points(value: Any) -> Any:
    array = _arrays.as_array(value, "the points")
    return array.astype(np.float32) if isinstance(array, np.ndarray) and array.dtype == np.float64 else array


def _boxes(boxes: Iterable[Box]) -> list[Any]:
    return [((*box.position, *box.size, *box.velocity, box.yaw, box.score), box.class_index) for box in boxes]


def _build_options(
    settings: Settings | None, precisions: Mapping[str, str] | None, keep: bool, frame: PathLike | None
) -> _native.BevBuild:
    if isinstance(settings, Mapping):
        text = json.dumps(dict(settings), default=lambda value: np.asarray(value).tolist())
        return _native.BevBuild(text, "", dict(precisions or {}), keep, frame or "")
    return _native.BevBuild(None, settings or "", dict(precisions or {}), keep, frame or "")


def build(
    folder: PathLike,
    path: PathLike,
    *,
    architectures: str | Sequence[str] = (),
    settings: Settings | None = None,
    stage_precisions: Mapping[str, str] | None = None,
    keep_stages: bool = False,
    check_frame: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> None:
    """Saves the five ONNX files of `folder` and the settings as one engine. With `architectures` it needs no GPU."""
    native = to_native(options)
    native.set("architectures", architecture_names(architectures))
    _native.build_bevfusion(folder, path, _build_options(settings, stage_precisions, keep_stages, check_frame), native)


class Network:
    """From a folder of ONNX files or an engine. `settings` is a file, a dict or "nuscenes". Calls take turns."""

    def __init__(
        self,
        source: PathLike,
        *,
        confidence: float | None = None,
        settings: Settings | None = None,
        stage_precisions: Mapping[str, str] | None = None,
        keep_stages: bool = False,
        check_frame: PathLike | None = None,
        **options: Unpack[CommonOptions],
    ) -> None:
        building = _build_options(settings, stage_precisions, keep_stages, check_frame)
        self._native = _native.BevFusion.open(source, building, to_native(options))
        self._lock = threading.Lock()
        if confidence is not None:
            self._native.set_confidence(confidence)
        self.settings: dict[str, Any] = json.loads(self._native.settings)
        self.precisions: dict[str, str] = self._native.precisions
        """By stage."""

    def read_frame(
        self, folder: PathLike, *, points: PathLike | None = None, point_layout: PointLayout | None = None
    ) -> Frame:
        """`points` is a file in place of the folder's own."""
        cloud, images, cameras = self._native.read_frame(folder, point_layout, points or "")
        shaped: Any = (
            [None if matrix is None else np.reshape(matrix, (4, 4)) for matrix in camera] for camera in cameras
        )
        return Frame(cloud, images, [Camera(*matrices) for matrices in shaped])

    def __call__(self, frame: Frame | PathLike) -> Result:
        parts, classes = self._parts(frame, self._native.gpu), self._native.classes
        with self._lock:
            rows, left_out, sites, stages = self._native.run(parts)
        boxes = [
            Box((x, y, z), (width, length, height), yaw, (vx, vy), score, index, classes[index])
            for (x, y, z, width, length, height, vx, vy, yaw, score), index in rows
        ]
        return Result(boxes, left_out, sites, stages)

    def time(self, frame: Frame | PathLike, iterations: int = 50) -> Times:
        """Medians."""
        parts = self._parts(frame, self._native.gpu)
        with self._lock:
            return Times(*self._native.time(parts, iterations))

    def draw(self, frame: Frame | PathLike, boxes: Iterable[Box], path: PathLike) -> None:
        """Saves a JPEG of the points from above, between the cameras' views."""
        self._native.draw(path, self._parts(frame, None), _boxes(boxes))

    def _parts(self, frame: Frame | PathLike, gpu: int | None) -> tuple[Any, list[Any], list[Any], bool]:
        if isinstance(frame, str | os.PathLike):
            frame = self.read_frame(frame)
        cameras = [
            tuple(None if value is None else _matrix(value, name) for name, value in vars(camera).items())
            for camera in frame.cameras
        ]
        return _points(frame.points), [pixels_of(image, frame.bgr, gpu) for image in frame.images], cameras, frame.bgr


def read_points(path: PathLike, layout: PointLayout | None = None, *, columns: int = 5) -> NDArray[Any]:
    """Floats [N, columns]. A file with no header needs a `layout` unless its size and values fit exactly one."""
    return np.asarray(_native.read_points(path, layout, columns))


def merge_sweeps(points: Any, sweeps: Iterable[Sweep]) -> NDArray[np.float32]:
    """`points`, then each earlier sweep in their frame, with its age and without the vehicle's own points."""
    parts = [(_points(sweep.points), _matrix(sweep.to_lidar, "to_lidar"), sweep.age_seconds) for sweep in sweeps]
    return np.asarray(_native.merge_sweeps(_points(points), parts))


def write_submission(path: PathLike, samples: Iterable[Sample], classes: Sequence[str]) -> None:
    """Saves a results file for nuScenes' detection benchmark, whole or not at all."""
    submission = _native.NuscenesSubmission(path, list(classes))
    for sample in samples:
        poses = _matrix(sample.lidar_to_ego, "lidar_to_ego"), _matrix(sample.ego_to_global, "ego_to_global")
        submission.add(sample.token, *poses, _boxes(sample.boxes))
    submission.finish()
