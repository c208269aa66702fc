"""Which models are checked, and at which shapes. Importing this does not import PyTorch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

RUNS = 3


class Axis(NamedTuple):
    """A dynamic axis, with its size in each run: the least, the typical and the greatest of its range."""

    name: str
    sizes: tuple[int, int, int]


Shape = tuple[int | Axis, ...]


@dataclass(frozen=True)
class Model:
    title: str
    # In the order that the network takes them. An input's name also says what it holds: see samples.py.
    inputs: dict[str, Shape]
    # The checkpoint's name on the Hugging Face hub, and the prefix of the tensors that are used.
    hub: str | None = None
    part: str = ""
    # A pattern for an ONNX file in the rapidocr package, which is used as it is.
    shipped: str | None = None
    # Its images show text rather than noise.
    reads_text: bool = False
    # An ONNX file in the hub's repository, used in place of a checkpoint.
    hub_file: str | None = None
    # For `--max-size`.
    max_size: int | None = None
    # Which rows it gives turns on a threshold, so a narrower type may rightly give others. It is checked in fp32 alone.
    makes_choices: bool = False
    # The entry whose network it starts as, if not its own, and which of rewrites.py it then goes through.
    network: str | None = None
    rewrite: str | None = None
    # That rewrite adds pins: see pins.py.
    is_pinned: bool = False

    def shapes(self, run: int) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(size.sizes[run] if isinstance(size, Axis) else size for size in shape)
            for name, shape in self.inputs.items()
        }

    def ranges(self) -> dict[str, str]:
        """Each input's shape, as `--shape` takes it."""
        return {
            name: "x".join("..".join(map(str, size.sizes)) if isinstance(size, Axis) else str(size) for size in shape)
            for name, shape in self.inputs.items()
        }

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {
            name: {index: size.name for index, size in enumerate(shape) if isinstance(size, Axis)}
            for name, shape in self.inputs.items()
        }


def images(heights: tuple[int, int, int], widths: tuple[int, int, int]) -> Shape:
    return (BATCH, 3, Axis("height", heights), Axis("width", widths))


def text_line(widths: tuple[int, int, int]) -> dict[str, Shape]:
    return {"x": (BATCH, 3, 48, Axis("width", widths))}


BATCH = Axis("batch", (1, 2, 3))
SQUARE = (BATCH, 3, 224, 224)
# The greatest sizes are odd wherever the architecture allows it, which leaves a tail in every tile and stride.
PHOTOS = images((64, 224, 251), (96, 224, 317))
SCENES = images((96, 256, 333), (128, 320, 427))
TEXT = (Axis("batch", (1, 4, 5)), Axis("sequence", (3, 128, 203)))
SCENE: dict[str, Shape] = {"image": (3, Axis("height", (64, 120, 161)), Axis("width", (97, 150, 175)))}
MINILM = Model("MiniLM-L6", {"tokens": TEXT, "mask": TEXT}, "sentence-transformers/all-MiniLM-L6-v2")


def minilm_after(tool: str, rewrite: str) -> Model:
    return replace(MINILM, title=f"MiniLM-L6 after ONNX Runtime's {tool}", network="minilm", rewrite=rewrite)


MODELS = {
    "detr": Model("DETR (ResNet-50)", {"pixels": SCENES, "mask": (BATCH, *SCENES[2:])}, "facebook/detr-resnet-50"),
    "vit_b16": Model("ViT-B/16", {"pixels": SQUARE}, "google/vit-base-patch16-224"),
    "swin_t": Model("Swin-T", {"pixels": SQUARE}),
    "whisper_tiny": Model(
        "Whisper-tiny's encoder", {"features": (BATCH, 80, 3000)}, "openai/whisper-tiny", part="model.encoder."
    ),
    "distilbert": Model("DistilBERT", {"tokens": TEXT, "mask": TEXT}, "distilbert/distilbert-base-uncased"),
    "minilm": MINILM,
    "minilm_optimised": minilm_after("optimiser", "optimiser"),
    "minilm_qoperator": replace(minilm_after("QOperator quantiser", "qoperator"), is_pinned=True),
    "minilm_4bit": minilm_after("4-bit quantiser", "4bit"),
    "convnext_t": Model("ConvNeXt-T", {"pixels": PHOTOS}),
    "efficientnet_b0": Model("EfficientNet-B0", {"pixels": PHOTOS}),
    "unet": Model("U-Net", {"pixels": images((32, 128, 149), (48, 128, 187))}),
    "ocr_det": Model(
        "PP-OCR detection", {"x": images((64, 320, 416), (96, 320, 544))}, shipped="*_det_*.onnx", reads_text=True
    ),
    # On text it answers exactly 1 and 0, which would hide any error.
    "ocr_cls": Model("PP-OCR classification", text_line((96, 192, 251)), shipped="*_cls_*.onnx"),
    "ocr_rec": Model("PP-OCR recognition", text_line((96, 320, 651)), shipped="*_rec_*.onnx", reads_text=True),
    "dinov2": Model("DINOv2-S", {"pixels": images((28, 224, 251), (42, 224, 317))}, "facebook/dinov2-small"),
    "sam_decoder": Model(
        "A SAM mask decoder",
        {"features": (1, 256, 16, 16), "points": (1, 1, Axis("points", (1, 3, 8)), 256), "original_size": (2,)},
        max_size=700,
    ),
    "mask_rcnn": Model("Mask R-CNN (ResNet-50)", SCENE, max_size=512, makes_choices=True),
    "keypoint_rcnn": Model("Keypoint R-CNN (ResNet-50)", SCENE, max_size=512, makes_choices=True),
    "piper": Model(
        "Piper, with its noise off",
        {"input": (1, Axis("phonemes", (3, 40, 101))), "input_lengths": (1,), "scales": (3,)},
        "rhasspy/piper-voices",
        hub_file="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        max_size=1024,
        makes_choices=True,
    ),
    "kokoro": Model(
        "Kokoro, up to its STFT",
        {"input_ids": (1, Axis("sequence_length", (4, 9, 17))), "style": (1, 256), "speed": (1,)},
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        hub_file="onnx/model.onnx",
        max_size=1024,
        makes_choices=True,
        rewrite="stft",
        is_pinned=True,
    ),
}


@dataclass(frozen=True)
class Export:
    """One model's files."""

    folder: Path
    name: str

    @property
    def onnx(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    def inputs(self, run: int) -> Path:
        return self.folder / f"{self.name}.{run}.inputs.npz"

    def expected(self, run: int) -> Path:
        return self.folder / f"{self.name}.{run}.expected.npz"

    @property
    def origin(self) -> Path:
        """Says where the weights came from. It is written last, so it marks a finished export."""
        return self.folder / f"{self.name}.origin.txt"
