"""Cameras on loopback, and a program that watches them until it is stopped."""

import base64
import contextlib
import io
import json
import os
import re
import signal
import socketserver
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

DIRECT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


class Camera(socketserver.ThreadingTCPServer):
    """Speaks HTTP and RTSP. Each connection gets the next of `frame_counts` red frames, and the last count repeats.

    Over HTTP a `body` goes in their place, and `ending` is how its end is told: by "size", "chunks" or "closing". If
    the camera `turns_to` another body, it goes on sending that, and later connections get nothing else. Over RTSP
    it may end in "silence", and stay connected.
    """

    daemon_threads = True

    def __init__(
        self, *frame_counts: int, login: str = "", body: bytes = b"", ending: str = "size", turns_to: bytes = b""
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.frame_counts, self.login, self.body = list(frame_counts), login, body
        self.ending, self.turns_to = ending, turns_to
        self.requests: list[str] = []
        self.times: list[float] = []
        self.host = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def next_count(self) -> int:
        self.times.append(time.monotonic())
        return self.frame_counts[min(len(self.times), len(self.frame_counts)) - 1]


class _Connection(socketserver.StreamRequestHandler):
    server: Camera

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while request := b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")).decode():
                self.server.requests.append(request)
                if not (self.answer_rtsp if " RTSP/" in request else self.answer_http)(request):
                    return

    def is_admitted(self, request: str) -> bool:
        return base64.b64encode(self.server.login.encode()).decode() in request

    def answer_http(self, request: str) -> bool:
        if not self.is_admitted(request):
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"\r\n\r\n')
        elif not (count := self.server.next_count()):
            self.wfile.write(b"HTTP/1.0 503 Busy\r\n\r\n")
        elif self.server.turns_to:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + (self.server.body if len(self.server.times) == 1 else b""))
            for _ in range(count):
                self.wfile.write(self.server.turns_to)
                time.sleep(0.05)
        elif (body := self.server.body) and self.server.ending == "chunks":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        elif body and self.server.ending == "closing":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        elif body:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        else:
            jpeg = io.BytesIO()
            Image.new("RGB", (48, 32), "red").save(jpeg, "JPEG")
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
            for _ in range(count):
                self.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell())
                self.wfile.write(jpeg.getvalue() + b"\r\n")
                time.sleep(0.005)
        return False

    def answer_rtsp(self, request: str) -> bool:
        method, fields = request.split()[0], dict(re.findall(r"(?m)^([\w-]+): (.*)\r$", request))
        status, more, body = "200 OK", "Session: 1\r\n", ""
        if not self.is_admitted(request):
            status, more = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
        elif method == "DESCRIBE":
            body = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"
        elif method == "SETUP" and "TCP" not in fields["Transport"]:
            status = "461 Unsupported Transport"
        elif method == "SETUP":
            more += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        head = f"RTSP/1.0 {status}\r\nCSeq: {fields['CSeq']}\r\n{more}Content-Length: {len(body)}\r\n\r\n"
        self.wfile.write((head + body).encode())
        if method != "PLAY":
            return True
        # The body is one key frame of H.264, whose units each fit a packet.
        units = [unit.rstrip(b"\0") for unit in self.server.body.split(b"\0\0\1")[1:]]
        for frame in range(self.server.next_count()):
            for place, unit in enumerate(units):
                kind = 96 | (128 if place == len(units) - 1 else 0)
                packet = struct.pack(">BBHII", 128, kind, (frame * len(units) + place) % 65536, 3600 * frame, 1) + unit
                self.wfile.write(b"$\0" + struct.pack(">H", len(packet)) + packet)
            time.sleep(0.005)
        if self.server.ending == "silence":
            self.rfile.read()
        return False


class Watcher(subprocess.Popen[str]):
    """The program, with JSON on its standard output and its messages in a file."""

    def __init__(self, *command: object) -> None:
        def as_from_a_terminal() -> None:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)

        with open("messages", "w") as messages:
            super().__init__(
                [*map(str, command), "--json"],
                stdout=subprocess.PIPE,
                stderr=messages,
                text=True,
                env=DIRECT | {"TENON_CACHE_DIR": "cache"},
                preexec_fn=as_from_a_terminal,
            )
        self.lines: list[dict[str, Any]] = []

    def __exit__(self, *_: object) -> None:
        self.kill()
        super().__exit__(None, None, None)

    @property
    def messages(self) -> str:
        return Path("messages").read_text()

    def read_until(self, enough: Callable[[], object]) -> None:
        assert self.stdout
        while not enough():
            line = self.stdout.readline()
            assert line, self.messages
            self.lines.append(json.loads(line))

    def children(self) -> Iterator[int]:
        for listing in Path(f"/proc/{self.pid}/task").glob("*/children"):
            yield from map(int, listing.read_text().split())
