"""Seeded weights, scaled on a frame so that no layer's signal dies, overflows or drowns in a constant."""

import torch
from torch import Tensor, nn

from bench.bevfusion.frames import Frame
from bench.bevfusion.model import Detector
from bench.bevfusion.sizes import Sizes

LAYERS = (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
# Taking out a channel's whole mean makes a random network chaotic, as a trained one is not.
CENTRING = 0.5


def rescale(layer: nn.Module, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
    """Brings the layer's root mean square to its `gain`, or its largest value to its `peak`, and adds its `shift`."""
    layer.input_range = float(inputs[0].abs().max())  # For int8.
    channels = y if isinstance(layer, nn.Linear) else y.movedim(1, -1)
    offset = layer.bias + CENTRING * (channels.flatten(0, -2).mean(0) - layer.bias)
    channels -= offset
    if hasattr(layer, "peak"):
        scale = layer.peak / y.abs().max()
    else:
        scale = getattr(layer, "gain", 1) / y.square().mean().sqrt()
    added = 0.1 * layer.bias + getattr(layer, "shift", 0)
    layer.weight.mul_(scale)
    layer.bias.copy_((layer.bias - offset) * scale + added)
    channels.mul_(scale).add_(added)
    return y


def seeded_detector(sizes: Sizes, frame: Frame, device: str) -> Detector:
    """Its weights are float32 that float16 holds exactly."""
    model, random = Detector(sizes), torch.Generator().manual_seed(0)
    hooks = []
    for layer in model.modules():
        if isinstance(layer, LAYERS):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5, generator=random)
            layer.bias.normal_(generator=random)
            hooks.append(layer.register_forward_hook(rescale))
        elif isinstance(layer, nn.LayerNorm):
            layer.weight.uniform_(0.7, 1.3, generator=random)
            layer.bias.normal_(0, 0.1, generator=random)
    model.to(device)(model.inputs(frame))
    for hook in hooks:
        hook.remove()
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    return model
