"""Triton's throughput against its p99, for ResNet-50 on single uint8 images in shared memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import numpy as np
import tenon

from bench.triton import resnet
from bench.triton.server import Server, serving

HERE = Path(__file__).resolve().parent
BATCH = 32
IMAGES = 128
TEXTS = 8
TOKENS = 128
IDLE_CONFIG = f"""backend: "idle"
max_batch_size: {BATCH}
input [{{ name: "image" data_type: TYPE_UINT8 dims: [3, 224, 224] }}]
output [{{ name: "y" data_type: TYPE_FP32 dims: [1000] }}]
instance_group [{{ count: 2 kind: KIND_CPU }}]
dynamic_batching {{ }}
"""


def json_of(*words: object) -> Any:
    return json.loads(subprocess.check_output(list(map(str, words))))


def prepare(program: Path, text_model: Path | None, instances: int, folder: Path) -> list[str]:
    """Builds the engines, the clients and the control. Gives the server's arguments."""
    compiler = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2", f"-I{HERE.parents[1] / 'src'}"]
    idle = folder / "models" / "idle"
    (idle / "1").mkdir(parents=True)
    (idle / "config.pbtxt").write_text(IDLE_CONFIG)
    commands: list[list[object]] = [
        [*compiler, "-pthread", HERE / "load.cpp", "-o", folder / "load"],
        [*compiler, "-shared", "-fPIC", HERE / "idle_backend.cpp", "-o", idle / "libtriton_idle.so"],
    ]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(subprocess.check_output, list(map(str, command))) for command in commands]
        resnet.write_model(folder / "resnet50.onnx")
        models = {"resnet50": [folder / "resnet50.onnx", "--input-type=uint8", f"--shape=batch=1..{BATCH}"]}
        if text_model:
            names = tenon.OnnxModel.load(text_model).input_names
            models["text"] = [text_model, *(f"--shape={name}=1..{TEXTS}x{TOKENS}" for name in names)]
        for name, words in models.items():
            flags = ["-o", str(folder / f"{name}.engine"), "--precision=fp16", "--no-check", "--json"]
            jobs.append(pool.submit(json_of, program, "build", *words, *flags))
        for job in jobs:
            job.result()
    for name in models:
        flags = ["-o", str(folder / "models"), f"--instances={instances}", "--json"]
        report = json_of(program, "triton", folder / f"{name}.engine", *flags)
    return list(report["command"][1:])


def text_error(server: Server, engine: Path) -> float:
    """The most by which an answer differs from Tenon's own, for texts that are sent at once."""
    run, random = tenon.load(engine), np.random.default_rng(2)
    tokens, mask = random.integers(1000, 30000, (TEXTS, TOKENS)), np.tri(TEXTS, TOKENS, TOKENS // 2, np.int64)
    inputs = {name: mask if "mask" in name else 0 * mask if "type" in name else tokens for name in run.input_names}

    def error(row: int, expected: Any) -> float:
        sent = [
            {"name": name, "datatype": "INT64", "shape": [1, len(rows[row])], "data": rows[row].tolist()}
            for name, rows in inputs.items()
        ]
        answer = server.require("models/text/infer", {"inputs": sent})["outputs"][0]["data"]
        return float(np.linalg.norm(answer - expected.ravel()) / np.linalg.norm(expected))

    with ThreadPoolExecutor(TEXTS) as pool:
        return max(pool.map(error, range(TEXTS), run(inputs)))


def write_requests(images: Any, engine: Path, folder: Path) -> float:
    """Gives half the least distance between two images' scores: an answer that close to its own is no other's."""
    run = tenon.load(engine)
    scores = np.concatenate([run(part) for part in np.split(images, IMAGES // BATCH)])
    scores.tofile(folder / "expected")
    with (folder / "bodies").open("w") as file:
        for index, image in enumerate(images):
            place = {"region": "images", "offset": index * image.nbytes, "byte_size": image.nbytes}
            parameters = {f"shared_memory_{key}": value for key, value in place.items()}
            sent = {"name": "image", "datatype": "UINT8", "shape": [1, *image.shape], "parameters": parameters}
            print(json.dumps({"inputs": [sent], "parameters": {"binary_data_output": True}}), file=file)
    distances = np.linalg.norm(scores[:, None] - scores, axis=2)
    return float(distances[~np.eye(IMAGES, dtype=bool)].min() / 2)


def put_under_load(server: Server, folder: Path, distance: float, given: argparse.Namespace) -> list[dict[str, Any]]:
    def counts() -> Any:
        (counted,) = server.require("models/resnet50/stats")["model_stats"]
        return np.array([counted["inference_count"], counted["execution_count"]])

    rows = []
    for model, checks in (("resnet50", [folder / "expected", distance]), ("idle", [])):
        for clients in given.clients:
            before = counts()
            measured = json_of(
                folder / "load", server.http_port, model, clients, given.seconds, folder / "bodies", *checks
            )
            images, batches = counts() - before
            rows.append(
                {"model": model, "clients": clients, **measured, "mean_batch": round(images / max(batches, 1), 1)}
            )
            print(json.dumps(rows[-1]), flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.triton", description=__doc__)
    parser.epilog = (
        "The model 'idle' has a backend that does nothing, and so shows the limit of the server and the clients. It "
        "fails if an answer is wrong, or if 64 clients get under half of both that and the engine's rate."
    )
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"), help="the program")
    parser.add_argument("--text-model", type=Path, help="also check the answers of a model such as MiniLM")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 32, 64, 128])
    parser.add_argument("--instances", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2, help="for each number of clients")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = prepare(given.tenon, given.text_model, given.instances, folder)
        timed = json_of(given.tenon, "bench", folder / "resnet50.engine", "--json")
        engine_rate = round(1000 * BATCH / timed["median_ms"])
        print(json.dumps({"gpu": timed["device"], "engine_per_second": engine_rate}), flush=True)
        images = resnet.images(IMAGES)
        distance = write_requests(images, folder / "resnet50.engine", folder)
        memory = SharedMemory(create=True, size=images.nbytes)
        try:
            Path("/dev/shm", memory.name).write_bytes(images.tobytes())
            with serving(words, folder / "log") as server:
                region = {"key": f"/{memory.name}", "offset": 0, "byte_size": images.nbytes}
                server.require("systemsharedmemory/region/images/register", region)
                error = text_error(server, folder / "text.engine") if given.text_model else 0
                if given.text_model:
                    print(json.dumps({"model": given.text_model.name, "error": error}), flush=True)
                rows = put_under_load(server, folder, distance, given)
        finally:
            memory.close()
            memory.unlink()
    if not error < 0.01 or any(row["failed"] or row["wrong"] for row in rows):
        sys.exit("a request failed, or its answer was not Tenon's own")
    rates = {row["model"]: row["per_second"] for row in rows if row["clients"] == 64}
    if rates and rates["resnet50"] < min(engine_rate, rates["idle"]) / 2:
        sys.exit(f"64 clients get {rates['resnet50']} images a second")


if __name__ == "__main__":
    main()
