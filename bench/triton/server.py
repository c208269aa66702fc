"""Starts a real Triton server on loopback, and calls it over HTTP with no client library."""

import http.client
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PACKAGES = Path(__file__).resolve().parents[2] / ".venv" / "triton"
"""Where `tools/setup.sh triton` puts the server and its client."""
PROGRAM = Path(os.environ.get("TENON_TRITON_SERVER") or PACKAGES / "pytriton" / "tritonserver" / "bin" / "tritonserver")
START_SECONDS = 240


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    http_port: int
    grpc_port: int
    log: Path

    def call(self, path: str, body: object = None) -> tuple[int, Any]:
        """The status and the JSON of a GET, or with a `body` of a POST."""
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=START_SECONDS)
        try:
            connection.request(
                "GET" if body is None else "POST", f"/v2/{path}", None if body is None else json.dumps(body)
            )
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        finally:
            connection.close()

    def require(self, path: str, body: object = None) -> Any:
        status, answer = self.call(path, body)
        if status != 200:
            raise RuntimeError(f"{path} gave {status}: {answer}")
        return answer

    def load(self, name: str) -> None:
        self.require(f"repository/models/{name}/load", {})

    def own_bytes(self) -> int:
        """Its memory without the pages of files, which the system takes back as it likes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", status)))


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _is_up(server: Server) -> bool:
    try:
        return server.call("health/live")[0] == 200
    except ConnectionError:
        return False


@contextmanager
def serving(words: Sequence[object], log: Path, variables: Mapping[str, object] | None = None) -> Iterator[Server]:
    """`words` follow the program's name, as `tenon triton` prints them. It raises if the server does not end well."""
    http_port, grpc_port = _free_ports(2)
    command = [PROGRAM, *words, f"--http-port={http_port}", f"--grpc-port={grpc_port}", "--allow-metrics=false"]
    environment = {name: str(value) for name, value in {**os.environ, **(variables or {})}.items()}
    with log.open("wb") as file:
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=file, stderr=file)
    server = Server(process, http_port, grpc_port, log)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_up(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.1)
        yield server
        process.terminate()
        if process.wait(60) != 0:
            raise RuntimeError(
                f"the server ended with {process.returncode}:\n{log.read_text(errors='replace')[-4000:]}"
            )
    finally:
        process.kill()
        process.wait()
