"""The published configuration, and a tiny one in which no two sides are equal."""

import json
from dataclasses import asdict, dataclass, field

NUSCENES_CAMERAS = ("FRONT", "FRONT_RIGHT", "FRONT_LEFT", "BACK", "BACK_LEFT", "BACK_RIGHT")
NUSCENES_CLASSES = (
    *("car", "truck", "construction_vehicle", "bus", "trailer"),
    *("barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone"),
)
POINT_COLUMNS = 5
CAMERA_STRIDE = 8
HEAD_OUTPUTS = ("score", "rot", "dim", "reg", "height", "vel")


@dataclass(frozen=True)
class Settings:
    """The keys of a settings file."""

    point_minimum: tuple[float, ...] = (-54, -54, -5)
    point_maximum: tuple[float, ...] = (54, 54, 3)
    voxel_size: tuple[float, ...] = (0.075, 0.075, 0.2)
    points_per_voxel: int = 10
    max_points: int = 300_000
    max_voxels: int = 160_000
    cameras: tuple[str, ...] = NUSCENES_CAMERAS
    image_size: tuple[int, int] = (1600, 900)
    image_scale: float = 0.48
    image_crop: tuple[int, int] = (32, 176)
    image_mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    image_std: tuple[float, ...] = (0.229, 0.224, 0.225)
    depth_minimum: float = 1
    depth_maximum: float = 60
    depth_step: float = 0.5
    pool_minimum: tuple[float, ...] = (-54, -54, -10)
    pool_maximum: tuple[float, ...] = (54, 54, 10)
    pool_cell_size: tuple[float, ...] = (0.3, 0.3, 20)
    classes: tuple[str, ...] = NUSCENES_CLASSES
    head_stride: int = 8
    confidence: float = 0.12
    box_minimum: tuple[float, ...] = (-61.2, -61.2, -10)
    box_maximum: tuple[float, ...] = (61.2, 61.2, 10)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @property
    def voxel_cells(self) -> list[int]:
        return cell_counts(self.point_minimum, self.point_maximum, self.voxel_size)

    @property
    def lidar_grid(self) -> list[int]:
        x, y, z = self.voxel_cells
        return [x, y, z + 1]

    @property
    def head_cells(self) -> list[int]:
        return [count // self.head_stride for count in self.voxel_cells[:2]]

    @property
    def pool_cells(self) -> list[int]:
        return cell_counts(self.pool_minimum, self.pool_maximum, self.pool_cell_size)

    @property
    def depth_bins(self) -> int:
        return round((self.depth_maximum - self.depth_minimum) / self.depth_step)


def cell_counts(minimum: tuple[float, ...], maximum: tuple[float, ...], size: tuple[float, ...]) -> list[int]:
    return [round((high - low) / step) for low, high, step in zip(minimum, maximum, size, strict=True)]


@dataclass(frozen=True)
class Sizes:
    settings: Settings = field(default_factory=Settings)
    view: tuple[int, int] = (704, 256)  # The width and height that the camera backbone sees.
    width: int = 64  # The channels of ResNet's stem, of which most other layers have a multiple.
    resnet_blocks: tuple[int, ...] = (3, 4, 6, 3)
    pooled_channels: int = 80
    fuser_layers: int = 6
    attention_heads: int = 8
    proposals: int = 200


FULL = Sizes()
TINY = Sizes(
    Settings(
        point_minimum=(-12, -9.6, -5),
        point_maximum=(12, 9.6, 3),
        voxel_size=(0.15, 0.15, 0.2),
        max_points=20_000,
        max_voxels=10_000,
        cameras=("FRONT", "LEFT", "BACK"),
        image_size=(320, 180),
        image_scale=0.55,
        image_crop=(8, 35),
        depth_maximum=13,
        pool_minimum=(-12, -9.6, -10),
        pool_maximum=(12, 9.6, 10),
        pool_cell_size=(0.6, 0.6, 20),
        classes=("car", "truck", "pedestrian", "traffic_cone"),
        box_minimum=(-13, -10, -10),
        box_maximum=(13, 10, 10),
    ),
    view=(160, 64),
    width=16,
    resnet_blocks=(1, 1, 1, 1),
    pooled_channels=16,
    fuser_layers=2,
    attention_heads=2,
    proposals=24,
)
SIZES = {"full": FULL, "tiny": TINY}
