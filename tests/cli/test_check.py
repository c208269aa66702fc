"""The check of its own precision that a build makes, and widening after a run has overflowed."""

import json

import numpy as np
import onnx
import pytest
from chained_models import MATRIX, ROWS, WIDTH, chain, node, overflowing
from onnx import TensorProto, helper
from PIL import Image
from small_models import assert_refused, json_lines, save_model

FP16 = ("--precision", "fp16")


@pytest.fixture
def on_gpu(tenon, gpu):
    return lambda *arguments, **options: tenon(*arguments, env=gpu, **options)


@pytest.fixture
def built(on_gpu):
    """Builds generic kernels, and gives what `inspect` says of the check and what the build printed."""

    def call(source, *flags, name="model.engine"):
        result = on_gpu("build", source, "-o", name, "--kernels", "generic", *flags)
        report = json.loads(on_gpu("inspect", name, "--json").stdout)
        return report["check"] | {
            "said": "".join(line for line in result.stderr.splitlines() if " kernels (" not in line)
        }

    return call


@pytest.fixture
def widened(tenon):
    """What the check widens with the CPU standing in, which compiles nothing."""

    def call(model, *flags):
        result = tenon("verify", model, "--device", "cpu", "--json", *flags, check=False)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)["widened"]

    return call


def cancelling(extra=()):
    """y is the small difference that one large product leaves. Its neighbours are sound."""
    generator = np.random.default_rng(0)
    weights = {name: np.linalg.qr(generator.normal(size=(WIDTH, WIDTH)))[0].astype("f4") for name in "abc"}
    nodes = [
        node("MatMul", ["x", "a"], "first", "before"),
        node("Add", ["first", "offset"], "far", "shift"),
        node("MatMul", ["far", "b"], "turned", "turn"),
        node("Sub", ["turned", "back"], "near", "center"),
        node("MatMul", ["near", "c"], "scores" if extra else "y", "after"),
        *extra,
    ]
    weights |= {"offset": np.float32(500), "back": 500 * weights["b"].sum(0)}
    outputs = {"y": ("i8", [ROWS, 1]) if extra else MATRIX}
    return save_model("model.onnx", nodes, {"x": MATRIX}, outputs, weights)


def test_a_sound_model_widens_nothing_and_the_engine_says_where_it_was_checked(built, on_gpu):
    check = built(chain({"a": 2, "b": 1}), *FP16)
    assert (check["passed"], check["widened"], check["inputs"], check["said"]) == (True, [], "seeded", "")
    assert check["gpu"]
    assert 0 < check["error"] < check["tolerance"] == 0.01
    assert f"checked on the {check['gpu']} with seeded inputs" in on_gpu("inspect", "model.engine").stdout


def test_an_overflow_is_widened_announced_saved_and_cached(built, on_gpu):
    for _ in range(2):
        check = built(overflowing(), *FP16)
        assert (check["passed"], check["widened"]) == (True, ["grow", "shrink"])
        assert "2 nodes ('grow', 'shrink')" in check["said"]
    assert json.loads(on_gpu("verify", "model.engine", "--json").stdout)["matches"]
    assert built("model.engine", "--no-check", name="again.engine")["widened"] == ["grow", "shrink"]
    assert built("model.engine", "--precision", "bf16", name="other.engine")["widened"] == []


def test_no_check_skips_it(built, on_gpu):
    check = built(overflowing(), *FP16, "--no-check")
    assert (check["checked"], check["widened"], check["said"]) == (False, [], "")
    assert "not checked" in on_gpu("inspect", "model.engine").stdout


def test_a_layer_precision_wins_and_the_failure_is_said(built):
    check = built(overflowing(), *FP16, "--layer-precision", "grow=fp16")
    assert (check["checked"], check["passed"], check["error"]) == (True, False, None)
    assert "does not cure" in check["said"]


def test_a_plan_for_another_gpu_is_checked_on_the_cpu(built):
    check = built(overflowing(), *FP16, "--device", "cpu", "--arch", "sm_80")
    assert (check["passed"], check["gpu"], check["widened"]) == (True, None, ["grow", "shrink"])


