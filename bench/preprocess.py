"""Times the preprocessing kernel on a batch of frames, beside OpenCV on all cores and a plain copy on the GPU."""

import argparse
import statistics
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.programs import CORES, BenchError, json_of, new_parser, output_of, positive_integer

FILL = 114
# A frame's height and width, its format, and whether it is antialiased.
CASES = [
    (1080, 1920, "bgr", False),
    (720, 1280, "bgr", False),
    (480, 640, "bgr", False),
    (1000, 1500, "bgr", False),
    (1080, 1920, "nv12", False),
    (1080, 1920, "bgr", True),
]
TYPES = {"float32": TensorProto.FLOAT, "float16": TensorProto.FLOAT16}


def save_model(path: Path, batch: int, size: int, dtype: str) -> None:
    """The least that passes for a classifier: only the stage before it is timed."""
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["means"]), helper.make_node("Flatten", ["means"], ["y"])]
    x = helper.make_tensor_value_info("x", TYPES[dtype], [batch, 3, size, size])
    y = helper.make_tensor_value_info("y", TYPES[dtype], [batch, 3])
    graph = helper.make_graph(nodes, "preprocess", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def opencv_ms(height: int, width: int, pixels: str, antialias: bool, options: argparse.Namespace) -> float:
    """The same letterbox into float32 planes, one frame to a core. OpenCV's own antialiasing is by area."""
    shape = (height * 3 // 2, width) if pixels == "nv12" else (height, width, 3)
    first = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    frames = [first.copy() for _ in range(options.batch)]
    size = options.size
    ratio = min(size / height, size / width)
    rows, columns = round(height * ratio), round(width * ratio)
    top, left = (size - rows) // 2, (size - columns) // 2
    batch = np.empty((options.batch, 3, size, size), np.float32)

    def letterbox(index: int) -> None:
        frame = cv2.cvtColor(frames[index], cv2.COLOR_YUV2BGR_NV12) if pixels == "nv12" else frames[index]
        resized = cv2.resize(frame, (columns, rows), interpolation=cv2.INTER_AREA if antialias else cv2.INTER_LINEAR)
        margins = (top, size - rows - top, left, size - columns - left)
        padded = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=(FILL,) * 3)
        for plane, levels in zip(batch[index], reversed(cv2.split(padded)), strict=True):
            np.multiply(levels, np.float32(1 / 255), out=plane)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(CORES) as pool:
        seconds = timeit.repeat(lambda: list(pool.map(letterbox, range(options.batch))), number=1, repeat=7)
    return 1000 * statistics.median(seconds)


def copy_rate() -> float:
    """The GB/s, read and written, of a copy within the GPU that is far larger than its cache."""
    import torch

    source = torch.empty(1 << 28, dtype=torch.uint8, device="cuda:0")
    target = source.clone()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    repeats = 20
    start.record()
    for _ in range(repeats):
        target.copy_(source)
    end.record()
    end.synchronize()
    return float(2 * source.numel() * repeats / start.elapsed_time(end) / 1e6)


def compare(options: argparse.Namespace) -> None:
    device = ["--device", options.device]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        save_model(model, options.batch, options.size, options.dtype)
        for height, width, pixels, antialias in CASES:
            engine = Path(folder, f"{antialias}.engine")
            if not engine.exists():
                fit = ["--fit", "letterbox", "--antialias", "on" if antialias else "off"]
                target = ["--arch", "sm_80"] if options.device == "cpu" else []
                output_of(options.tenon, "build", model, "-o", engine, *fit, *device, *target)
            frame = ["--frame", f"{height}x{width}", "--frame-format", pixels, "--frame-memory", "device"]
            counts = ["--frame-batch", options.batch, "--iterations", options.iterations]
            timing = json_of(options.tenon, "bench", engine, *frame, *counts, *device)
            name = f"{width}x{height} {pixels}, {'antialiased' if antialias else 'bilinear'}"
            rows.append((name, timing, opencv_ms(height, width, pixels, antialias, options)))

    copy = None if options.device == "cpu" else copy_rate()
    print(f"{rows[0][1]['device']}, batch {options.batch}, to {options.size}x{options.size} {options.dtype}")
    print(f"OpenCV {cv2.__version__} on {CORES} cores" + (f"; a copy moves {copy:.0f} GB/s" if copy else ""))
    print("\n| Frames | Tenon, ms | GB/s | Of a copy | OpenCV, ms | Ratio |\n|---|---:|---:|---:|---:|---:|")
    for name, timing, peer_ms in rows:
        ms = timing["preprocess_ms"]
        rate = timing["preprocess_bytes"] / ms / 1e6
        share = f"{rate / copy:.0%}" if copy else ""
        print(f"| {name} | {ms:.3f} | {rate:.0f} | {share} | {peer_ms:.3f} | {peer_ms / ms:.1f}x |")


def main() -> None:
    parser = new_parser("bench.preprocess", __doc__)
    parser.add_argument("--batch", type=positive_integer, default=32)
    parser.add_argument("--size", type=positive_integer, default=640, help="the side of the network's input")
    parser.add_argument("--dtype", choices=TYPES, default="float32", help="the type of the network's input")
    parser.add_argument("--iterations", type=positive_integer, default=50)
    parser.add_argument("--device", choices=["cuda:0", "cpu"], default="cuda:0")
    try:
        compare(parser.parse_args())
    except (BenchError, OSError, ImportError) as error:
        sys.exit(f"bench.preprocess: {error}")


if __name__ == "__main__":
    main()
