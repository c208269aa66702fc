"""Times the detector in PyTorch on the GPU.

It is fp16 and channels last, with cuDNN's fused and autotuned convolutions, flash attention, and all that is constant
worked out before. Voxelisation and the lidar backbone have sizes that depend on the points, so they run eagerly; the
other stages are replayed as CUDA graphs, with the cameras' beside the lidar's. The inputs are on the GPU already.
"""

import copy
import statistics
import time
from collections.abc import Callable

import torch

from bench.bevfusion.frames import Frame
from bench.bevfusion.model import Detector, Tensors

LIDAR_STAGES = ("voxelize", "lidar")
CAMERA_STAGES = ("preprocess", "depth", "camera", "pool", "vtransform")
LAST_STAGES = ("fuser", "head", "decode")
WARM_UP_RUNS = 2
SAMPLES = 7
RUNS_PER_SAMPLE = 5


def in_half_precision(oracle: Detector) -> Detector:
    model: Detector = copy.deepcopy(oracle)
    for network in (model.lidar, model.camera, model.vtransform, model.fuser, model.head):
        network.half().to(memory_format=torch.channels_last)
    model.head.known_key_codes = model.head.key_codes().contiguous()
    return model


def median_ms(work: Callable[[], object]) -> float:
    samples = []
    for _ in range(SAMPLES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(RUNS_PER_SAMPLE):
            work()
        torch.cuda.synchronize()
        samples.append(1000 * (time.perf_counter() - start) / RUNS_PER_SAMPLE)
    return statistics.median(samples)


def time_peer(model: Detector, frame: Frame) -> tuple[dict[str, float], Tensors]:
    """Milliseconds for each stage and for "all together", and what the last run computed."""
    torch.backends.cudnn.benchmark = True
    stages, tensors = model.stages(), model.inputs(frame)
    for _ in range(WARM_UP_RUNS):
        tensors = model(tensors)
    graphs = {name: torch.cuda.CUDAGraph() for name in (*CAMERA_STAGES, *LAST_STAGES)}
    for name, graph in graphs.items():
        with torch.cuda.graph(graph):
            tensors |= stages[name](tensors)
    side = torch.cuda.Stream()

    def whole_frame() -> None:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for name in CAMERA_STAGES:
                graphs[name].replay()
        tensors["lidar"].copy_(stages["lidar"](stages["voxelize"](tensors))["lidar"])
        torch.cuda.current_stream().wait_stream(side)
        for name in LAST_STAGES:
            graphs[name].replay()

    def time_stage(name: str) -> float:
        return median_ms(lambda: stages[name](tensors)) if name in LIDAR_STAGES else median_ms(graphs[name].replay)

    together = median_ms(whole_frame)
    return {name: time_stage(name) for name in stages} | {"all together": together}, tensors
