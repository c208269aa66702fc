"""The whole detector, from points and 8-bit images to boxes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from bench.bevfusion.frames import Frame
from bench.bevfusion.lidar import LidarBackbone
from bench.bevfusion.networks import CameraBackbone, Fuser, Head, view_transform
from bench.bevfusion.sensors import Sensors
from bench.bevfusion.sizes import HEAD_OUTPUTS, Sizes

Tensors = dict[str, Any]


class Detector(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.sensors, self.lidar = sizes, Sensors(sizes), LidarBackbone(sizes)
        self.camera, self.vtransform = CameraBackbone(sizes), view_transform(sizes)
        self.fuser, self.head = Fuser(sizes), Head(sizes)
        self.eval().requires_grad_(False)

    def inputs(self, frame: Frame) -> Tensors:
        """On the model's device, with what depends on the calibration alone worked out."""
        arrays = {"points": frame.points.astype("float32"), "images": frame.images, **frame.matrices}
        t = {name: torch.tensor(array, device=self.head.centres.device) for name, array in arrays.items()}
        return t | {"frustum": self.sensors.frustum(t["camera2lidar"], t["camera_intrinsics"], t["img_aug_matrix"])}

    def stages(self) -> dict[str, Callable[[Tensors], Tensors]]:
        """Each adds to the tensors of those before it."""
        sensors, dtype = self.sensors, self.head.centres.dtype

        def named(names: tuple[str, ...], values: Any) -> Tensors:
            return dict(zip(names, values, strict=True))

        return {
            "voxelize": lambda t: named(("voxels", "cells"), sensors.voxelize(t["points"])),
            "lidar": lambda t: {"lidar": self.lidar(t["voxels"].to(dtype), t["cells"])},
            "preprocess": lambda t: {"img": sensors.preprocess(t["images"], dtype == torch.float32).to(dtype)},
            "depth": lambda t: {"depth": sensors.depth(t["points"], t["lidar2image"], t["img_aug_matrix"]).to(dtype)},
            "camera": lambda t: named(("camera_feature", "camera_depth_weights"), self.camera(t["img"], t["depth"])),
            "pool": lambda t: {"feat_in": sensors.pool(t["camera_feature"], t["camera_depth_weights"], t["frustum"])},
            "vtransform": lambda t: {"feat_out": self.vtransform(t["feat_in"])},
            "fuser": lambda t: {"middle": self.fuser(t["feat_out"], t["lidar"])},
            "head": lambda t: named(HEAD_OUTPUTS, self.head(t["middle"])),
            "decode": lambda t: {"boxes": sensors.decode(t)},
        }

    def forward(self, inputs: Tensors) -> Tensors:
        tensors = dict(inputs)
        for stage in self.stages().values():
            tensors |= stage(tensors)
        return tensors

    def results(self, frame: Frame) -> Tensors:
        """Every stage's outputs, under the names that Tenon gives them, and `sites` and `boxes`."""
        inputs = self.inputs(frame)
        t = {name: value for name, value in self(inputs).items() if name not in inputs}
        return t | {"sites": self.lidar.sites(t["cells"]), "coordinates": nn.functional.pad(t["cells"], (1, 0)).int()}
