"""YOLOv8, YOLO11 and YOLO26, with their batch norms folded and their boxes decoded.

At 640 pixels each gives N x 84 x 8400: four numbers for a box, and then a score for each class.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

STRIDES = (8, 16, 32)
CLASSES = 80
BINS = 16  # Until YOLO26, each side of a box is predicted as a distribution over this many distances.
KEY_SIZE, VALUE_SIZE = 32, 64

Block = Callable[[int], nn.Module]  # Makes a module that keeps this number of channels.


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups), nn.SiLU())


def downsample(inputs: int, outputs: int) -> nn.Module:
    return conv(inputs, outputs, size=3, stride=2)


def upsample(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2.0)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def plain_pair(channels: int) -> nn.Module:
    return nn.Sequential(conv(channels, channels, 3), conv(channels, channels, 3))


def residual_pair(channels: int) -> nn.Module:
    return Residual(conv(channels, channels, 3), conv(channels, channels, 3))


def narrow_pair(channels: int) -> nn.Module:
    return Residual(conv(channels, channels // 2, 3), conv(channels // 2, channels, 3))


class C3k(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.through = nn.Sequential(conv(channels, half), residual_pair(half), residual_pair(half))
        self.past, self.last = conv(channels, half), conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(torch.cat([self.through(x), self.past(x)], 1))


class PixelAttention(nn.Module):
    """Positions enter through a depthwise convolution of the values."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // VALUE_SIZE
        self.project = nn.Conv2d(channels, self.heads * (2 * KEY_SIZE + VALUE_SIZE), 1)
        self.nearby = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = map(int, x.shape)
        by_head = self.project(x).reshape(-1, self.heads, 2 * KEY_SIZE + VALUE_SIZE, height * width)
        queries, keys, values = by_head.split((KEY_SIZE, KEY_SIZE, VALUE_SIZE), 2)
        weights = (queries.transpose(2, 3) @ keys * KEY_SIZE**-0.5).softmax(3)
        image = (-1, channels, height, width)
        return self.out((values @ weights.transpose(2, 3)).reshape(image) + self.nearby(values.reshape(image)))


def attention_block(channels: int) -> nn.Module:
    feed_forward = Residual(conv(channels, 2 * channels), nn.Conv2d(2 * channels, channels, 1))
    return nn.Sequential(Residual(PixelAttention(channels)), feed_forward)


