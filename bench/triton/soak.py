"""Watches Triton's memory under load on the CPU, with clients that hang up and a model that is reloaded."""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tenon

from bench.triton.server import Server, serving

TABLE = np.arange(4096 * 64, dtype=np.float32).reshape(4096, 64)
"""A megabyte, so that a model which is never freed shows."""
MOST_GROWTH_BYTES = 8 << 20


def write_model(path: Path) -> None:
    net = tenon.NetworkBuilder()
    net.output("y", net.op("Gather", net.constant(TABLE), net.input("ids", "int64", ["batch", 1])))
    net.finish().save(path)


def request_for(ids: list[int]) -> dict[str, Any]:
    return {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [len(ids), 1], "data": ids}]}


def ask(server: Server, chance: random.Random) -> str:
    ids = [chance.randrange(len(TABLE)) for _ in range(chance.randint(1, 4))]
    if chance.random() < 0.05:
        status, answer = server.call("models/soak/infer", request_for([*ids, len(TABLE)]))
        return "refused" if status == 400 and "out of range" in answer["error"] else f"lost: {answer}"
    status, answer = server.call("models/soak/infer", request_for(ids))
    if status != 200:
        return f"lost: {answer}"
    return "answered" if answer["outputs"][0]["data"] == TABLE[ids].ravel().tolist() else "lost: another's answer"


def hang_up(server: Server, chance: random.Random) -> str:
    body = json.dumps(request_for([1]))
    request = f"POST /v2/models/soak/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with socket.create_connection(("127.0.0.1", server.http_port)) as connection:
        connection.sendall(request.encode()[: chance.choice([None, -10])])
    return "hung up"


def soak(server: Server, model: Path, given: argparse.Namespace) -> tuple[Counter[str], list[int]]:
    """What happened how often, and the server's memory in each second."""
    stop = threading.Event()
    memory = []

    def reload(server: Server, chance: random.Random) -> str:
        write_model(model)
        server.load("soak")
        return "reloaded"

    def watch(server: Server, chance: random.Random) -> str:
        memory.append(server.own_bytes())
        return "measured"

    def repeat(seed: int, action: Callable[[Server, random.Random], str], pause: float) -> Counter[str]:
        chance, counts = random.Random(seed), Counter[str]()
        while not stop.wait(pause):
            counts[action(server, chance)] += 1
        return counts

    pause = given.clients / given.rate
    roles = [*[(ask, pause)] * given.clients, (hang_up, pause), (reload, given.reload_seconds), (watch, 1)]
    with ThreadPoolExecutor(len(roles)) as pool:
        jobs = [pool.submit(repeat, seed, *role) for seed, role in enumerate(roles)]
        try:
            time.sleep(given.seconds)
        finally:
            stop.set()
        return sum((job.result() for job in jobs), Counter()), memory


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.triton.soak", description=__doc__)
    parser.epilog = "It fails if a request is lost, or if the last quarter holds 8 MiB more than the second."
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"), help="the program")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--rate", type=float, default=400, help="the most requests a second")
    parser.add_argument("--reload-seconds", type=float, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder / "soak.onnx")
        command = [given.tenon, "triton", folder / "soak.onnx", "-o", folder / "models", "--device", "cpu"]
        report = json.loads(subprocess.check_output([*command, "--instances", "2", "--json"]))
        words = [*report["command"][1:], "--model-control-mode=explicit", "--load-model=soak"]
        with serving(words, folder / "log") as server:
            counts, memory = soak(server, Path(report["file"]), given)
    quarters = [statistics.median(part.tolist()) for part in np.array_split(np.array(memory), 4)]
    print(json.dumps({**counts, "megabytes_by_quarter": [round(size / 1e6, 1) for size in quarters]}))
    if any(event.startswith("lost") for event in counts) or not counts["answered"]:
        sys.exit("requests were lost")
    if quarters[3] - quarters[1] > MOST_GROWTH_BYTES:
        sys.exit("the server's memory grew")


if __name__ == "__main__":
    main()
