"""What is made to be passed around tells nothing of the folders on the machine that made it."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from small_models import save_model

PLUGIN = """// tenon: operator com.example.Copy
// tenon: input float x[n]
// tenon: output float y[n]
// tenon: launch copy<<<n, 1>>>(x, y)
__global__ void copy(const float* x, float* y) { y[blockIdx.x] = x[blockIdx.x]; }
"""
CROSS = ["--arch", "sm_80", "--device", "cpu"]


@pytest.fixture
def home(in_own_folder, monkeypatch):
    folder = Path("secret").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def with_the_folder(*names):
    return [name for name in names if b"secret" in Path(name).read_bytes()]


def test_plugins_and_line_information(tenon, home):
    Path("op.cu").write_text(PLUGIN)
    node = helper.make_node("Copy", ["x"], ["y"], domain="com.example")
    model = onnx.load(save_model("m.onnx", [node], {"x": ("f4", [8])}, {"y": ("f4", [8])}))
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    onnx.save(model, "m.onnx")
    options = [home / "m.onnx", "--plugin", home / "op.cu", "--line-info", home / "sources"]
    tenon("build", *options, "-o", home / "m.engine", *CROSS, "--arch", "compute_80")
    tenon("explore", home / "m.engine", shutil.copy("m.engine", home / "n.engine"), "-o", "p.html", "--device", "cpu")
    assert b"op.cu" in Path("m.engine").read_bytes()
    assert with_the_folder("m.engine", "p.html") == []


def test_external_data_samples_and_settings(tenon, home):
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(192, 32)).astype("f4"), "w")
    nodes = [helper.make_node("Flatten", ["x"], ["row"]), helper.make_node("MatMul", ["row", "w"], ["y"])]
    model = onnx.load(save_model("m.onnx", nodes, {"x": ("f4", [1, 3, 8, 8])}, {"y": ("f4", [1, 32])}))
    model.graph.initializer.append(weights)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    Image.new("RGB", (8, 8), "orange").save("a.png")
    Path("labels.txt").write_text("\n".join(map(str, range(32))))
    Path("config.json").write_text('{"size": 8}')
    images = ["--preprocess", home / "config.json", "--calibration", home / "a.png", "--device", "cpu"]
    tenon("quantize", home / "m.onnx", "-o", home / "q.onnx", *images, "--write-calibration-cache", home / "cache")
    build = ["build", home / "m.onnx", "--precision", "int8", "--labels", home / "labels.txt", "--arch", "sm_80"]
    tenon(*build, *images, "-o", home / "a.engine")
    tenon(*build, "--calibration-cache", home / "cache", "--device", "cpu", "-o", home / "b.engine")
    tenon("explore", home / "m.onnx", "-o", home / "p.html", *CROSS)
    assert with_the_folder("q.onnx", "cache", "a.engine", "b.engine", "p.html") == []


def test_an_exporters_stack_traces(tenon, home):
    def model_with(note):
        def noted(*parts):
            for part in parts if note else ():
                part.doc_string = note
                part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=note)
            return parts[0]

        def port(name):
            return noted(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8]))

        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
        function = helper.make_function(
            "own", "F", ["a"], ["b"], [noted(helper.make_node("Neg", ["a"], ["b"]))], opsets
        )
        call = noted(helper.make_node("F", ["x"], ["z"], domain="own"))
        branch = noted(helper.make_graph([call], "branch", [], [port("z")]))
        choice = noted(helper.make_node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch))
        yes = noted(numpy_helper.from_array(np.array(True), "yes"))
        graph = noted(helper.make_graph([choice], "g", [port("x")], [port("y")], [yes]))
        model = helper.make_model(graph, opset_imports=opsets, functions=[noted(function)], ir_version=10)
        helper.set_model_props(model, {"licence": "kept"})
        return model.SerializeToString()

    Path("m.onnx").write_bytes(model_with(f"{home}/model.py(12): forward\n" * 9))
    tenon("build", "m.onnx", "-o", "m.engine", *CROSS)
    assert with_the_folder("m.onnx", "m.engine") == ["m.onnx"]
    assert model_with("") in Path("m.engine").read_bytes()
