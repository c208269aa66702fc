"""Measures `tenon detect --track` on many copies of a video, side by side.

alone   the frames a second of NVDEC by itself: every frame is decoded, and one in 100 goes to the network
nvdec   the same with every frame detected and tracked, and the memory after 10,000 frames and after the last
ffmpeg  the same with FFmpeg's decoder
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.programs import CORES, BenchError, list_of, new_parser, output_of, positive_integer

PARTS = ("alone", "nvdec", "ffmpeg")
SAMPLED = 100
SETTLING_FRAMES = 10_000
# The copies go on after the last frame that counts, so that every stream is still running then.
SPARE = 1.5
# NVIDIA's tool takes so long to start that the pipeline would wait for us. It reports in the background instead.
GPU_QUERY = [
    "nvidia-smi",
    "--id=0",
    "--query-gpu=name,memory.used,utilization.decoder",
    "--format=csv,noheader,nounits",
]


@dataclass
class Reading:
    seconds: float
    processor_seconds: float
    resident_megabytes: float
    """Of Tenon's own process. The processor time has FFmpeg's too."""
    gpu_lines: int


def read_process(process: int, gpu_log: Path) -> Reading:
    now, ticks = time.perf_counter(), 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if process in (int(path.parent.name), int(fields[1])):
            ticks += sum(map(int, fields[11:15]))
    resident = int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e6
    return Reading(now, ticks / os.sysconf("SC_CLK_TCK"), resident, len(gpu_log.read_text().splitlines()))


def measure(
    command: list[str], streams: int, every: int, settling: int, frames: int, gpu_log: Path
) -> tuple[float, str]:
    readings, objects = [], 0
    first, last = settling // every, frames // every
    with subprocess.Popen([*command, "--every", str(every)], stdout=subprocess.PIPE) as process:
        assert process.stdout
        started, skipped = set(), 0
        for line in process.stdout:
            skipped += every
            started.add(line.partition(b",")[0])
            if len(started) == streams:
                break
        for count, line in enumerate(process.stdout, 1):
            objects += line.count(b'"track"')
            if count in (first, last):
                readings.append(read_process(process.pid, gpu_log))
            if count == last:
                break
        process.terminate()
        process.communicate()
    if len(readings) < 2:
        raise BenchError(f"`tenon detect` ended early, with status {process.returncode}")
    start, end = readings
    seconds = end.seconds - start.seconds
    rate = (last - first) * every / seconds
    gpu = [line.split(", ") for line in gpu_log.read_text().splitlines()[start.gpu_lines - 1 : end.gpu_lines]]
    return rate, (
        f"{rate:.0f} frames/s on {(end.processor_seconds - start.processor_seconds) / seconds:.2f} of {CORES} cores, "
        f"{objects / last:.1f} objects a frame; the decoders of the {gpu[0][0]} were "
        f"{sum(int(row[2]) for row in gpu) / len(gpu):.0f} % busy. The last stream started after {skipped:,} frames. "
        f"After {settling:,} and {frames:,} more: "
        f"{start.resident_megabytes:.0f} and {end.resident_megabytes:.0f} MB resident, "
        f"{gpu[0][1]} and {gpu[-1][1]} MiB on the GPU"
    )


def run(options: argparse.Namespace, folder: Path) -> None:
    ffmpeg = [os.environ.get("TENON_FFMPEG") or "ffmpeg", "-nostdin", "-v", "error"]
    packets = output_of(*ffmpeg, "-i", options.video, "-map", "0:v:0", "-c", "copy", "-f", "framecrc", "-")
    loops = math.ceil(
        SPARE * (options.frames + 2 * SETTLING_FRAMES) / options.streams / len(re.findall(r"(?m)^0,", packets))
    )
    video, gpu_log = folder / f"looped{options.video.suffix}", folder / "gpu.csv"
    output_of(*ffmpeg, "-stream_loop", loops, "-i", options.video, "-map", "0:v:0", "-c", "copy", video)
    engine = options.model
    if engine.suffix == ".onnx":
        engine = folder / "model.engine"
        output_of(
            options.tenon,
            "build",
            options.model,
            "-o",
            engine,
            "--precision=fp16",
            "--shape=images=1..32..32x3x640x640",
        )
    copies = [video.with_stem(str(stream)) for stream in range(options.streams)]
    for copy in copies:
        copy.symlink_to(video)
    command = [options.tenon, "detect", engine, *copies, "--parallel", options.streams, "--track", "--json"]
    settling = min(SETTLING_FRAMES, options.frames // 4)
    brief = min(options.frames, 4 * settling)
    runs = {
        "alone": ("gpu", SAMPLED, settling, brief),
        "nvdec": ("gpu", 1, settling, options.frames),
        "ffmpeg": ("cpu", 1, settling // 10, brief // 10),
    }
    rates = {}
    with gpu_log.open("w") as log, subprocess.Popen([*GPU_QUERY, "--loop-ms=250"], stdout=log) as watcher:
        try:
            for part in options.parts:
                decoder, every, first, last = runs[part]
                rates[part], text = measure(
                    [*map(str, command), "--decoder", decoder], options.streams, every, first, last, gpu_log
                )
                print(f"{part}: {text}", flush=True)
        finally:
            watcher.terminate()
    if {"alone", "nvdec"} <= rates.keys():
        print(f"With detection and tracking: {100 * rates['nvdec'] / rates['alone']:.1f} % of NVDEC's own rate")


def main() -> int:
    parser = new_parser("bench.video", __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("model", type=Path, help="Ultralytics' export of YOLOv8n for 640x640 pixels, or an engine")
    parser.add_argument("video", type=Path, help="a few seconds of 1080p H.264, which are repeated as needed")
    parser.add_argument("--streams", type=positive_integer, default=32)
    parser.add_argument(
        "--frames", type=positive_integer, default=200_000, help="over all streams, in the part `nvdec`"
    )
    parser.add_argument("--parts", type=list_of(PARTS), default=list(PARTS))
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(options, Path(folder))
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