def test_given_inputs_are_the_probes(built, on_gpu):
    model = chain({"a": 1000, "b": 1e-2, "c": 1})
    np.savez("in.npz", x=np.full(MATRIX[1], 500, "f4"))
    check = built(model, *FP16, "--inputs", "in.npz")
    assert (check["inputs"], check["widened"]) == ("given", ["a", "b"])
    np.savez("wrong.npz", x=np.zeros((3, 3), "f4"))
    assert_refused(on_gpu("build", model, "-o", "no.engine", "--inputs", "wrong.npz", check=False), "'x'")


def test_the_fewest_layers_are_widened_at_the_default_precision_too(widened):
    assert widened(cancelling()) == ["center", "turn"]
    assert widened(cancelling(), *FP16) == ["before", "center", "shift", "turn"]


def test_a_model_that_noise_shows_to_be_sensitive_is_also_tried_on_smooth_inputs(widened):
    """Neighbours in a smooth signal differ so little that rounding them spoils their difference."""
    length = 1 << 16
    nodes = [
        node("Add", ["x", "offset"], "far", "shift"),
        node("Conv", ["far", "edge"], "y", "of_far"),
        node("Conv", ["x", "edge"], "z", "of_near"),
    ]
    weights = {"offset": np.float32(500), "edge": np.float32([[[1, -1]]])}
    outputs = dict.fromkeys("yz", ("f4", [1, 1, length - 1]))
    model = save_model("model.onnx", nodes, {"x": ("f4", [1, 1, length])}, outputs, weights)
    assert widened(model) == ["of_far", "of_near"]


@pytest.mark.parametrize(("length", "offset"), [(1000, 20), (1 << 14, 0.5)], ids=["narrow pass", "waveform"])
def test_a_model_that_passes_on_noise_may_also_be_tried_on_smooth_inputs(widened, length, offset):
    nodes = [node("Add", ["x", "offset"], "far", "shift"), node("Conv", ["far", "edge"], "y", "difference")]
    weights = {"offset": np.float32(offset), "edge": np.float32([[[1, -1]]])}
    model = save_model("model.onnx", nodes, {"x": ("f4", [1, 1, length])}, {"y": ("f4", [1, 1, length - 1])}, weights)
    np.savez("noise.npz", x=np.random.default_rng(0).uniform(-1, 1, (1, 1, length)).astype("f4"))
    assert (widened(model, "--inputs", "noise.npz"), widened(model)) == ([], ["difference"])


def test_what_goes_into_an_argmax_is_judged(widened):
    assert widened(cancelling([node("ArgMax", ["scores"], "y", "pick", axis=1)])) == ["center", "turn"]


@pytest.mark.parametrize("kind", ["top-k", "threshold", "nonzero"])
def test_close_calls_widen_nothing(tenon, widened, kind):
    generator = np.random.default_rng(0)
    weights = {"w": generator.normal(size=(WIDTH, 512)).astype("f4"), "k": np.int64([256]), "zero": np.float32(0)}
    nodes = [node("MatMul", ["x", "w"], "scores", "score"), node("Greater", ["scores", "zero"], "on", "on")]
    if kind == "top-k":
        weights["table"] = generator.normal(size=512).astype("f4")
        nodes[1:] = [
            helper.make_node("TopK", ["scores", "k"], ["best", "at"]),
            node("Gather", ["table", "at"], "y", "g"),
        ]
    else:
        nodes.append(node("NonZero", ["on"], "y", "at") if kind == "nonzero" else node("Cast", ["on"], "y", "c", to=1))
    outputs = {"y": ("i8" if kind == "nonzero" else "f4", [None, None])}
    model = save_model("model.onnx", nodes, {"x": ("f4", [64, WIDTH])}, outputs, weights)
    assert widened(model, *FP16) == []
    assert "only by close calls" in tenon("verify", model, *FP16, "--device", "cpu", check=False).stdout


