"""The four dense networks, with their batch norms folded. A layer's `gain` and `shift` guide weights.py."""

from typing import Any

import torch
from torch import Tensor, nn

from bench.bevfusion.lidar import SHORTCUT_GAIN
from bench.bevfusion.sizes import Sizes

EPSILON = 1e-5
SMALL_CLASSES = 2  # The last classes need not be peaks of the heatmap.


def aimed(layer: nn.Module, **aims: float) -> nn.Module:
    vars(layer).update(aims)
    return layer


class ConvRelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1) -> None:
        super().__init__()
        self.conv = aimed(nn.Conv2d(inputs, outputs, size, stride, size // 2), gain=gain)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        conv = self.conv
        if x.dtype != torch.float16 or not x.is_cuda or conv.in_channels == 1:
            return (conv(x) if shortcut is None else conv(x) + shortcut).relu()
        x = x.contiguous(memory_format=torch.channels_last)
        rest = conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, conv.weight, *rest)
        return torch.cudnn_convolution_add_relu(x, conv.weight, shortcut, 1.0, *rest)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(ConvRelu(inputs, width, 1), ConvRelu(width, width, 3, stride))
        self.last = ConvRelu(width, 4 * width, 1, gain=SHORTCUT_GAIN)
        self.shortcut = nn.Identity() if inputs == 4 * width else nn.Conv2d(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.shortcut(x))


class CameraBackbone(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        w, self.bins = sizes.width, sizes.settings.depth_bins
        self.stem = nn.Sequential(ConvRelu(3, w, 7, 2), nn.MaxPool2d(3, 2, 1))
        self.stages, inputs = nn.ModuleList(), w
        for level, count in enumerate(sizes.resnet_blocks):
            first, inputs = Bottleneck(inputs, w << level, 2 if level else 1), 4 * w << level
            self.stages.append(nn.Sequential(first, *(Bottleneck(inputs, w << level, 1) for _ in range(count - 1))))
        self.neck = nn.ModuleList(nn.Sequential(ConvRelu(n * w, 4 * w, 1), ConvRelu(4 * w, 4 * w)) for n in (48, 12))
        self.lidar = nn.Sequential(ConvRelu(1, 8, 1), ConvRelu(8, w // 2, 5, 4), ConvRelu(w // 2, w, 5, 2))
        last = nn.Conv2d(4 * w, self.bins + sizes.pooled_channels, 1)
        self.lift = nn.Sequential(ConvRelu(5 * w, 4 * w), ConvRelu(4 * w, 4 * w), last)

    def forward(self, img: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        maps = [self.stem(img.view(-1, *map(int, img.shape[2:])))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        x = maps.pop()
        for merge in self.neck:
            finer = maps.pop()
            x = nn.functional.interpolate(x, [*map(int, finer.shape[2:])], mode="bilinear", align_corners=False)
            x = merge(torch.cat([finer, x], 1))
        x = self.lift(torch.cat([self.lidar(depth.view(-1, *map(int, depth.shape[2:]))), x], 1))
        return x[:, self.bins :].permute(0, 2, 3, 1), x[:, : self.bins].softmax(1)


def view_transform(sizes: Sizes) -> nn.Module:
    return nn.Sequential(*(ConvRelu(sizes.pooled_channels, sizes.pooled_channels, 3, stride) for stride in (1, 2, 1)))


class Fuser(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        w, more = sizes.width, range(sizes.fuser_layers - 1)
        self.mix = ConvRelu(sizes.pooled_channels + 4 * w, 4 * w)
        self.fine = nn.Sequential(ConvRelu(4 * w, 2 * w), *(ConvRelu(2 * w, 2 * w) for _ in more))
        self.coarse = nn.Sequential(ConvRelu(2 * w, 4 * w, 3, 2), *(ConvRelu(4 * w, 4 * w) for _ in more))
        self.across, self.up = ConvRelu(2 * w, 4 * w, 1), nn.ConvTranspose2d(4 * w, 4 * w, 2, 2)

    def forward(self, camera: Tensor, lidar: Tensor) -> Tensor:
        fine = self.fine(self.mix(torch.cat([camera, lidar], 1)))
        return torch.cat([self.across(fine), self.up(self.coarse(fine)).relu()], 1)


class CustomNorm(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, scale.shape, scale, bias, EPSILON)

    @staticmethod
    def symbolic(graph: Any, x: Any, scale: Any, bias: Any) -> Any:
        return graph.op("nv::CustomLayerNormalization", x, scale, bias, axis_i=-1, epsilon_f=EPSILON).setType(x.type())


class Norm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return CustomNorm.apply(x, self.weight, self.bias)


class Attention(nn.Module):
    """On sequences [length, 1, channels]."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads, self.depth = heads, channels // heads
        self.query, self.key, self.value, self.out = (nn.Linear(channels, channels) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        def split(x: Tensor) -> Tensor:
            return x.view(-1, self.heads, self.depth).transpose(0, 1)

        q, k, v = self.query(queries), split(self.key(keys)), split(self.value(keys))
        if q.dtype == torch.float16:
            y = nn.functional.scaled_dot_product_attention(split(q)[None], k[None], v[None])[0]
        else:
            y = torch.bmm(torch.bmm(split(q * self.depth**-0.5), k.transpose(1, 2)).softmax(-1), v)
        return self.out(y.transpose(0, 1).reshape(-1, 1, self.heads * self.depth))


def pointwise(inputs: int, hidden: int, outputs: int, **aims: float) -> nn.Module:
    return nn.Sequential(nn.Conv1d(inputs, hidden, 1), nn.ReLU(), aimed(nn.Conv1d(hidden, outputs, 1), **aims))


class Head(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        w, self.classes, self.proposals = sizes.width, len(sizes.settings.classes), sizes.proposals
        self.shared = nn.Conv2d(8 * w, 2 * w, 3, padding=1)
        logits = aimed(nn.Conv2d(2 * w, self.classes, 3, padding=1), peak=4, shift=-2)
        self.heat = nn.Sequential(ConvRelu(2 * w, 2 * w), logits)
        self.class_code = nn.Conv1d(self.classes, 2 * w, 1)
        self.query_code, self.key_code = pointwise(2, 2 * w, 2 * w), pointwise(2, 2 * w, 2 * w)
        self.among, self.across = (Attention(2 * w, sizes.attention_heads) for _ in range(2))
        self.feed = nn.Sequential(nn.Linear(2 * w, 4 * w), nn.ReLU(), nn.Linear(4 * w, 2 * w))
        self.norms = nn.ModuleList(Norm(2 * w) for _ in range(3))
        self.score, self.dim = pointwise(2 * w, w, self.classes), pointwise(2 * w, w, 3, gain=0.4, shift=0.5)
        self.rot, self.reg, self.height, self.vel = (pointwise(2 * w, w, outputs) for outputs in (2, 2, 1, 2))
        centres = torch.cartesian_prod(*(torch.arange(cells) + 0.5 for cells in sizes.settings.head_cells))
        self.register_buffer("centres", centres[None])
        self.register_buffer("one_hot", torch.eye(self.classes))
        self.known_key_codes: Tensor | None = None

    def key_codes(self) -> Tensor:
        known = self.known_key_codes
        return self.key_code(self.centres.transpose(1, 2)).permute(2, 0, 1) if known is None else known

    def candidates(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the heat of every cell, and the same with all but its peaks cleared."""
        x = self.shared(x)
        heat = self.heat(x).sigmoid()
        highest = torch.zeros_like(heat)
        highest[:, :, 1:-1, 1:-1] = nn.functional.max_pool2d(heat, 3, 1)
        for label in range(self.classes - SMALL_CLASSES, self.classes):
            highest[:, label] = heat[:, label]
        return x.flatten(2), heat.flatten(2), (heat * (heat == highest)).flatten(2)

    def refine(self, features: Tensor, heat: Tensor, proposals: Tensor) -> tuple[Tensor, ...]:
        area = int(heat.shape[2])
        cells = (proposals % area)[:, None]
        labels = self.one_hot.index_select(0, (proposals // area).view(-1))[None].transpose(1, 2)
        x = features.gather(2, cells.expand(-1, int(features.shape[1]), -1)) + self.class_code(labels)
        places = self.centres.gather(1, cells.transpose(1, 2).expand(-1, -1, 2)).transpose(1, 2)
        x, codes = x.permute(2, 0, 1), self.query_code(places).permute(2, 0, 1)
        x = self.norms[0](x + self.among(x + codes, x + codes))
        x = self.norms[1](x + self.across(x + codes, features.permute(2, 0, 1) + self.key_codes()))
        x = self.norms[2](x + self.feed(x)).permute(1, 2, 0)
        score = self.score(x).sigmoid() * heat.gather(2, cells.expand(-1, self.classes, -1)) * labels
        return score, self.rot(x), self.dim(x), self.reg(x) + places, self.height(x), self.vel(x)

    def select(self, peaks: Tensor) -> Tensor:
        return peaks.reshape(1, -1).topk(self.proposals)[1]

    def forward(self, middle: Tensor) -> tuple[Tensor, ...]:
        features, _, peaks = self.candidates(middle)
        return self.refine(features, peaks, self.select(peaks))
