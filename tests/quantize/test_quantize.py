"""What `tenon quantize` writes, with ONNX Runtime as the judge."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from quantizable_models import (
    Net,
    Quantized,
    convolutional,
    held_out_error,
    outputs_of,
    random_samples,
    save_samples,
    transformer,
)

NO_BUDGET = ("--max-error", "10")
LAYERS = ["a", "b", "shortcut", "c", "d", "e", "y"]


def assert_error_is_real(report, samples, name="y"):
    """Values on the edge of a step may round either way, so two runtimes agree only closely."""
    assert report["error"] == pytest.approx(held_out_error("model.onnx", "out.onnx", samples, name), rel=0.25)


def test_tensors_stay_in_8_bits_between_layers(quantize, samples):
    report = quantize(*NO_BUDGET)
    model = Quantized("out.onnx")
    assert [name for name, layer in report["layers"].items() if layer["quantized"]] == LAYERS
    assert "depthwise" in report["layers"]["depthwise"]["reason"]
    assert "input channels" in report["layers"]["stem"]["reason"]
    shared = {"c.silu", "left", "right", "residual", "joined"}
    assert set(model.grids) == {"stem.relu", "pool", "a.relu", "shortcut", "block", "flat"} | shared
    assert len({float(model.grids[name][0]) for name in shared}) == 1
    assert model.grids["stem.relu"] == model.grids["pool"]
    assert (model.grids["block"][1].dtype, model.grids["block"][1]) == (np.uint8, 0)
    assert model.reads_rounded("residual", 0) and not model.reads_rounded("residual", 1)
    assert "norm" not in model.nodes
    for name in LAYERS:
        steps, scales, zeros = model.weights(name)
        assert (steps.dtype, scales.shape, zeros.any()) == (np.int8, steps.shape[:1], False)
        assert (np.abs(steps).reshape(len(steps), -1).max(1) == 127).all()
    assert {entry.key: entry.value for entry in model.model.metadata_props}["author"] == "Ada"
    assert report["samples"] == {"calibration": 16, "analysis": 16, "held_out": 4}


@pytest.mark.parametrize(
    ("flags", "most"),
    [
        ("", 0.02),
        ("--method minmax", 0.02),
        ("--method entropy", 0.05),
        ("--method percentile --percentile 99.9", 0.05),
        ("--method mse --weights per-tensor", 0.02),
        ("--activations symmetric --no-bias-correction", 0.04),
        ("--activations zero-point", 0.02),
        ("--precision fp8", 0.08),
    ],
)
def test_every_method_runs_in_onnxruntime_with_the_error_reported(quantize, samples, flags, most):
    report = quantize(*flags.split(), *NO_BUDGET)
    assert_error_is_real(report, samples)
    assert 0 < report["error"] < most
    model = Quantized("out.onnx")
    types = {zero.dtype.name for _, zero in model.grids.values()}
    for word, dtype in (("symmetric", "int8"), ("zero-point", "uint8"), ("fp8", "float8_e4m3fn")):
        assert word not in flags or types == {dtype}
    assert (model.weights("b")[1].ndim == 0) == ("per-tensor" in flags)
    if "--method" in flags:
        assert {report["layers"][name]["input"]["method"] for name in LAYERS} == {flags.split()[1]}

    # As users run it, with Q/DQ fused into integer kernels.
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    (fused,) = onnxruntime.InferenceSession("out.onnx", settings).run(None, {"x": samples[0]})
    expected = outputs_of("model.onnx", samples[:1])
    assert np.linalg.norm(fused - expected) < 2 * most * np.linalg.norm(expected)


@pytest.mark.parametrize("source", [("--calibration", "samples"), ("--timing-only",)])
def test_a_convolution_after_silu_gets_a_zero_point_unmeasured(quantize, source):
    net = Net(["batch", 16, 8, 8])
    wide = net.add("Mul", "wide", net.conv("first", "x", 16, 16), np.array(8.0))
    net.conv("y", net.conv("linear", net.silu("silu", wide), 16, 16), 16, 16)
    net.save("model.onnx", {"y": (np.float32, 4)})
    save_samples(random_samples(10, 16, 8, 8))
    quantize(*(["--no-analysis"] if "samples" in source else []), source=source)
    zeros = {name: zero for name, (_, zero) in Quantized("out.onnx").grids.items()}
    assert zeros["silu"].dtype == np.uint8 and 0 < zeros["silu"] < 32
    assert (zeros["linear"].dtype, zeros["linear"]) == (np.int8, 0)


@pytest.mark.parametrize("flags", [NO_BUDGET, ("--no-analysis",), ("--timing-only",)])
def test_a_bottlenecks_shortcut_shares_the_scale_of_its_last_sums(quantize, flags):
    net = Net(["batch", 16, 8, 8])
    x = net.add("Relu", "start", net.conv("first", "x", 16, 16))
    hidden = net.add("Relu", "hidden", net.conv("middle", x, 16, 32))
    total = net.add("Add", "sum", net.conv("last", hidden, 32, 64, size=1), net.conv("shortcut", x, 16, 64, size=1))
    net.conv("y", net.add("Relu", "block", total), 64, 16)
    net.constants["last.1"][3] = net.constants["shortcut.1"][3:5] = 0
    net.save("model.onnx", {"y": (np.float32, 4)})
    samples = random_samples(20, 16, 8, 8)
    save_samples(samples)
    if "--timing-only" in flags:
        quantize(source=flags)
    else:
        assert_error_is_real(quantize(*flags), samples)
        assert held_out_error("model.onnx", "out.onnx", samples) < 0.03
    model = Quantized("out.onnx")
    assert "shortcut" not in model.grids
    units = [model.grids[tensor][0] * model.weights(name)[1] for name, tensor in (("last", hidden), ("shortcut", x))]
    np.testing.assert_allclose(*units, rtol=2**-21)


def test_minmax_reaches_the_largest_value(quantize, samples):
    report = quantize("--method", "minmax", "--no-analysis", "--no-smoothing")
    model = onnx.load("model.onnx")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("block"))
    onnx.save(model, "exposed.onnx")
    largest = outputs_of("exposed.onnx", np.delete(samples, np.s_[4::5], 0), "block").max()
    assert report["layers"]["c"]["input"]["scale"] == pytest.approx(largest / 255, rel=0.005)


@pytest.mark.parametrize("options", [{"opset": 9}, {"dtype": np.float16}, {"batch": 1}])
def test_other_forms_of_model(quantize, options):
    convolutional(**options).save("model.onnx")
    samples = random_samples(10, 3, 16, 16, dtype=options.get("dtype", np.float32))
    save_samples(samples)
    assert quantize()["quantized_layers"] == len(LAYERS)
    Quantized("out.onnx")
    assert held_out_error("model.onnx", "out.onnx", samples) < 0.03


def chain_with_a_fragile_layer(name="fragile"):
    """One channel of that layer's input is a thousand times the others, and its weights undo that."""
    net = Net(["batch", 16, 8, 8])
    sizes = np.where(np.arange(16) == 0, 1000.0, 1.0).reshape(16, 1, 1)
    x = net.add("Mul", "uneven", net.add("Relu", "relu", net.conv("first", "x", 16, 16)), sizes)
    x = net.add("Relu", "relu2", net.conv(name, x, 16, 16))
    net.constants[f"{name}.1"] /= sizes.astype(np.float32)
    net.conv("y", x, 16, 16)
    net.save("model.onnx", {"y": ("f4", 4)})
    samples = random_samples(20, 16, 8, 8)
    save_samples(samples)
    return samples