def test_inputs_that_must_be_positive_are_seeded_so(widened):
    weights = {"w": np.eye(WIDTH, dtype="f4") * 300}
    nodes = [node("Log", ["x"], "l", "log"), node("MatMul", ["l", "w"], "a", "a"), node("MatMul", ["a", "w"], "b", "b")]
    model = save_model(
        "model.onnx", [*nodes, node("MatMul", ["b", "w"], "y", "c")], {"x": MATRIX}, {"y": MATRIX}, weights
    )
    assert widened(model, *FP16) == ["b", "c"]


def test_a_model_that_refuses_seeded_inputs_still_builds(built):
    nodes = [node("Add", ["at", "far"], "index", "shift"), node("Gather", ["x", "index"], "y", "pick")]
    inputs = {"x": MATRIX, "at": ("i8", [2])}
    check = built(save_model("model.onnx", nodes, inputs, {"y": ("f4", [2, WIDTH])}, {"far": np.int64(1000)}), *FP16)
    assert not check["checked"]
    assert "seeded inputs did not run" in check["why_not"]
    assert check["why_not"] in check["said"]


def wants_large_inputs():
    """A root that seeded inputs leave with no result, before the layers of `cancelling`."""
    model = onnx.load(cancelling())
    model.graph.node[0].input[0] = "root"
    model.graph.node.insert(0, node("Sqrt", ["less"], "root", "root"))
    model.graph.node.insert(0, node("Sub", ["x", "offset"], "less", "less"))
    onnx.save(model, "model.onnx")
    np.savez("in.npz", x=500 + np.random.default_rng(0).random(MATRIX[1], "f4"))
    return "model.onnx"


def test_nothing_is_rounded_by_default_without_a_check(built):
    check = built(wants_large_inputs())
    assert (check["checked"], {"before", "turn", "after"} <= set(check["widened"])) == (False, True)
    assert "so the products are exact fp32" in check["said"]
    again = built("model.engine", "--inputs", "in.npz", name="again.engine")
    assert (again["passed"], again["widened"]) == (True, [])


def test_inputs_that_give_only_nan_check_nothing(built):
    nodes = [node("MatMul", ["x", "w"], "y", "a")]
    model = save_model("model.onnx", nodes, {"x": MATRIX}, {"y": MATRIX}, {"w": np.eye(WIDTH, dtype="f4")})
    np.savez("nan.npz", x=np.full(MATRIX[1], np.nan, "f4"))
    check = built(model, *FP16, "--inputs", "nan.npz")
    assert not check["checked"]
    assert "no finite result" in check["why_not"]


def test_a_loop_that_seeded_inputs_never_end_is_cut_short(built):
    def ports(**described):
        return [helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in described.items()]

    flag, matrix = (TensorProto.BOOL, []), (TensorProto.FLOAT, MATRIX[1])
    steps = [
        node("Tanh", ["old"], "new", "step"),
        node("ReduceMax", ["new"], "most", "most", keepdims=0),
        node("Less", ["most", "two"], "again", "again"),
    ]
    body = helper.make_graph(
        steps, "body", ports(i=(TensorProto.INT64, []), go=flag, old=matrix), ports(again=flag, new=matrix)
    )
    loop = node("Loop", ["", "yes", "x"], "y", "loop", body=body)
    model = save_model("model.onnx", [loop], {"x": MATRIX}, {"y": MATRIX}, {"two": np.float32(2), "yes": np.bool_(1)})
    assert built(model, *FP16)["passed"]


def test_random_operators_widen_nothing(built):
    nodes = [
        node("MatMul", ["x", "w"], "p", "a"),
        node("RandomNormalLike", ["p"], "r", "r"),
        node("Add", ["p", "r"], "y", "b"),
    ]
    check = built(
        save_model("model.onnx", nodes, {"x": MATRIX}, {"y": MATRIX}, {"w": np.eye(WIDTH, dtype="f4")}), *FP16
    )
    assert (check["passed"], check["widened"]) == (True, [])


def test_a_probe_past_the_budget_is_not_run_on_the_cpu(built):
    square = ("f4", [8192, 8192])
    model = save_model(
        "model.onnx", [node("MatMul", ["x", "x"], "y", "square")], {"x": ("f4", [1, 8192, 8192])}, {"y": square}
    )
    assert "400 G allowed" in built(model, *FP16, "--device", "cpu", "--arch", "sm_80")["why_not"]


