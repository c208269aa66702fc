"""Python has the build options of the command line, and they give the same engine."""

import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tenon
from detectors import columns, fixed_detector, metadata_of
from onnx import helper
from small_models import linear, save_model

CROSS = {"device": "cpu", "architectures": "sm_89", "kernels": "generic"}
CROSS_FLAGS = ("--device", "cpu", "--arch", "sm_89", "--kernels", "generic")
RANDOM = np.random.default_rng(0)
WEIGHTS, SAMPLES = RANDOM.standard_normal((32, 32), np.float32), RANDOM.standard_normal((10, 8, 32), np.float32)


@pytest.fixture
def command(program):
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def model():
    ports = ({"x": ("f4", [8, 32])}, {"y": ("f4", [8, 32])})
    return save_model("model.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], *ports, {"w": WEIGHTS})


def test_calibration(command, model):
    Path("samples").mkdir()
    for index, sample in enumerate(SAMPLES):
        np.savez(f"samples/{index}.npz", x=sample)
    tenon.build(model, "python.engine", precision="int8", calibration="samples", samples=5, **CROSS)
    command(
        "build", model, "-o", "program.engine", "--precision=int8", "--calibration=samples", "--samples=5", *CROSS_FLAGS
    )
    first, second = (tenon.load(path, device="cpu")(SAMPLES[0]) for path in ("python.engine", "program.engine"))
    assert (first == second).all()
    engine = pickle.loads(pickle.dumps(tenon.load(model, device="cpu", precision="int8", calibration=list(SAMPLES))))
    expected = SAMPLES[0] @ WEIGHTS
    assert 1e-4 < np.linalg.norm(engine(SAMPLES[0]) - expected) / np.linalg.norm(expected) < 0.03
    with pytest.raises(tenon.ArgumentError, match="needs --precision int8"):
        tenon.load(model, device="cpu", calibration="samples")


def test_made_up_scales_serve_only_for_timing(model):
    tenon.build(model, "model.engine", precision="int8", timing_only=True, **CROSS)
    for make in (tenon.load, tenon.Classifier, tenon.Detector):
        with pytest.raises(tenon.ArgumentError, match="timing only"):
            make("model.engine", device="cpu")
    engine = tenon.load("model.engine", device="cpu", timing_only=True)
    assert pickle.loads(pickle.dumps(engine))(SAMPLES[0]).shape == (8, 32)
    tenon.load(model, device="cpu", precision="int8", timing_only=True).save("saved.engine")
    with pytest.raises(tenon.ArgumentError, match="timing only"):
        tenon.load("saved.engine", device="cpu")


def test_plugins():
    ports = ({"x": ("f4", [2, 4])}, {"y": ("f4", [2, 3])})
    model = onnx.load(save_model("model.onnx", [helper.make_node("Layer", ["x"], ["y"], domain="com.example")], *ports))
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    graph, x = linear("graph.onnx"), np.ones((2, 4), np.float32)
    composed = tenon.Plugin.from_composition("com.example.Layer", tenon.OnnxModel.load(graph))
    for plugins in ("com.example.Layer=graph.onnx", [composed]):
        assert (tenon.load(model, device="cpu", plugins=plugins)(x) == tenon.load(graph, device="cpu")(x)).all()


def test_a_detectors_defaults(command):
    rows = [[20, 20, 10, 10, 0.9, 0, 0], [40, 40, 10, 10, 0, 0.8, 0], [50, 20, 10, 10, 0, 0.4, 0]]
    model = fixed_detector("model.onnx", columns(rows), metadata=metadata_of())
    tenon.load(model, device="cpu", confidence=0.5, classes="dog").save("model.engine")
    found = tenon.Detector("model.engine", device="cpu")(np.zeros((64, 64, 3), np.uint8))
    assert [(each.label, round(each.score, 2)) for each in found] == [("dog", 0.8)]
    assert json.loads(command("inspect", "model.engine", "--json"))["labels"] == 3