def test_the_layer_that_hurts_stays_in_float(quantize):
    samples = chain_with_a_fragile_layer()
    report = quantize("--no-smoothing")
    assert [layer["quantized"] for layer in report["layers"].values()] == [True, False, True]
    assert report["layers"]["fragile"]["error"] > 10 * report["layers"]["y"]["error"]
    assert_error_is_real(report, samples)
    assert quantize("--no-smoothing", *NO_BUDGET)["quantized_layers"] == 3


def test_tighter_budgets_are_met_with_fewer_layers(quantize, samples):
    everything = quantize(*NO_BUDGET)
    counts = [everything["quantized_layers"]]
    for share in (0.7, 0.4):
        budget = share * everything["error"]
        report = quantize("--max-error", f"{budget:f}")
        assert report["error"] <= budget
        assert_error_is_real(report, samples)
        counts.append(report["quantized_layers"])
    assert counts[0] > counts[1] >= counts[2] > 0


def test_a_layer_left_in_float_reads_floats(quantize, samples):
    report = quantize("--keep-float", "[ad]", *NO_BUDGET)
    model = Quantized("out.onnx")
    assert "a.relu" in model.grids and not model.reads_rounded("a", 1) and not model.reads_rounded("d", 1)
    assert_error_is_real(report, samples)
    quantize("--keep-float", "c", *NO_BUDGET)
    assert "block" not in Quantized("out.onnx").grids


