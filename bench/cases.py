"""What is measured. Importing this does not import PyTorch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Model:
    title: str
    size: int  # An image's side, or a text's length in tokens.
    batches: tuple[int, ...]
    # The ways to run it in PyTorch (see peer.py). The fastest is "best PyTorch".
    peer_modes: tuple[str, ...] = ("compile",)
    # For a model of text, the longest that it takes.
    max_tokens: int | None = None


MODELS = {
    "resnet18": Model("ResNet-18", 224, (1, 64), ("compile", "cudnn")),
    "resnet50": Model("ResNet-50", 224, (1, 64), ("compile", "cudnn")),
    "mobilenet_v2": Model("MobileNetV2", 224, (1, 64)),
    "yolov8n": Model("YOLOv8n", 640, (1, 32)),
    "yolov8s": Model("YOLOv8s", 640, (1, 32)),
    "vit_b16": Model("ViT-B/16", 224, (1, 64)),
    "bert_base": Model("BERT-base", 128, (1, 64), max_tokens=512),
}
# A dynamic engine takes batches up to this, or up to its typical batch if that is larger.
DYNAMIC_BATCH = 64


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
        """The fp32 model, with fixed shapes and the output `y`."""
        return folder / f"{self}.onnx"

    def dynamic_onnx(self, folder: Path) -> Path:
        """The same with any batch, and any length of text. A model's cases share it."""
        return folder / f"{self.model}.dynamic.onnx"

    def shape_range(self) -> str:
        """Each input's range in a dynamic engine whose typical shape is this case's."""
        model = MODELS[self.model]
        item = f"1..{model.size}..{model.max_tokens}" if model.max_tokens else f"3x{model.size}x{model.size}"
        return f"1..{self.batch}..{max(self.batch, DYNAMIC_BATCH)}x{item}"

    def inputs(self, folder: Path) -> Path:
        return folder / f"{self}.inputs.npz"

    def expected(self, folder: Path) -> Path:
        """fp32 PyTorch's output for the inputs. It is written last, so it marks a finished export."""
        return folder / f"{self}.expected.npz"
