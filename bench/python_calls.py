"""What a Python call with a GPU array adds to an engine's own time, which `tenon bench` measures."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tenon
import torch

from bench.call_timing import time_calls

LIMIT_US = 15


def convolutions(layers: int) -> tenon.OnnxModel:
    random = np.random.default_rng(0)
    net = tenon.NetworkBuilder({f"{i}.weight": random.normal(0, 0.04, (64, 64, 3, 3)) for i in range(layers)})
    x = net.input("x", "float32", [1, 64, 28, 28])
    for layer in range(layers):
        x = net.op("Relu", net.conv(x, str(layer), padding=1))
    net.output("y", x)
    return net.finish()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.python_calls", description=__doc__)
    parser.epilog = (
        "host_us is the time until a call returns, queued_us that of each of many calls in a row, and waited_us "
        f"that of a call and a wait. It fails if queued_us exceeds engine_us by {LIMIT_US}."
    )
    parser.add_argument("models", nargs="*", type=Path, help="models or engines; by default 1 and 20 convolutions")
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"), help="the program")
    parser.add_argument("--calls", type=int, default=1000)
    options = parser.parse_args()
    sources: dict[str, Any] = {str(path): path for path in options.models}
    worst = 0.0
    for name, source in (sources or {f"{n} convolutions": convolutions(n) for n in (1, 20)}).items():
        engine = tenon.load(source, device="cuda", precision=None if name.endswith(".engine") else "fp16")
        with tempfile.TemporaryDirectory() as folder:
            engine.save(f"{folder}/model.engine")
            command = [options.tenon, "bench", f"{folder}/model.engine", "--json", "--iterations", str(options.calls)]
            engine_us = 1000 * json.loads(subprocess.check_output(command))["median_ms"]
        arrays = [np.ones(port.typical_shape, port.dtype) for port in engine.inputs]
        uploads: dict[str, Callable[[Any], Any]] = {"torch": lambda array: torch.from_numpy(array).cuda()}
        if find_spec("cupy"):
            uploads["cupy"] = __import__("cupy").asarray
        for library, upload in uploads.items():
            inputs = [[upload(array) for array in arrays] for _ in range(2)]
            times = time_calls(engine, inputs, torch.cuda.default_stream().synchronize, options.calls)
            added_us = round(times["queued_us"] - engine_us, 2)
            worst = max(worst, added_us)
            row = {"gpu": torch.cuda.get_device_name(), "model": name, "arrays": library}
            print(json.dumps({**row, "engine_us": round(engine_us, 2), **times, "added_us": added_us}), flush=True)
    if worst >= LIMIT_US:
        sys.exit(f"a call adds {worst} us, and must add under {LIMIT_US}")


if __name__ == "__main__":
    main()