def test_the_table_and_the_plot_show_every_layer(attempt):
    name = "</text><script>&\x1b[2J"
    chain_with_a_fragile_layer(name)
    table = attempt("--plot", "plot.svg", "--no-smoothing", check=True).stdout
    assert "\x1b" not in table and "float: the outputs' error would pass" in table and "2 of 3 layers in int8" in table
    root = ElementTree.fromstring(Path("plot.svg").read_text())
    bars = {bar[0].text: float(bar.get("width")) for bar in root if bar.tag.endswith("rect") and len(bar)}
    assert len(bars) == 3 and max(bars, key=bars.get) == name.replace("\x1b", "\\x1b")


def test_bias_correction_removes_the_shift(quantize):
    net = Net(["batch", 64])
    net.add("MatMul", "y", "x", net.normal(64, 16))
    net.save("model.onnx")
    # The rounding of the weights, times this mean, is the same error in every sample.
    samples = 5 + random_samples(50, 64) / 50
    save_samples(samples)
    plain, corrected = (quantize(*flags, *NO_BUDGET) for flags in (["--no-bias-correction"], []))
    assert corrected["error"] < 0.7 * plain["error"]
    assert_error_is_real(corrected, samples)


@pytest.mark.parametrize("norm_first", [True, False])
def test_transformers_are_smoothed_and_keep_attention_and_the_stream_in_float(quantize, norm_first):
    transformer(norm_first).save("model.onnx", {"y": ("f4", 3)})
    samples = [random_samples(1, 8 + index, 32)[0] for index in range(20)]
    save_samples(samples)
    plain, report = (quantize(*flags, *NO_BUDGET) for flags in (["--no-smoothing"], []))
    assert report["error"] < plain["error"] / 4
    assert_error_is_real(report, samples)
    model = Quantized("out.onnx")
    assert list(report["layers"]) == ["q", "k", "v", "out", "up", "down"]
    assert {name.removesuffix("_smoothed") for name in model.grids} == {"norm1", "mixed", "norm2", "hidden"}
    # A norm that the stream reads too cannot take the division.
    assert "norm2" in model.grids and ("norm1" in model.grids) == norm_first
    assert not any(model.reads_rounded(node, index) for node in ("scores", "mixed", "stream", "y") for index in (0, 1))


def chain_with_an_uneven_channel(activation):
    net = Net(["batch", 16, 8, 8])
    net.conv("y", net.add(activation, "active", net.conv("first", "x", 16, 16)), 16, 16)
    net.constants["first.1"][0] *= 100
    net.constants["y.1"][:, 0] /= 100
    net.save("model.onnx", {"y": ("f4", 4)})
    samples = random_samples(20, 16, 8, 8)
    save_samples(samples)
    return samples


def test_uneven_channels_between_convolutions_are_smoothed(quantize):
    samples = chain_with_an_uneven_channel("Relu")
    plain, report = (quantize(*flags, *NO_BUDGET) for flags in (["--no-smoothing"], []))
    assert report["smoothed_tensors"] == 1 and report["error"] < plain["error"] / 4
    assert_error_is_real(report, samples)
    assert "Mul" not in {node.op_type for node in Quantized("out.onnx").nodes.values()}


def residual_network():
    """Two residual blocks, the first with a projection."""
    net = Net(["batch", 16, 8, 8])
    x = net.add("Relu", "stream1", net.add("Add", "sum1", net.conv("shortcut", "x", 16, 16, 1), branch(net, "a", "x")))
    net.add("Relu", "stream2", net.add("Add", "sum2", x, branch(net, "b", x)))
    return net


def branch(net, name, x):
    return net.conv(f"{name}2", net.add("Relu", f"{name}.relu", net.conv(f"{name}1", x, 16, 16, 1)), 16, 16, 1)


