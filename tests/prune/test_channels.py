"""`tenon prune --channels`.

Half of each layer's channels here are dead, at random places. Removing half must then change no result, which holds
only if every reader of a channel loses the same one.
"""

import json

import numpy as np
import pytest
from edited_models import initializers, integers, load_checked, refusal, save_typed
from onnx_models import node, random_floats, run_onnxruntime

X = random_floats(2, 3, 6, 6)


class Net:
    def __init__(self):
        self.nodes, self.constants, self.random = [], {}, np.random.default_rng(0)

    def alive(self, count=16):
        return self.random.permutation(count) % 2 == 0

    def constant(self, values):
        self.constants[name := f"constant{len(self.constants)}"] = values
        return name

    def weights(self, *shape, alive=True, axis=0):
        values = self.random.uniform(0.2, 1, shape) * self.random.choice([-1, 1], shape) / np.prod(shape[1:]) ** 0.5
        return self.constant(np.moveaxis(np.moveaxis(values, axis, -1) * alive, -1, axis).astype(np.float32))

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"{kind}{len(self.nodes)}" + "'" * i for i in range(outputs)]
        self.nodes.append(node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def conv(self, x, inputs, alive, size=1, group=1):
        filters = self.weights(len(alive), inputs // group, size, size, alive=alive)
        return self.op("Conv", x, filters, self.weights(len(alive), alive=alive), pads=[size // 2] * 4, group=group)

    def head(self, x, inputs):
        return self.conv(x, inputs, np.ones(5))

    def save(self, y, opset=18):
        shapes = {"x": ["n", *X.shape[1:]]}
        return save_typed(self.nodes, {"x": X}, [y], constants=self.constants, shapes=shapes, opset=opset)


def residual(net):
    trunk = net.alive()
    x = net.op("Relu", net.conv("x", 3, trunk, 3))
    branch = net.conv(net.op("Relu", net.conv(x, 16, net.alive(32))), 32, trunk, 3)
    return net.head(net.op("Add", x, branch), 16), [8, 16, 8, 5]


def depthwise_and_gate(net):
    wide = net.alive()
    x = net.conv(net.op("Clip", net.conv("x", 3, wide), net.constant(np.float32(0))), 16, wide.repeat(2), 3, group=16)
    pooled = net.op("ReduceMean", x, net.constant(integers(2, 3)))
    gate = net.op("Sigmoid", net.conv(net.op("Relu", net.conv(pooled, 32, net.alive())), 16, wide.repeat(2)))
    return net.head(net.op("Mul", x, gate), 32), [8, 16, 8, 16, 5]


def c2f(net, split=True):
    halves = net.alive(), net.alive()
    x = net.conv("x", 3, np.concatenate(halves))
    x = net.op("Mul", x, net.op("Sigmoid", x))
    if split:
        first, second = net.op("Split", x, axis=1, num_outputs=2, outputs=2)
    else:
        bounds = [(0, 16, 1), (-16, 1 << 40, -3)]
        first, second = (net.op("Slice", x, *(net.constant(integers(n)) for n in part)) for part in bounds)
    third = net.op("Add", second, net.conv(second, 16, halves[1], 3))
    return net.head(net.op("Concat", first, "x", second, third, axis=1), 51), [16, 8, 5]


def c2f_by_slices(net):
    return c2f(net, split=False)


def up_and_down(net):
    x = net.conv("x", 3, net.alive())
    x = net.op("Resize", x, "", net.constant(np.float32([1, 1, 2, 2])))
    x = net.op("MaxPool", net.op("Pad", x, net.constant(integers(0, 0, 1, 1, 0, 0, 1, 1))), kernel_shape=[2, 2])
    x = net.op("PRelu", x, net.weights(16, 1, 1))
    x = net.op("ConvTranspose", x, net.weights(16, 16, 2, 2, alive=net.alive(), axis=1), strides=[2, 2])
    return net.head(x, 16), [8, 8, 5]


def flattened(net):
    x = net.op("Reshape", net.conv("x", 3, net.alive()), net.constant(integers(-1, 16 * 36)))
    x = net.op("Relu", net.op("Gemm", x, net.weights(32, 16 * 36, alive=net.alive(32)), transB=1))
    return net.op("Gemm", x, net.weights(32, 5)), [8, 16, 5]


def tokens(net):
    x = net.op("Reshape", net.conv("x", 3, net.alive()), net.constant(integers(0, 0, -1)))
    hidden = net.alive(32)
    x = net.op("MatMul", net.op("Transpose", x, perm=[0, 2, 1]), net.weights(16, 32, alive=hidden, axis=1))
    x = net.op("Add", net.weights(32, alive=hidden), x)
    return net.op("MatMul", net.op("Mul", x, net.op("Erf", x)), net.weights(32, 5)), [8, 16, 5]


def shared_weights(net):
    filters = net.weights(16, 3, 1, 1, alive=net.alive())
    pinned = net.op("Softmax", net.op("Conv", "x", filters), axis=1)
    free = net.op("Conv", net.op("Neg", "x"), filters)
    return net.head(net.op("Concat", pinned, free, axis=1), 32), [16, 8, 5]


def grouped(net):
    x = net.conv(net.conv("x", 3, net.alive()), 16, net.alive(), group=2)
    return net.head(net.conv(x, 16, net.alive()), 16), [16, 16, 8, 5]


def prune(tenon, *flags):
    report = json.loads(tenon("prune", "model.onnx", *flags, "-o", "out.onnx", "--json").stdout)
    return load_checked(), report, [layer["channels"] for layer in report["layers"]]


def assert_same_results(model, original):
    (actual,), (expected,) = (run_onnxruntime(one, {"x": X}).values() for one in (model, original))
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.ptp(expected))


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize(
    "network",
    [residual, depthwise_and_gate, c2f, c2f_by_slices, up_and_down, flattened, tokens, shared_weights, grouped],
)
def test_dead_channels_go_without_a_trace(tenon, network, with_samples):
    net = Net()
    y, expected_channels = network(net)
    original = net.save(y)
    np.savez("samples.npz", x=random_floats(40, 3, 6, 6))
    model, report, channels = prune(tenon, "--channels", "0.5", *["--calibration", "samples.npz"] * with_samples)
    assert channels == expected_channels
    assert_same_results(model, original)
    assert report["parameters"] == sum(w.size for w in initializers(model).values() if w.dtype == np.float32)
    assert not report["needs_fine_tuning"]


def test_ranks_by_batch_norm_scale_at_an_old_opset(tenon):
    net = Net()
    alive, ones = net.alive(), np.ones(16, np.float32)
    # The dead channels have the largest filters, even with the scale folded in.
    scale, variance = np.float32(np.where(alive, 1, 0.1)), np.float32(np.where(alive, 1, 1e-4))
    statistics = [net.constant(values) for values in (scale, -1000 * np.float32(~alive), 0 * ones, variance)]
    x = net.op("Relu", net.op("BatchNormalization", net.conv("x", 3, ones), *statistics))
    original = net.save(net.head(x, 16), opset=11)
    assert_same_results(prune(tenon, "--channels", "50%", "--rank", "batch-norm")[0], original)
    assert prune(tenon, "--channels", "50%", "--rank", "norm")[1]["needs_fine_tuning"]


def test_refitting_makes_up_for_channels_that_others_determine(tenon):
    net = Net()
    net.save(net.head(net.conv("x", 3, np.ones(16)), 16))
    np.savez("samples.npz", x=random_floats(40, 3, 6, 6))
    _, plain, _ = prune(tenon, "--channels", "0.5")
    _, refitted, _ = prune(tenon, "--channels", "0.5", "--calibration", "samples.npz")
    assert (plain["error"] > 0.2, refitted["error"] < 0.02) == (True, True)
    assert refitted["samples"] == {"fitted": 32, "held_out": 8}
    assert (plain["operations_before"], plain["operations"]) == (2 * 36 * 16 * (3 + 5), 2 * 36 * 8 * (3 + 5))
    assert "will need fine-tuning" in tenon("prune", "model.onnx", "--channels", "0.5", "-o", "out.onnx").stdout


def test_keeps_multiples_and_excluded_layers(tenon):
    net = Net()
    net.save(residual(net)[0])
    assert prune(tenon, "--channels", "0.3")[2] == [8, 24, 8, 5]
    assert prune(tenon, "--channels", "0.3", "--multiple", "1")[2] == [11, 22, 11, 5]
    assert prune(tenon, "--channels", "0.99", "--multiple", "4", "--exclude", "Conv0")[2] == [16, 4, 16, 5]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "either --channels or --pattern"),
        ("--channels 25", 2, "between 0 and 1"),
        ("--channels nan", 2, "between 0 and 1"),
        ("--pattern 1:4", 2, "2:4"),
        ("--pattern 2:4 --rank norm", 2, "goes with --channels"),
        ("--channels 0.5 --rank activation", 2, "--calibration"),
        ("--channels 0.5 --rank batch-norm", 1, "no batch norm"),
        ("--channels 0.5 --exclude nothing", 1, "matches 'nothing'"),
        ("--channels 0.01", 1, "leaves none to remove"),
        ("--channels 0.5 --calibration empty", 1, "no samples"),
        ("--channels 0.5 --calibration nan.npz", 1, "nan.npz"),
        ("--channels 0.5 --calibration narrow.npz", 1, "narrow.npz"),
    ],
)
def test_refuses(tenon, tmp_path, flags, status, words):
    net = Net()
    net.save(residual(net)[0])
    (tmp_path / "empty").mkdir()
    np.savez("nan.npz", x=X * np.float32("nan"))
    np.savez("narrow.npz", x=X[..., :5])
    assert words in refusal(tenon, "prune", "model.onnx", *flags.split(), status=status)
