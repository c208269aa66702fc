"""What is measured. Importing this does not import PyTorch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Model:
    title: str
    image_size: int
    batches: tuple[int, ...]
    # The ways to run it in PyTorch (see peer.py). The fastest is "best PyTorch".
    peer_modes: tuple[str, ...] = ("compile",)


MODELS = {
    "resnet18": Model("ResNet-18", 224, (1, 64), ("compile", "cudnn")),
    "resnet50": Model("ResNet-50", 224, (1, 64), ("compile", "cudnn")),
    "mobilenet_v2": Model("MobileNetV2", 224, (1, 64)),
    "yolov8n": Model("YOLOv8n", 640, (1, 32)),
    "yolov8s": Model("YOLOv8s", 640, (1, 32)),
    "vit_b16": Model("ViT-B/16", 224, (1, 64)),
}


@dataclass(frozen=True)
class Case:
    model: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}-{self.batch}"

    @property
    def peer_modes(self) -> tuple[str, ...]:
        return MODELS[self.model].peer_modes

    def onnx(self, folder: Path) -> Path:
        """The fp32 model, with input `x` and output `y`."""
        return folder / f"{self}.onnx"

    def inputs(self, folder: Path) -> Path:
        return folder / f"{self}.inputs.npz"

    def expected(self, folder: Path) -> Path:
        """fp32 PyTorch's output for the inputs. It is written last, so it marks a finished export."""
        return folder / f"{self}.expected.npz"
