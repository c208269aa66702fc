"""The PyTorch programs that bench.tracing traces: tracing_workload.py RESULT.json (reference | resnet | launches N)"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Cases = dict[str, Callable[[], Any]]

RUNS = 60


def resnet_cases() -> Cases:
    """At batch 64 the GPU sets the pace; at batch 1 the launches do, which is the worst case for a tracer."""
    import torchvision

    model = torchvision.models.resnet50().eval().to("cuda", torch.float16, memory_format=torch.channels_last)
    large, small = (torch.randn(batch, 224, 224, 3).to("cuda", torch.float16).permute(0, 3, 1, 2) for batch in (64, 1))
    model(large)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(large)
    cases: Cases = {
        "batch 64": lambda: model(large),
        "batch 64 as a graph": graph.replay,
        "batch 1": lambda: model(small),
    }
    time_cases(cases, runs=10)
    return cases


def time_cases(cases: Cases, runs: int = RUNS) -> dict[str, float]:
    def milliseconds(run: Callable[[], Any]) -> float:
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    return {name: statistics.median(milliseconds(run) for _ in range(runs)) for name, run in cases.items()}


def reference(scratch: Path) -> dict[str, Any]:
    cases = resnet_cases()
    run_ms = time_cases(cases)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        profiled_ms = time_cases(cases)
    profiler.export_chrome_trace(str(scratch))
    events = json.loads(scratch.read_text())["traceEvents"]
    return {
        "run_ms": run_ms,
        "profiled_ms": profiled_ms,
        "kernels": [(one["name"], one["dur"]) for one in events if one.get("cat") == "kernel"],
    }


def resnet() -> dict[str, Any]:
    cases = resnet_cases()
    with torch.cuda.profiler.profile():
        return {"run_ms": time_cases(cases)}


def launches(count: int) -> dict[str, Any]:
    value = torch.zeros(1, device="cuda").neg_()

    def peak_bytes_after(calls: int) -> int:
        for _ in range(calls):
            value.neg_()
        torch.cuda.synchronize()
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    with torch.cuda.profiler.profile():
        early = peak_bytes_after(count // 10)
        return {"growth_bytes": peak_bytes_after(count - count // 10) - early}


def main() -> None:
    output, mode = Path(sys.argv[1]), sys.argv[2]
    with torch.no_grad():
        if mode == "launches":
            result = launches(int(sys.argv[3]))
        else:
            result = reference(output.with_name("torch-trace.json")) if mode == "reference" else resnet()
    output.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
