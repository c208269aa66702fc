"""Measures `tenon detect` with a trained YOLOv8n on a folder of JPEG files.

map        mAP in fp16, or on the CPU with --device cpu
reference  mAP of ONNX Runtime on the CPU, with OpenCV's letterbox, torchvision's NMS and pycocotools
latency    from a 1080p frame in pinned memory to boxes on the host, and the time of each stage at batch 1
folder     images a second, beside a tuned PyTorch pipeline
memory     resident memory after 1,000 images and after 100,000
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.programs import (
    TIMEOUT_SECONDS,
    BenchError,
    json_of,
    list_of,
    new_parser,
    output_of,
    output_of_module,
    positive_integer,
)

BATCH = 32
LATENCY_RUNS = 2000
# Images that follow the last one measured, so that the pipeline is still full then.
TAIL = 1000


class Measurements:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.photos = sorted(path.absolute() for path in options.images.iterdir() if path.suffix.lower() == ".jpg")
        if not self.photos:
            raise BenchError(f"{options.images} holds no .jpg file")

    def file(self, batch: int, confidence: float = 0.25) -> Path:
        """An engine, or for the CPU the model."""
        if self.options.device == "cpu":
            return Path(self.options.model)
        engine = self.folder / f"{batch}-{confidence}.engine"
        if not engine.exists():
            shape = f"images={'1' if batch == 1 else f'1..{batch}..{batch}'}x3x640x640"
            flags = [
                "--precision",
                "fp16",
                "--shape",
                shape,
                "--conf",
                str(confidence),
                "--device",
                self.options.device,
            ]
            output_of(self.options.tenon, "build", self.options.model, "-o", engine, *flags)
        return engine

    def command(self, verb: str, file: Path) -> list[str | Path]:
        return [self.options.tenon, verb, file, "--device", self.options.device]

    def list_file(self, count: int) -> Path:
        path = self.folder / f"{count}.txt"
        path.write_text("".join(f"{photo}\n" for photo in itertools.islice(itertools.cycle(self.photos), count)))
        return path

    def watch(self, marks: tuple[int, int], read: Callable[[int], float]) -> tuple[float, float]:
        """`read(process id)` when each of two numbers of results has come."""
        command = [*self.command("detect", self.file(BATCH)), self.list_file(marks[1] + TAIL), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            readings = [read(process.pid) for count, _ in enumerate(process.stdout, 1) if count in marks]
        if process.returncode != 0:
            raise BenchError(f"`tenon detect` ended with status {process.returncode}")
        return readings[0], readings[1]

    def truth(self) -> Path:
        if not self.options.truth:
            raise BenchError("mAP needs --truth")
        return Path(self.options.truth)

    def peer(self, *arguments: str | int | Path) -> dict[str, float]:
        output = output_of_module("bench.detect_peer", *arguments, env={}, timeout=TIMEOUT_SECONDS)
        figures: dict[str, float] = json.loads(output.splitlines()[-1])
        return figures

    def map(self) -> str:
        output = output_of(
            *self.command("detect", self.file(1)), self.options.images, "--truth", self.truth(), "--json"
        )
        figures = json.loads(output.splitlines()[-1])
        return f"Tenon: mAP50-95 {100 * figures['map']:.2f}, mAP50 {100 * figures['map50']:.2f}"

    def reference(self) -> str:
        figures = self.peer("reference", self.options.model, self.list_file(len(self.photos)), self.truth())
        return f"ONNX Runtime: mAP50-95 {100 * figures['map']:.2f}, mAP50 {100 * figures['map50']:.2f}"

    def latency(self) -> str:
        frame: list[str | Path] = [
            "--frame",
            "1080x1920",
            "--frame-image",
            self.photos[0],
            "--iterations",
            str(LATENCY_RUNS),
        ]
        lines = []
        for confidence in (0.25,) if self.options.device == "cpu" else (0.25, 0.001):
            times = json_of(*self.command("bench", self.file(1, confidence)), *frame)
            stages = ", ".join(f"{stage} {ms:.3f}" for stage, ms in times["stages_ms"].items())
            lines.append(
                f"1080p frame to boxes at confidence {confidence}: {times['median_ms']:.3f} ms "
                f"(p99 {times['p99_ms']:.3f}); {stages}"
            )
        return "\n".join(lines)

    def throughput(self) -> str:
        count = self.options.count
        start, end = self.watch((TAIL, TAIL + count), lambda _: time.perf_counter())
        ours = count / (end - start)
        theirs = self.peer(self.options.peer, self.options.model, self.list_file(count), BATCH)
        return (
            f"Tenon: {ours:.0f} images/s. PyTorch ({self.options.peer}): {theirs['rate']:.0f} images/s, "
            f"{theirs['objects']:.1f} objects in each. Ratio {ours / theirs['rate']:.2f}"
        )

    def memory(self) -> str:
        def resident_megabytes(process: int) -> float:
            return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e6

        early, late = self.watch((1000, 100_000), resident_megabytes)
        return f"Resident memory: {early:.0f} MB after 1,000 images, {late:.0f} MB after 100,000"


PARTS = {
    "map": Measurements.map,
    "reference": Measurements.reference,
    "latency": Measurements.latency,
    "folder": Measurements.throughput,
    "memory": Measurements.memory,
}


def main() -> int:
    parser = new_parser("bench.detect", __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("model", type=Path, help="Ultralytics' export of YOLOv8n, for 640x640 pixels")
    parser.add_argument("images", type=Path, help="a folder of JPEG files, which are repeated as needed")
    parser.add_argument("--truth", type=Path, help="the folder of their YOLO label files")
    parser.add_argument("--parts", type=list_of(PARTS), default=["map", "latency", "folder", "memory"])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--count", type=positive_integer, default=12_800, help="images timed in the part `folder`")
    parser.add_argument("--peer", choices=["compile", "graph"], default="compile", help="`graph` starts sooner")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            measurements = Measurements(options, Path(folder))
            for part in options.parts:
                print(PARTS[part](measurements), flush=True)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
