"""Makes a frame folder for each sample of one of nuScenes' splits. Images and points are linked, not copied.

It needs nuscenes-devkit, and no PyTorch.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.geometry_utils import transform_matrix
from nuscenes.utils.splits import create_splits_scenes
from pyquaternion import Quaternion

from bench.bevfusion.frames import write_calibration
from bench.bevfusion.sizes import Settings
from bench.sparse_models import save_tensor

EARLIER_SWEEPS = 9
Record = dict[str, Any]


class Tables:
    def __init__(self, root: Path, version: str) -> None:
        self.root, self.devkit = root.absolute(), NuScenes(version, str(root), verbose=False)

    def pose(self, table: str, data: Record) -> NDArray[np.float64]:
        record = self.devkit.get(table, data[f"{table}_token"])
        return np.asarray(transform_matrix(record["translation"], Quaternion(record["rotation"])))

    def to_lidar(self, data: Record, lidar: Record) -> NDArray[np.float64]:
        """Through the world, since the vehicle moves between the two moments."""
        one, other = (self.pose("ego_pose", each) @ self.pose("calibrated_sensor", each) for each in (data, lidar))
        return np.asarray(np.linalg.inv(other) @ one)

    def sweeps(self, lidar: Record) -> list[Record]:
        """A scene's first sample has none, and gets copies of its own, as the models did in training."""
        earlier, data = list[Record](), lidar
        while data["prev"] and len(earlier) < EARLIER_SWEEPS:
            earlier.append(data := self.devkit.get("sample_data", data["prev"]))
        return [
            {
                "points": str(self.root / data["filename"]),
                "sweep2lidar": self.to_lidar(data, lidar).tolist(),
                "age": (lidar["timestamp"] - data["timestamp"]) / 1e6,
            }
            for data in earlier or [lidar] * EARLIER_SWEEPS
        ]

    def write_frame(self, sample: Record, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        settings, lidar = Settings(), self.devkit.get("sample_data", sample["data"]["LIDAR_TOP"])
        links, poses, lenses = {"points.bin": lidar}, [], np.stack([np.eye(4)] * len(settings.cameras))
        for index, name in enumerate(settings.cameras):
            camera = links[f"{index}-{name}.jpg"] = self.devkit.get("sample_data", sample["data"][f"CAM_{name}"])
            poses.append(self.to_lidar(camera, lidar))
            lenses[index, :3, :3] = self.devkit.get("calibrated_sensor", camera["calibrated_sensor_token"])[
                "camera_intrinsic"
            ]
        for name, data in links.items():
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(self.root / data["filename"])
        write_calibration(folder, settings, np.array(poses), lenses)
        for name, table in (("lidar2ego", "calibrated_sensor"), ("ego2global", "ego_pose")):
            save_tensor(folder / f"{name}.tensor", self.pose(table, lidar)[None].astype(np.float32))
        (folder / "sweeps.json").write_text(json.dumps(self.sweeps(lidar)))
        (folder / "token.txt").write_text(sample["token"])


def main() -> None:
    splits = create_splits_scenes()
    parser = argparse.ArgumentParser(prog="python -m bench.bevfusion.nuscenes_frames", description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("frames", type=Path, help="where the folders go")
    parser.add_argument("--version", default="v1.0-trainval")
    parser.add_argument("--split", choices=splits, default="val")
    options = parser.parse_args()
    tables = Tables(options.dataset, options.version)
    scenes = {scene["token"] for scene in tables.devkit.scene if scene["name"] in splits[options.split]}
    samples = [sample for sample in tables.devkit.sample if sample["scene_token"] in scenes]
    for index, sample in enumerate(samples):
        tables.write_frame(sample, options.frames / f"{index:05}")
    print(f"wrote {len(samples)} frames")


if __name__ == "__main__":
    main()
