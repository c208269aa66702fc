import inspect
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import tenon
from doc_pages import examples_with

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "plugins"
X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)

BROKEN = """
// tenon: operator com.example.Broken
// tenon: input float x[n...]
// tenon: output float y[n...]
// tenon: launch broken<<<n, 1>>>(x, y)
__global__ void broken(const float* x, float* y) { y[0] = misspelt; }
"""


def scaled_tanh():
    net = tenon.NetworkBuilder()
    x, gain = net.input("x", "float32", [1]), net.input("gain", "float32", [])
    net.output("y", net.op("Mul", net.op("Tanh", x), gain))
    return tenon.Plugin.from_composition("com.example::ScaledTanh", net.finish(), gain=2)


def test_a_composition_in_a_network(device):
    net = tenon.NetworkBuilder()
    plugin = scaled_tanh()
    (y,) = net.custom_op(plugin.name, [("float32", X.shape)], net.input("x", "float32", X.shape), gain=3.0)
    net.output("y", y)
    np.testing.assert_allclose(tenon.load(plugin.add_to(net.finish()), device=device)(X), 3 * np.tanh(X), rtol=1e-5)


def test_one_call_checks_a_plugin(device):
    scaled_tanh().check(lambda x: 2 * np.tanh(x), X, device=device)
    scaled_tanh().check(lambda x, gain: gain * np.tanh(x), X, attributes={"gain": 0.5}, device=device)
    with pytest.raises(AssertionError, match=r"1 of 12 elements, first at \[2, 3\]"):
        scaled_tanh().check(lambda x: 2 * np.tanh(x) + (x == 2), X, device=device)


def test_the_compilers_message_gives_the_line_in_this_file():
    lines = inspect.getsource(sys.modules[__name__]).splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "= misspelt" in text)
    with pytest.raises(tenon.ArgumentError, match=rf"{Path(__file__).name}\({line}\): error.*misspelt"):
        tenon.Plugin.from_cuda(BROKEN).check(lambda x: x, X)


def test_the_manuals_examples(device, monkeypatch):
    (head,) = examples_with("// tenon: operator", "models.md")
    assert head in (EXAMPLES / "rms_norm.cu").read_text()
    monkeypatch.chdir(EXAMPLES)
    for text in examples_with("tenon.Plugin", "models.md"):
        with pytest.raises(tenon.DeviceError, match="compiles, but") if device == "cpu" else nullcontext():
            exec(text, {})


def test_the_pytorch_example(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    command = [sys.executable, EXAMPLES / "torch_custom_op.py", tmp_path / "block.engine", "sm_80"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "matches PyTorch" in result.stdout, result.stderr
