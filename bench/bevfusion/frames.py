"""Frame folders: reading one, and making one up."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.bevfusion.sizes import Settings
from bench.sparse_models import load_tensor, save_tensor

MATRICES = ("camera2lidar", "camera_intrinsics", "lidar2image", "img_aug_matrix")


@dataclass
class Frame:
    points: NDArray[Any]  # [N, 5]
    images: NDArray[np.uint8]  # [cameras, height, width, 3]
    matrices: dict[str, NDArray[np.float32]]  # Each [cameras, 4, 4]


def read_frame(folder: Path, settings: Settings) -> Frame:
    images = [Image.open(folder / f"{index}-{name}.jpg") for index, name in enumerate(settings.cameras)]
    return Frame(
        load_tensor(folder / "points.tensor"),
        np.stack([np.asarray(image.convert("RGB")) for image in images]),
        {name: load_tensor(folder / f"{name}.tensor")[0] for name in MATRICES},
    )


def write_calibration(
    folder: Path, settings: Settings, camera2lidar: NDArray[np.float64], intrinsics: NDArray[np.float64]
) -> None:
    resize = np.diag([settings.image_scale, settings.image_scale, 1, 1])
    resize[:2, 3] = np.negative(settings.image_crop)
    matrices = camera2lidar, intrinsics, intrinsics @ np.linalg.inv(camera2lidar), [resize] * len(intrinsics)
    for name, matrix in zip(MATRICES, matrices, strict=True):
        save_tensor(folder / f"{name}.tensor", np.array([matrix], np.float32))


def made_up_points(settings: Settings, count: int, random: np.random.Generator) -> NDArray[np.float16]:
    """A floor, and clumps that overfill their voxels. Some points are out of range."""
    reach = 1.1 * np.array([*settings.point_maximum[:2], 1])
    floor = random.uniform(-1, 1, (count // 2, 3)) * reach * [1, 1, 0.1] - [0, 0, 1.8]
    clumps = random.choice(random.uniform(-1, 1, (24, 3)) * reach, count - len(floor))
    places = random.permutation(np.concatenate([floor, clumps + random.normal(0, 0.12, clumps.shape)]))
    return np.column_stack([places, random.integers(0, 256, count), random.uniform(0, 0.45, count)]).astype(np.float16)


def write_made_up_frame(folder: Path, settings: Settings, points: int = 6000) -> None:
    """The cameras stand in a ring, and the first looks along y."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    width, height = settings.image_size
    poses = []
    for index, name in enumerate(settings.cameras):
        blots = Image.fromarray(random.integers(0, 256, (9, 16, 3), np.uint8))
        blots.resize((width, height), Image.Resampling.BICUBIC).save(folder / f"{index}-{name}.jpg")
        angle = 0.03 + 2 * math.pi * index / len(settings.cameras)
        sin, cos = math.sin(angle), math.cos(angle)
        poses.append([[cos, 0, -sin, -0.4 * sin], [sin, 0, cos, 0.4 * cos], [0, -1, 0, -0.3], [0, 0, 0, 1]])
    lens = [[0.6 * width, 0, 0.51 * width, 0], [0, 0.6 * width, 0.53 * height, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    write_calibration(folder, settings, np.array(poses), np.array([lens] * len(poses)))
    save_tensor(folder / "points.tensor", made_up_points(settings, points, random))
