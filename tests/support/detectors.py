"""Detectors whose outputs are given, whatever the image."""

import numpy as np
from onnx import helper
from small_models import save_model

SIDE = 64
NAMES = ["cat", "dog", "traffic light"]


def metadata_of(task="detect", names=NAMES, **more):
    """As Ultralytics' exporter writes it."""
    entries = {"task": task, "names": dict(enumerate(names)), "stride": 32, "imgsz": [SIDE, SIDE], **more}
    return {key: str(value) for key, value in entries.items() if value is not None}


def fixed_detector(path, *outputs, metadata=None, shape=(1, 3, SIDE, SIDE)):
    """Each of `outputs` is one image's, without the batch."""
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["mean"], axes=[1, 2, 3]),
        helper.make_node("Sub", ["mean", "mean"], ["zero4"]),
        helper.make_node("Squeeze", ["zero4", "last"], ["zero3"]),
    ]
    weights, ports = {"last": np.int64([3])}, {}
    for index, values in enumerate(outputs):
        weights[f"given{index}"] = np.float32(values)[None]
        nodes.append(helper.make_node("Add", [f"given{index}", f"zero{np.ndim(values) + 1}"], [f"output{index}"]))
        ports[f"output{index}"] = ("f4", [shape[0], *np.shape(values)])
    return save_model(path, nodes, {"images": ("f4", shape)}, ports, weights, metadata)


def columns(rows, anchors=20):
    """A YOLOv8's output, with empty anchors after `rows`."""
    return np.pad(np.float32(rows), ((0, anchors - len(rows)), (0, 0))).T


def crowded_rows(seed, count, classes, extras=0):
    """Centres, sizes, scores and extras of boxes that gather around a few objects."""
    random = np.random.default_rng(seed)
    objects = np.hstack([random.uniform(8, SIDE - 8, (12, 2)), random.uniform(8, 30, (12, 2))])
    boxes = objects[random.integers(12, size=count)] + random.normal(0, 1.5, (count, 4))
    return np.float32(np.hstack([boxes, random.random((count, classes)) ** 4, random.normal(size=(count, extras))]))


def decode_runs(mask):
    """COCO's compressed run-length encoding, as an array."""
    runs, number, shift = [], 0, 0
    for character in mask["counts"]:
        group = ord(character) - 48
        number, shift = number | (group & 31) << shift, shift + 5
        if not group & 32:
            runs.append(number - (group & 16 and 1 << shift) + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return np.repeat(np.arange(len(runs)) % 2, runs).reshape(mask["size"][::-1]).T
