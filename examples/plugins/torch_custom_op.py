"""Takes a PyTorch custom operator through ONNX to an engine.

python torch_custom_op.py OUT.engine [ARCHITECTURE]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tenon
import torch

WIDTH = 96


@torch.library.custom_op("example::rms_norm", mutates_args=())  # type: ignore[untyped-decorator]
def rms_norm(x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * weight


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.weight = torch.nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.linear(x)
        if torch.onnx.is_in_onnx_export():
            # One ONNX node, under the name that rms_norm.cu declares.
            inputs, attributes = (h, self.weight), {"epsilon": 1e-5}
            return x + torch.onnx.ops.symbolic("com.example::RmsNorm", inputs, attributes, dtype=h.dtype, shape=h.shape)
        return x + rms_norm(h, self.weight, 1e-5)


def composition() -> tenon.OnnxModel:
    """The same operator for the CPU. Its shapes here are only examples."""
    net = tenon.NetworkBuilder()
    x, weight = net.input("x", "float32", [1, WIDTH]), net.input("weight", "float32", [WIDTH])
    epsilon = net.input("epsilon", "float32", [])
    mean = net.op("ReduceMean", net.op("Mul", x, x), net.constant(np.array([-1], np.int64)))
    net.output("y", net.op("Mul", net.op("Div", x, net.op("Sqrt", net.op("Add", mean, epsilon))), weight))
    return net.finish()


def main(engine_path: str, *architectures: str) -> None:
    plugin = tenon.Plugin.load(Path(__file__).with_name("rms_norm.cu")).with_composition(composition())
    block, x = Block().eval().requires_grad_(False), torch.randn(4, 7, WIDTH)

    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(block, (x,), f"{folder}/block.onnx", input_names=["x"], dynamo=True, verbose=False)
        tenon.build(plugin.add_to(f"{folder}/block.onnx"), engine_path, precision="fp32", architectures=architectures)

    # The engine holds the plugin, so nothing registers it here.
    engine = tenon.load(engine_path)
    plugin.check(rms_norm, x, block.weight, attributes={"epsilon": 1e-5}, device=engine.device)
    torch.testing.assert_close(engine(x), block(x), rtol=1e-4, atol=1e-4)
    print(f"{engine_path} matches PyTorch on {engine.device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
