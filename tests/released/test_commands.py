"""Runs the released manual's commands as they were printed, on small files of the names that they use.

The Python examples run in tests/python, and those in C and C++ in tests/package.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from doc_pages import DOCS, RELEASED, examples, write_detector, write_example_files
from onnx import helper
from onnx_models import random_floats
from small_models import save_model

from bench.sparse_models import save_tensor

COMMANDS = dict(examples(RELEASED))


@pytest.fixture
def shell(program, device, tmp_path, tmp_path_factory, monkeypatch):
    """Runs one line. Without a GPU a build needs a target, as that manual says, so it is given one."""
    monkeypatch.chdir(tmp_path)
    Path("build").symlink_to(program.parent)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "released-cache"))
    if device == "cpu":
        monkeypatch.setenv("TENON_CUDA_DRIVER", str(tmp_path / "no-such-driver.so"))

    def run(line, status=0):
        builds = device == "cpu" and re.search(r"tenon (build|explore model\.onnx) ", line)
        result = subprocess.run(line + " --arch sm_80" * bool(builds), shell=True, capture_output=True, text=True)
        assert result.returncode == status, f"{line}\n{result.stderr}"
        return result

    return run


def link(**targets):
    """Each keyword is a file's name, with an underscore for its dot."""
    for name, target in targets.items():
        Path(name.replace("_", ".")).symlink_to(target)


def write_video(shell):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs FFmpeg")
    shell("ffmpeg -loop 1 -i photo.jpg -frames:v 2 street.mp4")


def write_configuration():
    settings = {"input_size": [3, 224, 224], "crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.5] * 3}
    labels = dict(enumerate(Path("labels.txt").read_text().split()))
    Path("config.json").write_text(json.dumps({"pretrained_cfg": settings, "id2label": labels}))
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 224, "width": 224}}
    Path("preprocessor_config.json").write_text(json.dumps(processor))


def classifier(shell):
    write_video(shell)
    write_configuration()
    np.savez("in.npz", image=random_floats(1, 3, 224, 224))
    Path("more.txt").write_text("photo.jpg\n")
    link(resnet50_onnx="model.onnx", vit_onnx="model.onnx", fp16_engine="model.engine", int8_engine="model.engine")
    shell("tenon trtexec --onnx=model.onnx --duration=0 --warmUp=0 --exportProfile=profile.json")
    return ["out.npz", "page.html", "sources", "resnet50.engine", "vit.engine"]


def compression(shell):
    nodes = [
        helper.make_node("Conv", ["image", "stem"], ["cells"], strides=[32, 32]),
        helper.make_node("Conv", ["cells", "body"], ["maps"]),
        helper.make_node("GlobalAveragePool", ["maps"], ["means"]),
        helper.make_node("Flatten", ["means"], ["scores"]),
    ]
    ports = {"image": ("f4", ["batch", 3, 224, 224])}, {"scores": ("f4", ["batch", 8])}
    save_model("model.onnx", nodes, *ports, {"stem": random_floats(32, 3, 1, 1), "body": random_floats(8, 32, 1, 1)})
    Path("config.json").write_text(json.dumps({"pretrained_cfg": {"input_size": [3, 224, 224]}}))
    link(resnet50_onnx="model.onnx", images="photos")
    return ["layers.svg", "resnet50.engine", "sparse.onnx", "narrow.onnx"]


def editing(shell):
    return ["backbone.onnx", "batched.onnx", "custom.onnx"]


def detector(shell):
    write_video(shell)
    write_detector(Path())
    Path("images/val").mkdir(parents=True)
    shutil.copy("photo.jpg", "images/val/1.jpg")
    truth = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 80, "height": 60}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(["person", "car", "dog"], 1)],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "area": 81, "iscrowd": 0}],
    }
    Path("instances_val.json").write_text(json.dumps(truth))
    link(yolo_engine="yolov8n.engine", street_jpg="photo.jpg")
    return ["out/street.mp4", "out/0.jpg"]


def tokens(shell):
    port = ("i8", [1, 4])
    nodes = [helper.make_node("Mul", ["tokens", "mask"], ["y"])]
    save_model("model.onnx", nodes, {"tokens": port, "mask": port}, {"y": port})
    for name in ("tokens", "mask"):
        np.save(name, np.ones((1, 4), np.int64))
    shell("tenon build model.onnx -o model.engine")
    return []


def plugin(shell):
    shutil.copy(DOCS.parent / "examples" / "plugins" / "rms_norm.cu", ".")
    rows, node = ("f4", [2, 40]), helper.make_node
    custom = node("RmsNorm", ["x", "w"], ["y"], domain="com.example", epsilon=0.5)
    model = onnx.load(save_model("model.onnx", [custom], {"x": rows}, {"y": rows}, {"w": random_floats(40)}))
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    onnx.save(model, "model.onnx")
    parts = [
        node("Mul", ["x", "x"], ["squares"]),
        node("ReduceMean", ["squares"], ["mean"], axes=[-1]),
        node("Add", ["mean", "epsilon"], ["sum"]),
        node("Sqrt", ["sum"], ["root"]),
        node("Div", ["x", "root"], ["unit"]),
        node("Mul", ["unit", "w"], ["y"]),
    ]
    save_model("rms_norm.onnx", parts, {"x": rows, "w": ("f4", [40]), "epsilon": ("f4", [])}, {"y": rows})
    return ["model.engine", "whole.onnx"]


def lidar(shell):
    Path("example-data").symlink_to("frame")
    link(resnet50="model", lidar_backbone_xyz_onnx="model/lidar.backbone.xyz.onnx")
    save_tensor(Path("features.tensor"), np.ones((1, 5), np.float16))
    save_tensor(Path("sites.tensor"), np.zeros((1, 4), np.int32))
    return ["pictures/example-data.jpg", "map.tensor"]


def tracing(shell):
    Path("train.py").write_text("")
    link(app=shutil.which("true"))
    return ["trace.json", "events.csv", "libtenon_trace.so"]


@pytest.mark.parametrize("prepare", [classifier, compression, editing, detector, tokens, plugin, lidar, tracing])
def test_the_commands_run(prepare, shell, monkeypatch):
    """`prepare` writes what a group of commands reads, and names what they must write."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    write_example_files(Path())
    written = prepare(shell)
    for line in COMMANDS[prepare.__name__].splitlines():
        shell(line)
    assert [name for name in written if not Path(name).exists()] == []


@pytest.mark.parametrize("line", COMMANDS["full_size"].splitlines())
def test_a_command_for_the_full_size_model_lacks_only_its_files(line, shell):
    assert re.search("resnet50|settings.json|bev.engine|lidar.backbone", shell(line, status=1).stderr)
