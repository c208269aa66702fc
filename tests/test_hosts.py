"""The README's three lines, each in a process of its own."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import WEIGHTS, linear

from bench.triton.server import PROGRAM, serving

README = Path(__file__).parents[1] / "README.md"
RESULT = WEIGHTS.sum(0).clip(0).tolist()


def line_with(words):
    (line,) = (line.strip() for line in README.read_text().splitlines() if line.startswith("    ") and words in line)
    return line


@pytest.fixture
def output_of(build_folder, tmp_path):
    linear(tmp_path / "model.onnx")
    variables = {
        **os.environ,
        "PATH": f"{build_folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{build_folder / 'python'}{os.pathsep}{os.environ.get('PYTHONPATH', '')}",
        "TENON_CACHE_DIR": str(tmp_path / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    return lambda *words: subprocess.check_output(words, cwd=tmp_path, env=variables, text=True).strip()


def test_onnx_runtime(output_of):
    pytest.importorskip("onnxruntime", minversion="1.30")
    program = f"""
import numpy, onnxruntime, tenon
path = "model.onnx"
{line_with("TenonExecutionProvider")}
print(session.get_providers()[0], session.run(None, {{"x": numpy.ones((1, 4), "f4")}})[0][0].tolist())
"""
    assert output_of(sys.executable, "-c", program) == f"TenonExecutionProvider {RESULT}"


def test_torch_needs_no_import_of_tenon(output_of):
    pytest.importorskip("onnxscript")
    program = f"""
import gc, torch
model = torch.nn.ReLU()
{line_with("torch.compile")}
print(model(torch.tensor([-1.0, 2.0])).tolist(), sum(type(x).__name__ == "_RangedEngine" for x in gc.get_objects()))
"""
    assert output_of(sys.executable, "-c", program) == "[0.0, 2.0] 1"


@pytest.mark.skipif(not PROGRAM.exists(), reason="Triton is not installed: run `tools/setup.sh triton`")
def test_triton(output_of, tmp_path):
    words = shlex.split(output_of("sh", "-c", line_with("tenon triton")))
    with serving(words[1:], tmp_path / "log", {"TENON_CACHE_DIR": tmp_path / "cache"}) as server:
        request = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1] * 4}]}
        assert server.require("models/model/infer", request)["outputs"][0]["data"] == RESULT
