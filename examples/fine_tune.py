"""The way back to full accuracy: fine-tuning a 2:4 network with its zeros held and INT8 rounding in the loop.

    python examples/fine_tune.py FOLDER [--tenon build/tenon]

It trains a small classifier on made-up images, prunes it with Tenon, fine-tunes it, exports Q/DQ ONNX and builds an
INT8 engine. Each accuracy that it prints is Tenon's, from the exported file.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

CLASSES = 16
SIDE = 12
BATCH = 64


def draw(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy stripes, whose direction is the class."""
    labels = torch.randint(CLASSES, (count,))
    angles = (labels * torch.pi / CLASSES)[:, None, None, None]
    steps = torch.arange(SIDE)
    along = steps[:, None] * angles.cos() + steps * angles.sin()
    stripes = (along * (0.8 + 0.6 * torch.rand_like(angles)) + 2 * torch.pi * torch.rand_like(angles)).sin()
    return stripes + 0.5 * torch.randn_like(stripes), labels


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 5, padding=2)
        self.conv2 = nn.Conv2d(8, 8, 3, stride=2, padding=1)
        self.fc = nn.Linear(8, CLASSES)
        self.quantized = False
        # The largest input that each layer has met in float.
        self.ranges: dict[nn.Module, float] = {}

    def operands(self, layer: nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Fake quantisation rounds on the way forward, passes gradients through, and exports as Q/DQ nodes."""
        if not self.quantized:
            if not torch.jit.is_tracing():
                self.ranges[layer] = max(self.ranges.get(layer, 0), x.detach().abs().max().item())
            return x, layer.weight, layer.bias
        if self.training:
            layer.scales = layer.weight.detach().flatten(1).abs().amax(1).clamp(min=1e-8) / 127
            layer.zeros = torch.zeros_like(layer.scales, dtype=torch.int32)
        x = torch.fake_quantize_per_tensor_affine(x, self.ranges[layer] / 127, 0, -128, 127)
        weight = torch.fake_quantize_per_channel_affine(layer.weight, layer.scales, layer.zeros, 0, -128, 127)
        return x, weight, layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.conv1(x).relu()
        x = functional.conv2d(*self.operands(self.conv2, x), stride=2, padding=1).relu()
        return functional.linear(*self.operands(self.fc, x.mean((2, 3))))


def train(model: Classifier, steps: int, rate: float, after_step: Callable[[], None] = lambda: None) -> None:
    optimizer = torch.optim.Adam(model.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(steps):
        images, labels = draw(BATCH)
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        schedule.step()
        after_step()


def export(model: Classifier, path: Path) -> None:
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}
    torch.onnx.export(model.eval(), draw(1)[:1], path, opset_version=17, dynamo=False, **names)


def take_pruned_weights(model: Classifier, path: Path) -> Callable[[], None]:
    """Loads the weights, which keep their names, and gives a function that puts their zeros back."""
    stored = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in onnx.load(path).graph.initializer}
    model.load_state_dict({name: stored[name] for name in model.state_dict()})
    masks = [(layer.weight, layer.weight != 0) for layer in (model.conv2, model.fc)]

    def restore_zeros() -> None:
        for weight, mask in masks:
            weight.data *= mask

    return restore_zeros


def main() -> None:
    parser = argparse.ArgumentParser(description="Prunes, fine-tunes and builds a small network.")
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("--tenon", default="tenon", help="the program")
    parser.add_argument("--arch", help="build for this GPU, such as sm_80, rather than the one at hand")
    options = parser.parse_args()
    folder: Path = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    images, labels = draw(2000)
    np.savez(folder / "test.npz", x=images.numpy())
    np.savez(folder / "samples.npz", x=draw(256)[0].numpy())

    def tenon(*arguments: str | Path) -> None:
        subprocess.run([options.tenon, *arguments], check=True, stdout=subprocess.DEVNULL)

    def accuracy(name: str) -> float:
        tenon("run", folder / f"{name}.onnx", "--inputs", folder / "test.npz", "--outputs", folder / "results.npz")
        return float(np.mean(np.load(folder / "results.npz")["y"].argmax(1) == labels.numpy()))

    model = Classifier()
    train(model, 600, 0.02)
    export(model, folder / "float.onnx")

    samples = ("--calibration", folder / "samples.npz")
    tenon("prune", folder / "float.onnx", "--pattern", "2:4", *samples, "-o", folder / "pruned.onnx")
    restore_zeros = take_pruned_weights(model, folder / "pruned.onnx")
    model.ranges.clear()
    model(draw(512)[0])
    model.quantized = True
    train(model, 800, 0.01, restore_zeros)
    export(model, folder / "tuned.onnx")

    target = ("--device", "cpu", "--arch", options.arch) if options.arch else ()
    shape = ("--shape", f"x=1..{BATCH}x1x{SIDE}x{SIDE}")
    tenon("build", folder / "tuned.onnx", "--precision", "int8", *shape, *target, "-o", folder / "tuned.engine")
    print(json.dumps({name: accuracy(name) for name in ("float", "pruned", "tuned")}))


if __name__ == "__main__":
    main()