def test_a_residual_stream_is_smoothed_as_a_whole(quantize):
    net = residual_network()
    net.add("Flatten", "flat", net.add("GlobalAveragePool", "pooled", "stream2"))
    net.add("Mul", "y", "flat", np.where(np.arange(16) == 0, 0.01, 1))
    for writer in ("shortcut", "a2", "b2"):
        net.constants[f"{writer}.1"][0] *= 100
    net.constants["b1.1"][:, 0] /= 100
    net.save("model.onnx")
    samples = random_samples(40, 16, 8, 8)
    save_samples(samples)
    plain, report = (quantize(*flags, *NO_BUDGET) for flags in (["--no-smoothing"], []))
    assert report["error"] < plain["error"] / 4
    assert_error_is_real(report, samples)
    # Only the head, which has no weights to take the factors, needs a new node.
    products = [node.input[0] for node in Quantized("out.onnx").nodes.values() if node.op_type == "Mul"]
    assert products == ["stream2", "flat"]


def test_an_activation_that_no_factor_passes_gets_a_mul(quantize):
    samples = chain_with_an_uneven_channel("Softplus")
    plain, report = (quantize(*flags, *NO_BUDGET) for flags in (["--no-smoothing"], []))
    assert report["error"] < plain["error"] / 4 and "active_smoothed" in Quantized("out.onnx").grids
    assert_error_is_real(report, samples)


def test_fp8_channels_with_large_means_are_centred(quantize):
    net = residual_network()
    for name in ("shortcut", "a1", "b1"):
        net.constants[f"{name}.2"] += 30
    for name in ("a2", "b1", "b2"):
        net.constants[f"{name}.2"] -= 30 * net.constants[f"{name}.1"].sum((1, 2, 3))
    net.add("Sub", "y", "stream2", 30.0)
    net.save("model.onnx", {"y": ("f4", 4)})
    samples = random_samples(20, 16, 8, 8)
    save_samples(samples)
    plain, report = (quantize("--precision", "fp8", *flags, *NO_BUDGET) for flags in (["--no-smoothing"], []))
    assert report["smoothed_tensors"] == 4 and report["error"] < plain["error"] / 4
    assert_error_is_real(report, samples)


@pytest.mark.parametrize(("lead", "budget"), [(0, 0.05), (100, 0.14)])
def test_a_classifier_that_is_sure_gets_a_larger_budget(quantize, lead, budget):
    net = convolutional()
    net.constants["y.1"][:2], net.constants["y.2"][:2] = net.constants["y.1"][0], (10 + lead, 10)
    net.save("model.onnx")
    Path("samples").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (15, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(f"samples/{index}.png")
    assert quantize()["max_error"] == budget
    assert quantize("--max-error", "0.12")["max_error"] == 0.12


def test_parts_of_very_different_sizes_do_not_share_a_scale(quantize):
    net = Net(["batch", 16, 8, 8])
    small = net.add("Relu", "small", net.conv("first", "x", 16, 16))
    large = net.add("Mul", "large", net.add("Relu", "relu", net.conv("second", small, 16, 16)), 100.0)
    net.conv("y", net.add("Concat", "joined", small, large, axis=1), 32, 16)
    net.save("model.onnx", {"y": ("f4", 4)})
    samples = random_samples(20, 16, 8, 8)
    save_samples(samples)
    report = quantize()
    grids = Quantized("out.onnx").grids
    assert report["quantized_layers"] == 3 and grids["large"] == grids["joined"]
    assert grids["small"][0] < grids["joined"][0] / 20
    assert_error_is_real(report, samples)


def test_an_output_that_is_picked_is_measured_before_the_pick(quantize, samples):
    plain = quantize(*NO_BUDGET)
    net = convolutional()
    best = net.add("ArgMax", "best", "y", axis=1, keepdims=0)
    net.linear("after", net.add("Gather", "row", net.normal(10, 16), best), 16, 16)
    net.save("model.onnx")
    report = quantize(*NO_BUDGET)
    assert report["error"] == pytest.approx(plain["error"], rel=0.25)
    assert "cannot be measured" in report["layers"]["after"]["reason"]


def test_weights_that_are_computed_or_shared(quantize):
    net = Net(["batch", 32])
    weights = net.add("Transpose", "weights", net.normal(32, 32, fan_in=32))
    net.add("MatMul", "y", net.add("Relu", "relu", net.add("MatMul", "first", "x", weights)), weights)
    for node in net.nodes:
        node.name = "same" if node.op_type == "MatMul" else ""
    net.save("model.onnx")
    save_samples(random_samples(10, 32))
    assert quantize(*NO_BUDGET)["quantized_layers"] == 2
    assert [value.dtype for value in Quantized("out.onnx").constants.values() if value.ndim == 2] == [np.int8]
