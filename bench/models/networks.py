"""The models as PyTorch modules, with trained weights or seeded random ones."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bench.models.catalog import MODELS
from bench.models.sized_networks import SIZED
from bench.programs import BenchError

UNET_WIDTHS = (16, 32, 64, 128, 256)
UNET_CLASSES = 5


class Architecture(NamedTuple):
    """A class in transformers, how its default configuration differs from the checkpoint's, and how it is called."""

    class_name: str
    settings: dict[str, Any]
    arguments: tuple[str, ...]
    outputs: tuple[str, ...]


TEXT_CALL = (("input_ids", "attention_mask"), ("last_hidden_state",))
WHISPER_TINY = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}
TRANSFORMERS = {
    "detr": Architecture(
        "DetrForObjectDetection",
        {"num_labels": 91, "use_pretrained_backbone": False},
        ("pixel_values", "pixel_mask"),
        ("logits", "pred_boxes"),
    ),
    "vit_b16": Architecture("ViTForImageClassification", {"num_labels": 1000}, ("pixel_values",), ("logits",)),
    "whisper_tiny": Architecture("WhisperModel", WHISPER_TINY, ("input_features",), ("last_hidden_state",)),
    "distilbert": Architecture("DistilBertModel", {}, *TEXT_CALL),
    "dinov2": Architecture(
        "Dinov2Model",
        {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518},
        ("pixel_values",),
        ("last_hidden_state",),
    ),
    "minilm": Architecture(
        "BertModel", {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}, *TEXT_CALL
    ),
}
TIMM: dict[str, tuple[str, dict[str, float]]] = {
    "swin_t": ("swin_tiny_patch4_window7_224", {}),
    # Its blocks are scaled by 1e-6 before training, which would hide any fault in them.
    "convnext_t": ("convnext_tiny", {"ls_init_value": 0.5}),
    "efficientnet_b0": ("efficientnet_b0", {}),
}


class PlainCall(nn.Module):
    """Takes and returns plain tensors, as the exporter needs."""

    def __init__(self, model: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self.model, self.architecture = model, architecture

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.architecture.arguments, inputs, strict=True)), return_dict=True)
        return tuple(result[name] for name in self.architecture.outputs)


def double_conv(inputs: int, outputs: int) -> nn.Module:
    stages = [
        (nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for width in (inputs, outputs)
    ]
    return nn.Sequential(*stages[0], *stages[1])


def upsampler(level: int) -> nn.Module:
    inputs, outputs = UNET_WIDTHS[level + 1], UNET_WIDTHS[level]
    if level % 2:
        return nn.ConvTranspose2d(inputs, outputs, 2, stride=2)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.Upsample(None, 2, "bilinear", align_corners=level == 0))


class UNet(nn.Module):
    """It goes up by transposed convolution and bilinear upsampling in turn, and pads what an odd size lost."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(double_conv, (3, *UNET_WIDTHS), UNET_WIDTHS))
        self.up = nn.ModuleList(upsampler(level) for level in range(len(UNET_WIDTHS) - 1))
        self.merge = nn.ModuleList(double_conv(2 * width, width) for width in UNET_WIDTHS[:-1])
        self.head = nn.Conv2d(UNET_WIDTHS[0], UNET_CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            x = self.up[level](x)
            rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
            x = nn.functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            x = self.merge[level](torch.cat([skip, x], 1))
        return self.head(x)


def from_transformers(name: str, checkpoint: Path | None) -> nn.Module:
    import transformers  # Slow to import, and only some models need it.

    architecture = TRANSFORMERS[name]
    model_class = getattr(transformers, architecture.class_name)
    if checkpoint is None:
        model = model_class(model_class.config_class(**architecture.settings))
    else:
        model, report = model_class.from_pretrained(checkpoint, output_loading_info=True)
        part = MODELS[name].part.removeprefix(model.base_model_prefix + ".")
        if missing := sorted(key for key in report["missing_keys"] if key.startswith(part)):
            raise BenchError(f"{checkpoint} lacks {len(missing)} tensors, such as {missing[0]}")
    return PlainCall(model.float().encoder if name == "whisper_tiny" else model.float(), architecture)


def rescale(layer: nn.Module, _inputs: object, y: Tensor) -> Tensor:
    spread = y.std()
    for parameter in layer.parameters():
        parameter /= spread
    return y / spread


def calibrate(norm: nn.Module, inputs: tuple[Tensor]) -> None:
    """Removes what all inputs have in common, which would otherwise drown their differences a few layers on."""
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    norm.running_mean.copy_(mean)
    norm.running_var.fill_(variance.mean())
    norm.bias += 1.0  # Mostly open activations keep a random network from amplifying rounding.


def enliven(model: nn.Module, example: list[Tensor]) -> None:
    """Makes random weights a fair test: every bias and gain counts, and every layer's output has unit variance."""
    for key, values in model.state_dict().items():
        if values.dim() == 1 and key.endswith(("weight", "bias")):
            values.normal_(1.0 if key.endswith("weight") else 0.0, 0.1)
    layers = [
        layer for layer in model.modules() if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    ]
    for layer in layers:
        layer.weight.normal_(0.0, layer.weight[0].numel() ** -0.5)
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    hooks += [norm.register_forward_pre_hook(calibrate) for norm in model.modules() if hasattr(norm, "running_mean")]
    model(*example)
    for hook in hooks:
        hook.remove()


def output_names(name: str) -> list[str]:
    if name in SIZED:
        return list(SIZED[name].outputs)
    return list(TRANSFORMERS[name].outputs) if name in TRANSFORMERS else ["logits"]


def make(name: str, checkpoint: Path | None, example: list[Tensor]) -> nn.Module:
    """The module in eval mode. With no checkpoint, every call gives the same weights."""
    torch.manual_seed(0)
    if name in TIMM:
        import timm

        model = timm.create_model(TIMM[name][0], **TIMM[name][1])
    elif name in SIZED:
        model = SIZED[name]()
    else:
        model = from_transformers(name, checkpoint) if name in TRANSFORMERS else UNet()
    model.eval()
    if checkpoint is None:
        with torch.no_grad():
            enliven(model, example)
    return model