class C2f(nn.Module):
    """Also the later models' C3k2. Its last layer sees both halves of the first, and the result of every block."""

    def __init__(self, inputs: int, outputs: int, block: Block, depth: int = 1, narrowing: int = 2) -> None:
        super().__init__()
        part = outputs // narrowing
        self.first, self.last = conv(inputs, 2 * part), conv((2 + depth) * part, outputs)
        self.inner = nn.ModuleList(block(part) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.inner:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class C2Psa(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = conv(channels, channels), conv(channels, channels)
        self.inner = attention_block(channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = self.first(x).chunk(2, 1)
        return self.last(torch.cat([kept, self.inner(changed)], 1))


class Sppf(nn.Module):
    def __init__(self, channels: int, first: Callable[[int, int, int], nn.Module] = conv) -> None:
        super().__init__()
        self.first, self.last = first(channels, channels // 2, 1), conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pools = [self.first(x)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        return self.last(torch.cat(pools, 1))


class Neck(nn.Module):
    """Mixes the three levels, from the coarsest down and then back. `blocks` has one for each of the four mixes."""

    def __init__(self, inputs: Sequence[int], outputs: Sequence[int], blocks: Sequence[Block]) -> None:
        super().__init__()
        c3, c4, c5 = outputs
        self.up4, self.up3 = C2f(inputs[2] + inputs[1], c4, blocks[0]), C2f(c4 + inputs[0], c3, blocks[1])
        self.to4, self.down4 = downsample(c3, c3), C2f(c3 + c4, c4, blocks[2])
        self.to5, self.down5 = downsample(c4, c4), C2f(c4 + inputs[2], c5, blocks[3])

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, ...]:
        p4 = self.up4(torch.cat([upsample(p5), p4], 1))
        p3 = self.up3(torch.cat([upsample(p4), p3], 1))
        p4 = self.down4(torch.cat([self.to4(p3), p4], 1))
        return p3, p4, self.down5(torch.cat([self.to5(p4), p5], 1))


def dense_branch(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(conv(inputs, hidden, 3), conv(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1))


def separable_branch(inputs: int, hidden: int, outputs: int) -> nn.Module:
    pairs = (nn.Sequential(conv(count, count, 3, groups=count), conv(count, hidden)) for count in (inputs, hidden))
    return nn.Sequential(*pairs, nn.Conv2d(hidden, outputs, 1))


class Head(nn.Module):
    """A box is its centre and its size, or with a single bin its corners."""

    def __init__(self, inputs: Sequence[int], size: int, branch: Callable[..., nn.Module], bins: int = BINS) -> None:
        super().__init__()
        self.bins = bins
        self.box = nn.ModuleList(dense_branch(count, max(16, 4 * bins), 4 * bins) for count in inputs)
        self.cls = nn.ModuleList(branch(count, max(inputs[0], CLASSES), CLASSES) for count in inputs)
        sides = [torch.arange(size // stride) for stride in STRIDES]
        grids = [torch.stack(torch.meshgrid(side, side, indexing="xy")).flatten(1) + 0.5 for side in sides]
        strides = [torch.full_like(grid[0], stride) for grid, stride in zip(grids, STRIDES, strict=True)]
        self.register_buffer("anchors", torch.cat(grids, 1))
        self.register_buffer("strides", torch.cat(strides))
        self.register_buffer("distances", torch.arange(float(bins)).view(bins, 1))

    def forward(self, *maps: Tensor) -> Tensor:
        levels = [torch.cat([self.box[i](x), self.cls[i](x)], 1).flatten(2) for i, x in enumerate(maps)]
        box, cls = torch.cat(levels, 2).split((4 * self.bins, CLASSES), 1)
        if self.bins == 1:
            near, far = box.chunk(2, 1)
            first, second = self.anchors - near, self.anchors + far
        else:
            near, far = (box.unflatten(1, (4, self.bins)).softmax(2) * self.distances).sum(2).chunk(2, 1)
            first, second = self.anchors + (far - near) / 2, far + near
        return torch.cat([first * self.strides, second * self.strides, cls.sigmoid()], 1)


class Yolo(nn.Module):
    def __init__(self, stages: Sequence[Sequence[nn.Module]], neck: Neck, head: Head) -> None:
        super().__init__()
        self.p3, self.p4, self.p5 = (nn.Sequential(*layers) for layers in stages)
        self.neck, self.head = neck, head

    def forward(self, x: Tensor) -> Tensor:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        return self.head(*self.neck(p3, p4, self.p5(p4)))


def yolo8(width: int, size: int) -> Yolo:
    def stage(outputs: int, depth: int) -> list[nn.Module]:
        return [downsample(outputs // 2, outputs), C2f(outputs, outputs, residual_pair, depth)]

    c3, c4, c5 = levels = 4 * width, 8 * width, 16 * width
    stages = [downsample(3, width), *stage(2 * width, 1), *stage(c3, 2)], stage(c4, 2), [*stage(c5, 1), Sppf(c5)]
    return Yolo(stages, Neck(levels, levels, [plain_pair] * 4), Head(levels, size, dense_branch))


def later_nano(pools: nn.Module, mixes: Sequence[Block], size: int, bins: int) -> Yolo:
    """What YOLO11n and YOLO26n share."""
    p2 = [downsample(3, 16), downsample(16, 32), C2f(32, 64, narrow_pair, narrowing=4)]
    p3 = [downsample(64, 64), C2f(64, 128, narrow_pair, narrowing=4)]
    p4 = [downsample(128, 128), C2f(128, 128, C3k)]
    p5 = [downsample(128, 256), C2f(256, 256, C3k), pools, C2Psa(256)]
    levels = 64, 128, 256
    return Yolo((p2 + p3, p4, p5), Neck((128, 128, 256), levels, mixes), Head(levels, size, separable_branch, bins))


def yolo11n(size: int) -> Yolo:
    return later_nano(Sppf(256), [narrow_pair] * 3 + [C3k], size, BINS)


def yolo26n(size: int) -> Yolo:
    """Its one-to-one head, up to where it picks the 300 best scores: rounding would change which those are."""

    def attending(channels: int) -> nn.Module:
        return nn.Sequential(narrow_pair(channels), attention_block(channels))

    return later_nano(Residual(Sppf(256, nn.Conv2d)), [C3k] * 3 + [attending], size, 1)


# By name, each takes the side of the image.
MODELS: dict[str, Callable[[int], Yolo]] = {
    "yolov8n": lambda size: yolo8(16, size),
    "yolov8s": lambda size: yolo8(32, size),
    "yolo11n": yolo11n,
    "yolo26n": yolo26n,
}


def rescale(layer: nn.Conv2d, _inputs: object, y: Tensor) -> Tensor:
    """Gives a convolution unit output variance, so that the input still shapes the result sixty layers on."""
    layer.weight /= y.std()
    layer.bias /= y.std()
    return y / y.std()


def seeded(name: str, size: int) -> Yolo:
    model = MODELS[name](size)
    hooks = [layer.register_forward_hook(rescale) for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    model(torch.randn(1, 3, size, size))
    for hook in hooks:
        hook.remove()
    return model
