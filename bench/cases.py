"""What is measured. Importing this does not import PyTorch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Model:
    title: str
    size: int = 224  # An image's side, or a text's length in tokens.
    batches: tuple[int, ...] = (1, 8, 32)
    # The ways to run it in PyTorch (see peer.py). The fastest is "best PyTorch".
    peer_modes: tuple[str, ...] = ("compile",)
    kernel_sets: tuple[str, ...] = ("best",)
    # For a model of text, the longest that it takes.
    max_tokens: int | None = None
    precision: str = "fp16"


BOTH_SETS = ("best", "portable")
# The models that the kernels were developed on.
MAIN = {
    "resnet18": Model("ResNet-18", 224, (1, 64), ("compile", "cudnn")),
    "resnet50": Model("ResNet-50", 224, (1, 64), ("compile", "cudnn"), BOTH_SETS),
    "mobilenet_v2": Model("MobileNetV2", 224, (1, 64), kernel_sets=BOTH_SETS),
    "yolov8n": Model("YOLOv8n", 640, (1, 32), kernel_sets=BOTH_SETS),
    "yolov8s": Model("YOLOv8s", 640, (1, 32)),
    "yolo11n": Model("YOLO11n", 640, (1, 32)),
    "yolo26n": Model("YOLO26n", 640, (1, 32)),
    "rt_detr": Model("RT-DETR-R18", 640, (1, 16)),
    "vit_b16": Model("ViT-B/16", 224, (1, 64)),
    "bert_base": Model("BERT-base", 128, (1, 64), max_tokens=512),
}
# These show whether the speed is general, so no constant of the compiler may be fitted to them.
OTHERS = {
    "torchvision.vgg16": Model("VGG-16"),
    "torchvision.googlenet": Model("GoogLeNet"),
    "torchvision.resnext101_32x8d": Model("ResNeXt-101"),
    "torchvision.regnet_y_1_6gf": Model("RegNetY-1.6GF"),
    "torchvision.mobilenet_v3_large": Model("MobileNetV3-L"),
    "torchvision.efficientnet_b1": Model("EfficientNet-B1"),
    "torchvision.convnext_small": Model("ConvNeXt-S"),
    "timm.deit_small_patch16_224": Model("DeiT-S"),
}
# A name that ends so is the model before it at the default precision.
TF32 = "_tf32"
# Speech, text and today's vision models. `size` counts tokens, frames or steps where the input is no image.
TRANSFORMERS = {
    "lstm": Model("BiLSTM", 80, (16,), ("eager",)),  # torch.compile does not take an LSTM.
    "eva02": Model("EVA-02 S", 336, (8,)),
    "prefill": Model("Decoder, a prompt", 2048, (1,)),
    "decode": Model("Decoder, one token", 1024, (1,)),
    "deberta": Model("DeBERTa-v3 S", 256, (8,), max_tokens=512),
    "dinov2": Model("DINOv2 B", 518, (4,)),
    "whisper_encoder": Model("Whisper-base's encoder", 3000, (4,)),
    "minilm": Model("MiniLM", 256, (32,), max_tokens=512),
    "latent_decoder": Model("Latent decoder", 64, (1,)),
    "segformer": Model("SegFormer B0", 512, (4,)),
    "vit_b16": MAIN["vit_b16"],
    "vit_b16" + TF32: Model("ViT-B/16 in tf32", 224, (8,), precision="tf32"),
    "minilm" + TF32: Model("MiniLM in tf32", 256, (32,), max_tokens=512, precision="tf32"),
}
SUITES = {"main": MAIN, "others": OTHERS, "transformers": TRANSFORMERS}
NAMED = MAIN | TRANSFORMERS
LIBRARIES = ("torchvision.", "timm.")
# The batch and the image's side of the one further case that a library's model has.
ODD_CASE = (8, 233)
# A dynamic engine takes batches up to this, or up to its typical batch if that is larger.
DYNAMIC_BATCH = 64


def model_named(name: str) -> Model:
    """One of the suites', or any of a library's. Raises KeyError for others."""
    return OTHERS.get(name, Model(name)) if name.startswith(LIBRARIES) else NAMED[name]


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    odd_size: int | None = None

    def __str__(self) -> str:
        return f"{self.model}-{self.batch}" + (f"-{self.odd_size}" if self.odd_size else "")

    @staticmethod
    def parse(text: str) -> "Case":
        model, *numbers = text.split("-")
        return Case(model, *map(int, numbers))

    @property
    def size(self) -> int:
        return self.odd_size or model_named(self.model).size

    @property
    def architecture(self) -> str:
        return self.model.removesuffix(TF32)

    @property
    def precision(self) -> str:
        return model_named(self.model).precision

    @property
    def is_text(self) -> bool:
        return model_named(self.model).max_tokens is not None

    @property
    def peer_modes(self) -> tuple[str, ...]:
        return model_named(self.model).peer_modes

    def onnx(self, folder: Path) -> Path:
        """The fp32 model, with fixed shapes and the output `y`."""
        return folder / f"{self}.onnx"

    def dynamic_onnx(self, folder: Path) -> Path:
        """The same with any batch, and any length of text. Cases that differ only in their batch share it."""
        return folder / f"{self.model}.{self.size}.dynamic.onnx"

    def shape_range(self) -> str:
        """Each input's range in a dynamic engine whose typical shape is this case's."""
        longest = model_named(self.model).max_tokens
        item = f"1..{self.size}..{longest}" if longest else f"3x{self.size}x{self.size}"
        return f"1..{self.batch}..{max(self.batch, DYNAMIC_BATCH)}x{item}"

    def engine(self, folder: Path, kernel_set: str) -> Path:
        return folder / f"{self}.{kernel_set}.engine"

    def inputs(self, folder: Path) -> Path:
        return folder / f"{self}.inputs.npz"

    def expected(self, folder: Path) -> Path:
        """fp32 PyTorch's output for the inputs. It is written last, so it marks a finished export."""
        return folder / f"{self}.expected.npz"


def cases_of(model: str, batches: list[int] | None) -> list[Case]:
    """At the given batches, or else all that the model has."""
    cases = [Case(model, batch) for batch in batches or model_named(model).batches]
    return [*cases, Case(model, *ODD_CASE)] if model.startswith(LIBRARIES) and not batches else cases
