"""Short videos, models whose results tell what a frame shows, and a GPU that decodes."""

import os
import struct
import subprocess
from pathlib import Path

import numpy as np
from detectors import metadata_of
from onnx import helper
from small_models import save_model

ROOT = Path(__file__).parents[2]
COLOURS = ["red", "green", "blue"]
CELLS = 4
H264 = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-g", "8"]
HEVC = ["-c:v", "libx265", "-preset", "ultrafast", "-pix_fmt", "yuv420p", "-x265-params", "log-level=none:keyint=8"]
VP9 = ["-c:v", "libvpx-vp9", "-deadline", "realtime", "-cpu-used", "8", "-pix_fmt", "yuv420p", "-g", "8"]


def ffmpeg(*words):
    command = ["ffmpeg", "-nostdin", "-v", "error", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def pattern(path, *words, size="176x150", frames=12):
    """Its cells differ from one another, and from frame to frame."""
    source = f"testsrc2={size}:r=25,hue=h=25*n,format=yuv444p,scale={size.replace('x', ':')}"
    ffmpeg("-f", "lavfi", "-i", source, "-frames:v", frames, *words, path)
    return Path(path)


def encode(path, frames, *words):
    """From uint8[frames, height, width, 3]."""
    raw = Path(f"{path}.rgb")
    raw.write_bytes(np.ascontiguousarray(frames))
    ffmpeg("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{frames.shape[2]}x{frames.shape[1]}", "-i", raw, *words, path)
    raw.unlink()
    return Path(path)


def turned(path, source, a, b, c, d):
    """A copy of an MP4 file with that display matrix."""
    content = bytearray(Path(source).read_bytes())
    start = content.rindex(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", *(round(65536 * value) for value in (a, b, 0, c, d)))
    Path(path).write_bytes(content)
    return Path(path)


def moving_squares(frames=24, hidden=range(0), size=(128, 192)):
    """A red square that goes to the right and is gone in the frames `hidden`, and a green one that goes down."""
    video = np.full((frames, *size, 3), 40, np.uint8)
    for index, frame in enumerate(video):
        frame[10 + 2 * index : 34 + 2 * index, 150:174] = (20, 230, 20)
        if index not in hidden:
            frame[90:114, 10 + 4 * index : 34 + 4 * index] = (230, 20, 20)
    return video


def cell_classifier(path):
    """Its scores are the mean levels of each channel in each cell of a grid."""
    nodes = [
        helper.make_node("AveragePool", ["x"], ["means"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Flatten", ["means"], ["y"]),
    ]
    side = 8 * CELLS
    settings = {"resize": f"{side}x{side}", "scale": "1", "mean": "0", "std": "1", "antialias": "off"}
    settings |= {"interpolation": "bilinear", "channel_order": "rgb"}
    ports = {"x": ("f4", ["batch", 3, side, side])}, {"y": ("f4", ["batch", 3 * CELLS**2])}
    return save_model(path, nodes, *ports, metadata=settings)


def square_detector(path, side=96, names=COLOURS):
    """Finds the red, the green and the blue of an image, each as one square around its centre of mass."""
    centres = np.arange(side, dtype="f4") + 0.5
    weights = {
        "purity": np.float32(2 * np.eye(3) - 1)[..., None, None],
        "floor": np.full(3, -0.2, "f4"),
        "places": np.stack([*np.meshgrid(centres, centres), np.ones((side, side), "f4")], -1).reshape(-1, 3),
        "flat": np.int64([0, 3, -1]),
        "parts": np.int64([2, 1]),
        "tiny": np.float32(1e-3),
        "one": np.float32(1),
        "pair": np.float32([1.5, 1.5]),
        "classes": np.float32([[0], [1], [2]]),
        "zero": np.float32(0),
    }
    steps = [
        ("Conv", ["images", "purity", "floor"], ["pure"]),
        ("Relu", ["pure"], ["ink"]),
        ("Reshape", ["ink", "flat"], ["rows"]),
        ("MatMul", ["rows", "places"], ["sums"]),
        ("Split", ["sums", "parts"], ["moments", "mass"], {"axis": 2}),
        ("Add", ["mass", "tiny"], ["divisor"]),
        ("Div", ["moments", "divisor"], ["centre"]),
        ("Sqrt", ["mass"], ["root"]),
        ("Mul", ["root", "pair"], ["half"]),
        ("Sub", ["centre", "half"], ["first"]),
        ("Add", ["centre", "half"], ["last"]),
        ("Add", ["mass", "one"], ["more"]),
        ("Div", ["mass", "more"], ["score"]),
        ("Mul", ["mass", "zero"], ["nothing"]),
        ("Add", ["nothing", "classes"], ["class"]),
        ("Concat", ["first", "last", "score", "class"], ["output0"], {"axis": 2}),
    ]
    nodes = [helper.make_node(*step[:3], **(step[3] if step[3:] else {})) for step in steps]
    ports = {"images": ("f4", ["batch", 3, side, side])}, {"output0": ("f4", ["batch", 3, 6])}
    return save_model(path, nodes, *ports, weights, metadata_of(names=names, imgsz=[side, side], end2end=True))


def decoding_gpu(gpu, folder):
    """`gpu`'s environment, with a stand-in for libnvcuvid unless it is a real one.

    It is built here because it needs FFmpeg's headers, which the build does not.
    """
    if not gpu:
        return {}
    library = folder / "libnvcuvid.so"
    if not library.exists():
        cuda = next(ROOT.glob(".venv/lib/*/site-packages/nvidia/cu13/include"))
        source = ROOT / "tests" / "stand_in" / "nvcuvid.cpp"
        flags = ["-std=c++20", "-shared", "-fPIC", "-I", ROOT / "src", "-I", cuda, "-lavcodec", "-lavutil"]
        subprocess.run([os.environ.get("CXX", "c++"), source, "-o", library, *flags], check=True)
    return gpu | {"TENON_NVCUVID": library}
