"""Five small files in CUDA-BEVFusion's form that need no PyTorch. Its boxes are known, whatever the frame shows."""

from pathlib import Path

import numpy as np
import onnx
from onnx_models import make_model, node

from bench.bevfusion.frames import write_made_up_frame
from bench.bevfusion.sizes import TINY
from bench.sparse_models import bevfusion_backbone

SETTINGS = TINY.settings
FEATURES = 8
# Three proposals, in columns: a truck, a pedestrian that scores more, and a car below the threshold.
HEAD = {
    "score": [[0, 0, 0.0625], [0.5, 0, 0], [0, 0.75, 0], [0, 0, 0]],
    "rot": [[-1, 0, 1], [0, -1, 0]],
    "dim": np.log([[2, 0.5, 1], [4, 0.5, 1], [3, 2, 1]]),
    "reg": [[15, 10, 5], [8, 13, 3]],
    "height": [[0.5, -1, 0]],
    "vel": [[3, 0, 0], [0, 0.125, 0]],
}


def zeros(*shape):
    return np.zeros(shape, np.float32)


def camera_backbone():
    images, bins, (width, height) = len(SETTINGS.cameras), SETTINGS.depth_bins, TINY.view
    nodes = [
        node("Concat", ["img", "depth"], ["both"], axis=2),
        node("Squeeze", ["both", "first"], ["batch"]),
        node("Conv", ["batch", "weights"], ["all"], strides=[8, 8]),
        node("Split", ["all", "parts"], ["logits", "features"], axis=1),
        node("Transpose", ["features"], ["camera_feature"], perm=[0, 2, 3, 1]),
        node("Softmax", ["logits"], ["camera_depth_weights"], axis=1),
    ]
    weights = np.random.default_rng(0).normal(0, 0.05, (bins + FEATURES, 4, 8, 8)).astype(np.float32)
    inputs = {"img": zeros(1, images, 3, height, width), "depth": zeros(1, images, 1, height, width)}
    constants = {"first": [0], "weights": weights, "parts": [bins, FEATURES]}
    return make_model(nodes, inputs, ["camera_feature", "camera_depth_weights"], constants, opset=13)


def head(middle):
    nodes = [node("ReduceMin", ["middle"], ["least"], keepdims=0), node("Mul", ["least", "tiny"], ["nudge"])]
    nodes += [node("Add", [f"{name}.value", "nudge"], [name]) for name in HEAD]
    constants = {f"{name}.value": np.array([value], np.float32) for name, value in HEAD.items()}
    return make_model(nodes, {"middle": middle}, list(HEAD), constants | {"tiny": np.float32(1e-12)}, opset=13)


def write_bev_files(folder: Path):
    """`folder`/model and `folder`/frame."""
    cells = SETTINGS.head_cells
    pool = node("AveragePool", ["feat_in"], ["feat_out"], kernel_shape=[2, 2], strides=[2, 2])
    maps = {"camera": zeros(1, FEATURES, *cells), "lidar": zeros(1, 16, *cells)}
    models = {
        "camera.backbone": camera_backbone(),
        "camera.vtransform": make_model(
            [pool], {"feat_in": zeros(1, FEATURES, *SETTINGS.pool_cells[:2])}, ["feat_out"]
        ),
        "lidar.backbone.xyz": bevfusion_backbone("xyz", SETTINGS.lidar_grid, width=1),
        "fuser": make_model([node("Concat", list(maps), ["middle"], axis=1)], maps, ["middle"]),
        "head.bbox": head(zeros(1, FEATURES + 16, *cells)),
    }
    (folder / "model").mkdir()
    for name, model in models.items():
        onnx.save(model, folder / "model" / f"{name}.onnx")
    (folder / "model" / "bevfusion.json").write_text(SETTINGS.to_json())
    write_made_up_frame(folder / "frame", SETTINGS, points=400)
