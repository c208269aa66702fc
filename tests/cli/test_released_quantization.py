"""What the first release made of `float_model()`, which every later one must take. None of it is ever made again.

With five copies of X in samples.npz, it ran:

    tenon quantize float.onnx --calibration samples.npz --method minmax --no-smoothing -o format_1_int8.onnx
        --write-calibration-cache format_1.cache
    tenon build format_1_int8.onnx -o format_1_int8_stripped.engine --precision int8 --arch sm_80,sm_90a --strip
"""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from pages import data_of
from small_models import save_model

MODEL = Path(__file__).with_name("format_1_int8.onnx")
CACHE = Path(__file__).with_name("format_1.cache")
ENGINE = Path(__file__).with_name("format_1_int8_stripped.engine")
# Each column's largest is 127 steps of 1/128, and each input is a number of steps of 1/64, so int8 holds both exactly.
WEIGHTS = np.float32(np.vstack([np.full(32, 127), np.arange(31 * 32).reshape(31, 32) * 37 % 255 - 127]) / 128)
X = np.float32((np.arange(8 * 32).reshape(8, 32) * 53 % 255 - 127) / 64)
FOR_SM_80 = ("--precision", "int8", "--device", "cpu", "--arch", "sm_80")


def float_model():
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "product")]
    return save_model("float.onnx", nodes, {"x": ("f4", [8, 32])}, {"y": ("f4", [8, 32])}, {"w": WEIGHTS})


def product_of(tenon, file, *flags, **options):
    """X is a quarter of a step off its grid, so only a run that rounds it by the stored scale gives X @ WEIGHTS."""
    np.savez("in.npz", x=X + np.float32(1 / 256))
    result = tenon("run", file, "--inputs", "in.npz", "--outputs", "out.npz", *flags, **options)
    return np.load("out.npz")["y"], result.stderr


def assert_is_the_product(y):
    """The sums are exact, but may be stored in fp16."""
    np.testing.assert_allclose(y, X @ WEIGHTS, rtol=2**-11)


def inspected(tenon, engine):
    found = json.loads(tenon("inspect", engine, "--layers", "--json").stdout)
    return found["timing_only"], [layer["precision"] for layer in found["plans"][0]["layers"]][-1]


def test_the_model_runs_and_builds_in_8_bits(tenon, device):
    assert_is_the_product(product_of(tenon, MODEL, "--device", device)[0])
    tenon("build", MODEL, "-o", "model.engine", *FOR_SM_80)
    assert inspected(tenon, "model.engine") == (False, "int8")


def test_the_cache_gives_its_scales(tenon, device):
    tenon("build", float_model(), "-o", "model.engine", "--calibration-cache", CACHE, *FOR_SM_80)
    assert inspected(tenon, "model.engine") == (False, "int8")
    assert_is_the_product(product_of(tenon, "model.engine", "--device", device)[0])


@pytest.mark.parametrize("capability", [86, 90])
def test_the_stripped_engine_is_not_taken_for_one_with_made_up_scales(tenon, stand_in, capability):
    """It does not record which it is, so it runs with a warning."""
    assert inspected(tenon, ENGINE) == (None, "int8")
    y, warning = product_of(tenon, ENGINE, env=stand_in(capability=capability) | {"TENON_NVRTC": "none"})
    assert y.shape == (8, 32)
    assert "scales" in warning


def test_the_stripped_engine_multiplies_on_a_gpu(tenon, device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    assert_is_the_product(product_of(tenon, ENGINE, "--device", device)[0])


def test_reports_name_the_stripped_engines_primitives_and_methods(tenon, stand_in):
    tenon("explore", ENGINE, "-o", "page.html", "--device", "cpu", "--arch", "sm_80")
    assert [layer["method"] for layer in data_of("page.html")["engines"][0]["layers"]] == ["generic", "thin"]
    flags = ["--exportLayerInfo=layers.json", "--skipInference"]
    tenon("trtexec", f"--loadEngine={ENGINE}", *flags, env=stand_in(capability=80))
    layers = json.loads(Path("layers.json").read_text(encoding="utf-8"))["Layers"]
    assert [layer["LayerType"] for layer in layers] == ["map", "matmul"]
