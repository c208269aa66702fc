"""Times one case in PyTorch on the GPU and prints JSON: python -m bench.peer CASE MODE LOCK_FILE

The model is fp16 or tf32 and channels last, with batch norm folded and cuDNN autotuned, and is replayed as a CUDA
graph. MODE is `compile` (torch.compile with freezing), `eager` or `cudnn` (a ResNet as cuDNN's fused convolutions).
Cases compile side by side; the lock lets one at a time tune and time on the GPU.
"""

import fcntl
import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch.fx.experimental.optimization import fuse

from bench import zoo
from bench.cases import Case

Forward = Callable[..., Tensor]

WARM_UP_RUNS = 3
SAMPLES = 7
REPLAYS_PER_SAMPLE = 20


def fused_resnet(model: nn.Module) -> Forward:
    stages = (model.layer1, model.layer2, model.layer3, model.layer4)
    blocks = [block for stage in stages for block in stage.children()]

    def settings(conv: nn.Conv2d) -> tuple[Any, ...]:
        return conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups

    def conv_relu(conv: nn.Conv2d, x: Tensor) -> Tensor:
        return torch.cudnn_convolution_relu(x, conv.weight, *settings(conv))

    def forward(x: Tensor) -> Tensor:
        x = model.maxpool(conv_relu(model.conv1, x))
        for block in blocks:
            *convs, last = [getattr(block, name) for name in ("conv1", "conv2", "conv3") if hasattr(block, name)]
            shortcut = getattr(block.downsample, "0")(x) if hasattr(block, "downsample") else x
            for conv in convs:
                x = conv_relu(conv, x)
            x = torch.cudnn_convolution_add_relu(x, last.weight, shortcut, 1.0, *settings(last))
        return model.fc(x.mean((2, 3)))

    return forward


def compiled(model: nn.Module, take_gpu: Callable[[], None]) -> Forward:
    """Compiles on its first call, then takes the GPU: Triton and cuDNN tune as each kernel first runs."""
    config.freezing, config.compile_threads = True, 4

    def backend(graph: Any, inputs: Any) -> Any:
        function = compile_fx(graph, inputs)
        take_gpu()
        return function

    forward: Forward = torch.compile(model, backend=backend, fullgraph=True)
    return forward


def median_ms(forward: Forward, inputs: list[Tensor]) -> float:
    for _ in range(WARM_UP_RUNS):
        forward(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward(*inputs)
    samples: list[float] = []
    for _ in range(SAMPLES):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # Keeps the GPU busy while the timed replays are queued.
        start.record()
        for _ in range(REPLAYS_PER_SAMPLE):
            graph.replay()
        stop.record()
        stop.synchronize()
        samples.append(start.elapsed_time(stop) / REPLAYS_PER_SAMPLE)
    return statistics.median(samples)


def on_gpu(x: Tensor, dtype: torch.dtype) -> Tensor:
    if not x.is_floating_point():
        return x.cuda()
    return x.to("cuda", dtype, memory_format=torch.channels_last if x.dim() == 4 else torch.contiguous_format)


def measure(case: Case, mode: str, take_gpu: Callable[[], None]) -> float:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    dtype = torch.float16 if case.precision == "fp16" else torch.float32
    model = zoo.make(case)
    # The folding traces with torch.fx, which cannot follow transformers' models. Freezing folds theirs.
    kinds = {type(layer) for layer in model.modules()}
    if nn.BatchNorm2d in kinds and not any(kind.__module__.startswith("transformers.") for kind in kinds):
        model = fuse(model)
    model = model.to("cuda", dtype).to(memory_format=torch.channels_last)
    inputs = [on_gpu(x, dtype) for x in zoo.inputs(case).values()]
    if mode == "compile":
        return median_ms(compiled(model, take_gpu), inputs)
    take_gpu()
    return median_ms(fused_resnet(model) if mode == "cudnn" else model, inputs)


def main() -> None:
    case, mode, lock_file = sys.argv[1:]
    with open(lock_file, "w") as lock:
        time_ms = measure(Case.parse(case), mode, lambda: fcntl.flock(lock, fcntl.LOCK_EX))
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough while a forked compile worker holds a copy.
    print(json.dumps({"median_ms": time_ms, "version": torch.__version__}))


if __name__ == "__main__":
    main()
