"""`tenon prune --pattern 2:4`."""

import json

import numpy as np
import pytest
from edited_models import initializers, load_checked, save_typed
from onnx_models import node, random_floats, run_onnxruntime

SHAPES = {"stem": (16, 3, 3, 3), "conv": (16, 16, 3, 3), "grouped": (16, 8, 1, 1), "gemm": (32, 256), "matmul": (32, 8)}
DEPTH_AXES = {"conv": 1, "grouped": 1, "gemm": 1, "matmul": 0}


def save_network(dtype=np.float32):
    nodes = [
        node("Conv", ["x", "stem"], ["a"], name="stem"),
        node("Conv", ["a", "conv"], ["b"], name="conv"),
        node("Conv", ["b", "grouped"], ["c"], name="grouped", group=2),
        node("Flatten", ["c"], ["flat"]),
        node("Gemm", ["flat", "gemm"], ["d"], name="gemm", transB=1),
        node("Relu", ["d"], ["e"]),
        node("MatMul", ["e", "matmul"], ["y"], name="matmul"),
    ]
    weights = {name: (random_floats(*shape) / 4).astype(dtype) for name, shape in SHAPES.items()}
    samples = random_floats(400, 3, 8, 8).astype(dtype)
    np.savez("samples.npz", x=samples)
    return save_typed(nodes, {"x": samples}, constants=weights, shapes={"x": ["n", 3, 8, 8]})


def prune(tenon, *flags, model="model.onnx", output="out.onnx"):
    report = json.loads(tenon("prune", model, "--pattern", "2:4", *flags, "-o", output, "--json").stdout)
    return load_checked(output), report


def in_fours(weights, name):
    return np.moveaxis(weights[name], DEPTH_AXES[name], -1).reshape(-1, 4)


def test_without_samples_keeps_the_largest_two(tenon):
    before = initializers(save_network())
    model, report = prune(tenon)
    after = initializers(model)
    np.testing.assert_array_equal(after["stem"], before["stem"])
    for name in DEPTH_AXES:
        fours = in_fours(before, name)
        is_large = np.abs(fours).argsort().argsort() >= 2
        np.testing.assert_array_equal(in_fours(after, name), fours * is_large)
    assert report["parameters"] == sum(np.count_nonzero(weights) for weights in after.values())
    assert report["layers"][0]["reason"] == "3 input channels are not a multiple of 4"
    assert report["needs_fine_tuning"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_refitting_keeps_the_pattern_and_most_of_the_output(tenon, dtype):
    original = save_network(dtype)
    plain, _ = prune(tenon)
    model, report = prune(tenon, "--calibration", "samples.npz")
    for name in DEPTH_AXES:
        assert np.count_nonzero(in_fours(initializers(model), name), axis=1).max() == 2

    unseen = {"x": random_floats(200, 3, 8, 8, seed=1).astype(dtype)}
    expected, *results = (run_onnxruntime(one, unseen)["y"].astype(np.float64) for one in (original, plain, model))
    plain_error, error = (np.sqrt(np.mean((result - expected) ** 2)) / expected.std() for result in results)
    assert error < 0.7 * plain_error
    assert report["error"] == pytest.approx(error, rel=0.2)


def test_a_sparse_model_stays_as_it_is(tenon):
    save_network()
    once, _ = prune(tenon)
    twice, report = prune(tenon, "--calibration", "samples.npz", "--samples", "50", model="out.onnx", output="2.onnx")
    for name in DEPTH_AXES:
        np.testing.assert_allclose(initializers(twice)[name], initializers(once)[name], atol=1e-3)
    assert (report["same_top_class"], report["needs_fine_tuning"]) == (1, False)


def test_excluded_layers_stay_dense(tenon):
    before = initializers(save_network())
    model, report = prune(tenon, "--exclude", "g*", "--calibration", "samples.npz", "--samples", "1")
    assert [layer["name"] for layer in report["layers"] if layer["pruned"]] == ["conv", "matmul"]
    np.testing.assert_array_equal(initializers(model)["gemm"], before["gemm"])