def test_quantised_layers_stay_in_8_bits_beside_widened_ones(built, on_gpu):
    weights = {"s": np.float32(0.01), "z": np.int8(0), "q": np.eye(WIDTH, 32, dtype="i1") * 100, "big": np.float32(1e4)}
    weights |= {"w": np.eye(32, WIDTH, dtype="f4") * 1e-3, "v": np.eye(WIDTH, dtype="f4")}
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], "xq", "q"),
        node("DequantizeLinear", ["xq", "s", "z"], "xd", "dq"),
        node("DequantizeLinear", ["q", "big", "z"], "qd", "dw"),
        node("MatMul", ["xd", "qd"], "a", "grow"),
        node("MatMul", ["a", "w"], "b", "shrink"),
        node("MatMul", ["b", "v"], "y", "last"),
    ]
    check = built(save_model("model.onnx", nodes, {"x": MATRIX}, {"y": MATRIX}, weights), "--precision", "int8")
    assert (check["passed"], check["widened"]) == (True, ["grow", "shrink"])
    layers = json.loads(on_gpu("inspect", "model.engine", "--layers", "--json").stdout)["plans"][0]["layers"]
    assert [layer["precision"] for layer in layers if "grow" in layer["nodes"]] == ["int8"]


@pytest.fixture
def fragile():
    """Sound on seeded inputs. in.npz overflows its first three layers, and it gives what they should make of that."""
    np.savez("in.npz", x=np.full(MATRIX[1], 500, "f4"))
    return chain({"a": 1000, "b": 1, "c": 1, "d": 1e-3, "e": 1})


def test_a_run_that_overflows_widens_all_such_layers_at_once_and_runs_again(built, on_gpu, tenon, fragile):
    assert built(fragile, *FP16)["widened"] == []
    result = on_gpu("run", "model.engine", "--inputs", "in.npz", "--outputs", "got.npz")
    assert result.stderr.count("overflowed") == 1
    assert "4 nodes ('a', 'b', 'c', 'd')" in result.stderr
    tenon("run", fragile, "--inputs", "in.npz", "--outputs", "true.npz", "--device", "cpu")
    np.testing.assert_allclose(np.load("got.npz")["y"], np.load("true.npz")["y"], atol=2)
    assert "overflowed" in on_gpu("bench", "model.engine", "--inputs", "in.npz", "--iterations", "1").stderr


@pytest.mark.parametrize("flags", [("--strip",), ("--layer-precision", "a=fp16")])
def test_an_overflow_that_may_not_be_widened_is_an_error(built, on_gpu, fragile, flags):
    built(fragile, *FP16, *flags)
    result = on_gpu("run", "model.engine", "--inputs", "in.npz", check=False)
    assert_refused(result, "'a'", "overflowed")
    assert "built again" not in result.stderr


def test_a_classifier_widens_in_the_middle_of_its_images(on_gpu):
    nodes = [
        node("GlobalAveragePool", ["x"], "means", "pool"),
        node("Flatten", ["means"], "flat", "flat"),
        node("MatMul", ["flat", "up"], "large", "grow"),
        node("MatMul", ["large", "down"], "y", "shrink"),
    ]
    weights = {"up": np.eye(3, dtype="f4") * 1000, "down": np.eye(3, dtype="f4") / 1000}
    model = save_model("model.onnx", nodes, {"x": ("f4", [1, 3, 8, 8])}, {"y": ("f4", [1, 3])}, weights)
    colours = [(9, 0, 0), (0, 250, 0), (200, 0, 250), (0, 9, 0)]
    for index, colour in enumerate(colours):
        Image.new("RGB", (8, 8), colour).save(f"{index}.png")
    flags = ("--kernels", "generic", "--scale", "1", "--mean", "0", "--std", "1", "--json")
    result = on_gpu("classify", model, *(f"{index}.png" for index in range(4)), *FP16, *flags)
    assert result.stderr.count("overflowed") == 1
    assert [line["top"][0]["class"] for line in json_lines(result)] == [0, 1, 2, 1]
