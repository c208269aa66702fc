"""ResNet-50 for pixels from 0 to 255, with seeded weights, and images for it. It needs no PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tools.resnet_onnx import IMAGE_SIZE, resnet_model

CLASSES = 1000


def write_model(path: Path) -> None:
    random = np.random.default_rng(0)
    weights = {}

    def add(conv: str, norm: str, outputs: int, inputs: int, size: int, gain: float = 1) -> None:
        filters = random.standard_normal((outputs, inputs, size, size), np.float32)
        weights[f"{conv}.weight"] = filters * np.float32((2 / (inputs * size * size)) ** 0.5)
        for part, value in {"weight": gain, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{part}"] = np.full(outputs, value, np.float32)

    add("conv1", "bn1", 64, 3, 7, gain=1 / 64)
    weights["bn1.running_mean"] = 127.5 * weights["conv1.weight"].sum((1, 2, 3))
    channels = 64
    for stage, blocks in enumerate((3, 4, 6, 3), 1):
        width = 32 << stage
        add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 4 * width, channels, 1)
        for name in (f"layer{stage}.{block}" for block in range(blocks)):
            add(f"{name}.conv1", f"{name}.bn1", width, channels, 1)
            add(f"{name}.conv2", f"{name}.bn2", width, width, 3)
            add(f"{name}.conv3", f"{name}.bn3", channels := 4 * width, width, 1, gain=0.3)
    weights["fc.weight"] = random.standard_normal((CLASSES, channels), np.float32) / np.float32(channels**0.5)
    weights["fc.bias"] = np.zeros(CLASSES, np.float32)
    onnx.save(resnet_model(weights), path)


def images(count: int) -> Any:
    """Each has its own blocks of colour, so that no two give nearly the same scores."""
    blocks = np.random.default_rng(1).integers(0, 256, (count, 3, 2, 2), np.uint8)
    return blocks.repeat(IMAGE_SIZE // 2, 2).repeat(IMAGE_SIZE // 2, 3)
