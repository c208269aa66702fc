"""Writes a ResNet checkpoint from timm or torchvision as ONNX, without PyTorch.

python -m tools.resnet_onnx model.safetensors model.onnx [--fp16-weights]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

Weights = dict[str, NDArray[Any]]

IMAGE_SIZE = 224
OPSET = 17
IR_VERSION = 8


class Network:
    """Collects nodes and the weights that they use. A node and its output share a name."""

    def __init__(self, weights: Weights, fp16_weights: bool) -> None:
        self.weights = weights
        self.fp16_weights = fp16_weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def weight(self, name: str) -> str:
        values = self.weights[name]
        # Vectors take no room, and a batch norm's variance can be too small for fp16.
        halve = self.fp16_weights and values.ndim > 1
        self.initializers.append(numpy_helper.from_array(values.astype(np.float16) if halve else values, name))
        return self.node("Cast", f"{name}.fp32", name, to=TensorProto.FLOAT) if halve else name

    def filter_size(self, conv: str) -> int:
        return int(self.weights[f"{conv}.weight"].shape[-1])

    def conv_norm(self, x: str, conv: str, norm: str, stride: int) -> str:
        size = self.filter_size(conv)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.node("Conv", conv, x, self.weight(f"{conv}.weight"), **window)
        statistics = [self.weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", norm, x, *statistics)

    def block(self, x: str, name: str, stride: int) -> str:
        """A basic block (3x3, 3x3) or a bottleneck (1x1, 3x3, 1x1). The first 3x3 carries the stride."""
        depth, strided = (3, 2) if f"{name}.conv3.weight" in self.weights else (2, 1)
        y = x
        for index in range(1, depth + 1):
            y = self.conv_norm(y, f"{name}.conv{index}", f"{name}.bn{index}", stride if index == strided else 1)
            if index < depth:
                y = self.node("Relu", f"{name}.relu{index}", y)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", f"{name}.relu", self.node("Add", f"{name}.add", y, x))


def resnet_model(weights: Weights, fp16_weights: bool = False) -> onnx.ModelProto:
    """The network from `image` (batch x 3 x 224 x 224) to `logits`. The weights' names tell its depth."""
    net = Network(weights, fp16_weights)
    x = net.node("Relu", "relu", net.conv_norm("image", "conv1", "bn1", stride=2))
    x = net.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    for stage in range(1, 5):
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in weights:
            x = net.block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
            index += 1
    x = net.node("Flatten", "flatten", net.node("GlobalAveragePool", "avgpool", x))
    net.node("Gemm", "logits", x, net.weight("fc.weight"), net.weight("fc.bias"), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, IMAGE_SIZE, IMAGE_SIZE])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(weights["fc.bias"])])
    graph = helper.make_graph(net.nodes, "resnet", [image], [logits], net.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.resnet_onnx", description="Writes a ResNet as ONNX.")
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file")
    parser.add_argument("output", type=Path)
    parser.add_argument("--fp16-weights", action="store_true", help="halve the file; the arithmetic stays fp32")
    options = parser.parse_args()
    onnx.save(resnet_model(load_file(options.checkpoint), options.fp16_weights), options.output)


if __name__ == "__main__":
    main()
