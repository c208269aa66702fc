"""The benchmark models as PyTorch modules, with seeded random weights: nothing is downloaded."""

import torch
from torch import Tensor, nn

from bench import field
from bench.cases import Case

LIBRARY_NAMES = {
    "resnet18": "torchvision.resnet18",
    "resnet50": "torchvision.resnet50",
    "mobilenet_v2": "torchvision.mobilenet_v2",
    "vit_b16": "timm.vit_base_patch16_224",
}
# Without the heads that only training uses.
TORCHVISION_OPTIONS = {name: {"aux_logits": False, "init_weights": False} for name in ("googlenet", "inception_v3")}
BERT_VOCABULARY = 30522
YOLO_WIDTHS = {"yolov8n": 16, "yolov8s": 32}
YOLO_STRIDES = (8, 16, 32)
YOLO_CLASSES = 80
YOLO_BINS = 16  # Each side of a box is predicted as a distribution over this many distances.


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.SiLU())


def downsample(inputs: int, outputs: int) -> nn.Module:
    return conv(inputs, outputs, size=3, stride=2)


def upsample(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2.0)


def head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(conv(inputs, hidden, 3), conv(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1))


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, shortcut: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last, self.shortcut = conv(inputs, outputs), conv((2 + depth) * half, outputs), shortcut
        self.inner = nn.ModuleList(nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.inner:
            parts.append(parts[-1] + block(parts[-1]) if self.shortcut else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


def stage(inputs: int, outputs: int, depth: int) -> list[nn.Module]:
    return [downsample(inputs, outputs), C2f(outputs, outputs, depth, shortcut=True)]


class Yolo8(nn.Module):
    """YOLOv8's architecture, batch norm folded, with box decoding. At 640 pixels the output is N x 84 x 8400."""

    def __init__(self, width: int, image_size: int) -> None:
        super().__init__()
        c3, c4, c5 = 4 * width, 8 * width, 16 * width
        self.p3 = nn.Sequential(downsample(3, width), *stage(width, 2 * width, 1), *stage(2 * width, c3, 2))
        self.p4 = nn.Sequential(*stage(c3, c4, 2))
        self.p5 = nn.Sequential(*stage(c4, c5, 1), conv(c5, c4))
        self.pooled = conv(4 * c4, c5)
        self.up4, self.up3 = C2f(c4 + c5, c4), C2f(c3 + c4, c3)
        self.to4, self.down4 = downsample(c3, c3), C2f(c3 + c4, c4)
        self.to5, self.down5 = downsample(c4, c4), C2f(c4 + c5, c5)
        self.box = nn.ModuleList(head(inputs, 64, 4 * YOLO_BINS) for inputs in (c3, c4, c5))
        self.cls = nn.ModuleList(head(inputs, max(c3, YOLO_CLASSES), YOLO_CLASSES) for inputs in (c3, c4, c5))
        sides = [torch.arange(image_size // stride) for stride in YOLO_STRIDES]
        grids = [torch.stack(torch.meshgrid(side, side, indexing="xy")).flatten(1) + 0.5 for side in sides]
        strides = [torch.full_like(grid[0], stride) for grid, stride in zip(grids, YOLO_STRIDES, strict=True)]
        self.register_buffer("anchors", torch.cat(grids, 1))
        self.register_buffer("strides", torch.cat(strides))
        self.register_buffer("bins", torch.arange(float(YOLO_BINS)).view(YOLO_BINS, 1))

    def forward(self, x: Tensor) -> Tensor:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        pools = [self.p5(p4)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        p5 = self.pooled(torch.cat(pools, 1))
        p4 = self.up4(torch.cat([upsample(p5), p4], 1))
        p3 = self.up3(torch.cat([upsample(p4), p3], 1))
        p4 = self.down4(torch.cat([self.to4(p3), p4], 1))
        p5 = self.down5(torch.cat([self.to5(p4), p5], 1))
        levels = [torch.cat([self.box[i](p), self.cls[i](p)], 1).flatten(2) for i, p in enumerate((p3, p4, p5))]
        box, cls = torch.cat(levels, 2).split((4 * YOLO_BINS, YOLO_CLASSES), 1)
        near, far = (box.unflatten(1, (4, YOLO_BINS)).softmax(2) * self.bins).sum(2).chunk(2, 1)
        centre, size = (self.anchors + (far - near) / 2) * self.strides, (far + near) * self.strides
        return torch.cat([centre, size, cls.sigmoid()], 1)


def rescale(layer: nn.Conv2d, _inputs: object, y: Tensor) -> Tensor:
    """Gives a convolution unit output variance, so that the input still shapes the result sixty layers on."""
    layer.weight /= y.std()
    layer.bias /= y.std()
    return y / y.std()


def yolo(case: Case) -> nn.Module:
    model = Yolo8(YOLO_WIDTHS[case.model], case.size)
    hooks = [layer.register_forward_hook(rescale) for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    model(images(1, case.size))
    for hook in hooks:
        hook.remove()
    return model


class Bert(nn.Module):
    """BERT-base, from tokens to the last hidden state."""

    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.encoder = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens, attention_mask=mask, return_dict=True).last_hidden_state


def library_model(name: str, size: int) -> nn.Module:
    # Each library is slow to import.
    library, _, architecture = LIBRARY_NAMES.get(name, name).partition(".")
    if library == "torchvision":
        import torchvision

        return torchvision.models.get_model(architecture, **TORCHVISION_OPTIONS.get(architecture, {}))
    import timm

    has_fixed_size = timm.get_pretrained_cfg_value(architecture, "fixed_input_size")
    return timm.create_model(architecture, **({"img_size": size} if has_fixed_size else {}))


def with_live_layers(model: nn.Module, size: int) -> nn.Module:
    """Makes every layer of a freshly initialised network count in its output."""
    for name, parameter in model.named_parameters():
        if name.endswith(("layer_scale", "gamma")):
            nn.init.constant_(parameter, 0.5)  # These start so small that their branches could be wrong unseen.
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0  # Running statistics from one batch keep the activations from dying out.
        nn.init.ones_(layer.weight)
        nn.init.ones_(layer.bias)  # Mostly open ReLUs keep a random network from amplifying rounding.
    if norms:
        model.eval()
        for layer in norms:
            layer.train()
        model(images(2, size))
    return model


def images(batch: int, size: int) -> Tensor:
    return torch.randn(batch, 3, size, size)


def inputs(case: Case) -> dict[str, Tensor]:
    """Random inputs by name, in the order that the module takes them. Each text ends in padding, up to half of it."""
    batch, size = case.batch, case.size
    if case.architecture in field.SHAPES:
        return {name: torch.randn(shape) for name, shape in field.SHAPES[case.architecture](batch, size).items()}
    if not case.is_text:
        return {"x": images(batch, size)}
    lengths = torch.randint(size // 2, size, (batch, 1))
    words = field.TEXT_VOCABULARY if case.architecture in field.MODELS else BERT_VOCABULARY
    return {"tokens": torch.randint(words, (batch, size)), "mask": (torch.arange(size) < lengths).long()}


def make(case: Case) -> nn.Module:
    """The module in eval mode. Every call gives the same weights."""
    torch.manual_seed(0)
    with torch.no_grad():
        if case.model in YOLO_WIDTHS:
            return yolo(case).eval()
        if case.architecture in field.MODELS:
            return field.MODELS[case.architecture](case).eval()
        if case.is_text:
            return Bert().eval()
        return with_live_layers(library_model(case.architecture, case.size), case.size).eval()
