"""What ONNX Runtime and torch.compile add to an engine's own time for a call with GPU tensors, and their results."""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tenon
import torch

from bench import hosted_models
from bench.call_timing import time_calls

LIMIT_US = 40
MOST_ERROR = 0.01
Call = Callable[[], Any]


def measure(call: Call, calls: int) -> dict[str, float]:
    return time_calls(call, [()], torch.cuda.current_stream().synchronize, calls)


def engine_us(engine: tenon.Engine, program: Path, folder: Path, calls: int) -> float:
    engine.save(folder / "timed.engine")
    command = [str(program), "bench", str(folder / "timed.engine"), "--json", "--iterations", str(calls)]
    return round(1000 * float(json.loads(subprocess.check_output(command))["median_ms"]), 1)


def through_onnxruntime(path: Path, inputs: dict[str, Any], like: Any, options: dict[str, Any]) -> Call:
    import onnxruntime

    tenon.onnxruntime.register()
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(tenon.onnxruntime.PROVIDER, {**options, "shapes": f"batch={len(like)}"})]
    session = onnxruntime.InferenceSession(path, settings, providers, enable_fallback=0)
    binding, y = session.io_binding(), torch.empty_like(like)
    for name, tensor in {**inputs, "y": y}.items():
        bind = binding.bind_output if name == "y" else binding.bind_input
        bind(name, "cuda", 0, tensor[:0].cpu().numpy().dtype, tensor.shape, tensor.data_ptr())

    def call() -> Any:
        session.run_with_iobinding(binding)
        return y

    return call


def engines_alive() -> list[tenon.Engine]:
    return [each for each in gc.get_objects() if issubclass(type(each), tenon.Engine)]


def idle_backend(graph: Any, examples: list[Any]) -> Any:
    results = graph(*examples)
    return lambda *values: results


def relative_error(actual: Any, expected: Any) -> float:
    return float((actual - expected).norm() / expected.norm())


def compare(name: str, folder: Path, given: argparse.Namespace) -> list[dict[str, Any]]:
    hosts, program, calls, batch = given.hosts, given.tenon, given.calls, given.batch
    options: dict[str, Any] = {"precision": "fp16", "check": False}
    model = hosted_models.make(name)
    path = hosted_models.export(name, model, folder)
    inputs = {key: tensor.cuda() for key, tensor in hosted_models.inputs(name, batch).items()}
    tensors = tuple(inputs.values())
    alone = tenon.load(path, device="cuda", shapes={"batch": batch}, **options)
    expected = alone(*tensors)
    rows = []

    def report(host: str, call: Call, engines: list[tenon.Engine], **more: Any) -> None:
        row = {
            "gpu": torch.cuda.get_device_name(),
            "model": name,
            "batch": batch,
            "host": host,
            "error": relative_error(call(), expected),
        }
        own_us, times = sum(engine_us(each, program, folder, calls) for each in engines), measure(call, calls)
        rows.append({**row, "engine_us": own_us, **times, "added_us": round(times["queued_us"] - own_us, 1), **more})
        print(json.dumps(rows[-1]), flush=True)

    report("none", lambda: alone(*tensors), [alone])
    if "onnxruntime" in hosts:
        report("onnxruntime", through_onnxruntime(path, inputs, expected, options), [alone])
    if "torch" in hosts:
        model, known = model.cuda(), engines_alive()
        idle = torch.compile(model, backend=idle_backend)
        idle_us = measure(lambda: idle(*tensors), calls)["host_us"]
        torch.compiler.reset()
        compiled = torch.compile(model, backend="tenon", options=options)
        compiled(*tensors)
        engines = [each for each in engines_alive() if each not in known]
        report("torch", lambda: compiled(*tensors), engines, idle_backend_us=idle_us)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.hosts", description=__doc__)
    parser.epilog = (
        "error is the distance from Tenon's own result. host_us is the time until a call returns, queued_us that of "
        "each of many calls in a row, waited_us that of a call and a wait, and idle_backend_us what torch.compile "
        f"takes with a backend that does nothing. It fails if queued_us exceeds engine_us by {LIMIT_US}."
    )
    parser.add_argument("--models", nargs="+", choices=hosted_models.NAMES, default=hosted_models.NAMES)
    parser.add_argument("--hosts", nargs="+", choices=["onnxruntime", "torch"], default=["onnxruntime", "torch"])
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"), help="the program")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--calls", type=int, default=300)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        rows = [row for name in given.models for row in compare(name, Path(folder), given)]
    if not all(row["error"] < MOST_ERROR for row in rows):
        sys.exit("a result is not Tenon's own")
    if (worst := max(row["added_us"] for row in rows)) >= LIMIT_US:
        sys.exit(f"a call adds {worst} us, and must add under {LIMIT_US}")


if __name__ == "__main__":
    main()
