"""The examples in the docs, and the files that they name."""

import re
from pathlib import Path

import numpy as np
from bev_models import write_bev_files
from detectors import columns, crowded_rows, fixed_detector, metadata_of
from onnx import helper
from onnx_models import random_floats
from PIL import Image
from safetensors.numpy import save_file
from small_models import save_model

DOCS = Path(__file__).parents[2] / "docs"
RELEASED = Path(__file__).parents[1] / "released" / "examples.md"
BIAS = np.float32([3, 1, 2, 0])


def examples(page):
    """Each fenced block's language and text. `page` is a path, or a name in the docs."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def examples_with(words, *pages):
    """The text of those examples, in `pages` and in the released manual, that hold `words`. None comes twice."""
    return list(dict.fromkeys(text for page in (*pages, RELEASED) for _, text in examples(page) if words in text))


def project_files(blocks):
    """By name: the CMake file, and the programs that start with a comment that names their file."""
    programs = {text.split()[1]: text for _, text in blocks if re.match(r"// \w+\.c(pp)?\n", text)}
    return programs | {"CMakeLists.txt": dict(blocks)["cmake"]}


def write_classifier(folder):
    """model.onnx, whose scores for a black image are BIAS."""
    nodes = [
        helper.make_node("Conv", ["image", "filters", "bias"], ["a"], "/encoder/block.7/Conv", strides=[4, 4]),
        helper.make_node("GlobalAveragePool", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["features"]),
        helper.make_node("MatMul", ["features", "choice"], ["scores"]),
    ]
    weights = {"filters": random_floats(32, 3, 4, 4), "bias": np.tile(BIAS, 8), "choice": np.eye(32, 4, dtype="f4")}
    ports = {"image": ("f4", ["batch", 3, 224, 224])}, {"scores": ("f4", ["batch", 4])}
    save_model(folder / "model.onnx", nodes, *ports, weights)


def write_detector(folder):
    """yolov8n.onnx, with YOLOv8's input and a layer that can be quantised."""
    nodes = [
        helper.make_node("Conv", ["images", "stem"], ["cells"], strides=[32, 32]),
        helper.make_node("Conv", ["cells", "head"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["maps"]),
        helper.make_node("Reshape", ["maps", "sizes"], ["output0"]),
    ]
    weights = {"stem": random_floats(16, 3, 1, 1), "head": random_floats(7, 16, 1, 1), "sizes": np.int64([0, 7, 400])}
    ports = {"images": ("f4", ["batch", 3, 640, 640])}, {"output0": ("f4", ["batch", 7, 400])}
    metadata = metadata_of(names=["person", "car", "dog"], imgsz=[640, 640])
    save_model(folder / "yolov8n.onnx", nodes, *ports, weights, metadata)


def write_photos(folder):
    (folder / "photos").mkdir()
    for seed, name in enumerate(["photo.jpg", *(f"photos/{index}.jpg" for index in range(5))]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (60, 80, 3), np.uint8)).save(folder / name)


def write_example_files(folder):
    write_classifier(folder)
    write_bev_files(folder)
    write_photos(folder)
    (folder / "labels.txt").write_text("ant\nbee\ncat\ndog\n")
    fixed_detector(folder / "yolov8n.onnx", columns(crowded_rows(0, 20, 3)), metadata=metadata_of())
    write_checkpoint(folder)


def write_checkpoint(folder):
    shapes = {"conv1": (8, 1, 5, 5), "conv2": (16, 8, 5, 5), "fc": (10, 256)}
    save_file({f"{name}.weight": random_floats(*shape) for name, shape in shapes.items()}, folder / "mnist.safetensors")
