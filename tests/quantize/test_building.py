"""Calibration caches, and the ways to an 8-bit engine."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from quantizable_models import Quantized, held_out_error, outputs_of, transformer
from small_models import assert_refused

FROM_CACHE = {"source": ("--calibration-cache", "cache")}


@pytest.fixture
def cache(quantize, samples):
    """The lines of the file `cache`."""
    quantize("--no-analysis", "--method", "minmax", "--write-calibration-cache", "cache")
    Path("out.onnx").unlink()
    return Path("cache").read_text().splitlines()


def test_a_cache_is_written_and_read_back(quantize, samples, cache):
    assert cache[0] == "TRT-100300-MinMaxCalibration"
    scales = {
        name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (line.split(": ") for line in cache[1:])
    }
    assert {"x", "a", "norm", "sum", "c.silu.gate", "y"} < set(scales)
    assert scales["x"] == pytest.approx(np.abs(np.delete(samples, np.s_[4::5], 0)).max() / 127)
    assert quantize(**FROM_CACHE)["quantized_layers"] == 7
    assert Quantized("out.onnx").grids["block"] == (np.float32(scales["block"]), 0)
    assert held_out_error("model.onnx", "out.onnx", samples) < 0.04


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), (" \n\n", "utf-8")])
def test_a_cache_as_editors_save_it(quantize, cache, ending, encoding):
    clean = quantize(**FROM_CACHE)["layers"]
    lines = ["TRT-8XXX-EntropyCalibration2", *cache[1:], "(Unnamed Layer* 3) [Constant]_output: 3C010204"]
    Path("cache").write_bytes(ending.join(lines).encode(encoding))
    assert quantize(**FROM_CACHE)["layers"] == clean


def test_a_layer_that_the_cache_lacks_stays_in_float(quantize, cache):
    Path("cache").write_text("\n".join(line for line in cache if not line.startswith("a.relu")))
    assert "no scale for 'a.relu'" in quantize(**FROM_CACHE)["layers"]["b"]["reason"]


def test_a_cache_for_another_model_is_refused(attempt, cache):
    other = transformer().save("other.onnx", {"y": ("f4", 3)})
    assert_refused(attempt("--shape", "x=1x8x32", model=other, **FROM_CACHE), "another model", "lacks")
    Path("cache").write_text("\n".join(cache[:4]))
    assert_refused(attempt(**FROM_CACHE), "another model", "no scales for")
    assert not Path("out.onnx").exists()


@pytest.fixture
def build(tenon):
    def call(*flags, model="model.onnx", precision="int8", check=True):
        target = ("--device", "cpu", "--arch", "sm_89", "--kernels", "generic")
        return tenon("build", model, "-o", "model.engine", "--precision", precision, *target, *flags, check=check)

    return call


def engine_output(tenon, sample):
    np.savez("in.npz", x=sample)
    tenon("run", "model.engine", "--inputs", "in.npz", "--outputs", "result.npz", "--device", "cpu")
    return np.load("result.npz")["y"].ravel()


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.03), ("fp8", 0.08)])
def test_an_engine_holds_the_calibrated_model(tenon, build, samples, precision, most):
    result = build("--calibration", "samples", "--layer-precision", "e=fp16", precision=precision)
    assert f"6 of 9 layers in {precision}" in result.stderr
    expected = outputs_of("model.onnx", samples[:1])
    assert 1e-4 < np.linalg.norm(engine_output(tenon, samples[0]) - expected) / np.linalg.norm(expected) < most
    layers = json.dumps(json.loads(tenon("inspect", "model.engine", "--layers", "--json").stdout))
    assert layers.count("not in 8 bits") == 3 and "depthwise layers are no faster" in layers
    assert layers.count(f'"precision": "{precision}"') >= 6


def test_each_source_of_scales_can_be_run_directly(tenon, attempt, samples, cache):
    np.savez("in.npz", x=samples[0])

    def run(model, *flags):
        return tenon("run", model, "--inputs", "in.npz", "--device", "cpu", "--precision", "int8", *flags)

    attempt(check=True, **FROM_CACHE)
    assert run("model.onnx", "--calibration-cache", "cache").stdout == run("out.onnx").stdout
    assert "timing only" in run("model.onnx", "--timing-only").stderr
    assert "timing only" in attempt(source=["--timing-only"], check=True).stderr
    assert "timing only" in run("out.onnx", "--timing-only").stderr
    assert_refused(tenon("run", "out.onnx", "--inputs", "in.npz", "--device", "cpu", check=False), "timing only")


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_no_scales_no_engine(build, attempt, samples, precision):
    assert_refused(build(precision=precision, check=False), "no scales", "--calibration", "--timing-only")
    assert_refused(build("--timing-only", precision="fp16", check=False), "needs --precision", status=2)
    attempt("--no-analysis", "--precision", precision, check=True)
    assert_refused(
        build("--calibration", "samples", model="out.onnx", precision=precision, check=False), "has Q/DQ nodes"
    )
    assert not Path("model.engine").exists()
