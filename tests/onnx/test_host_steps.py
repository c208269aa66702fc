"""Sizes that depend on data, branches and loops, against ONNX Runtime.

Each model runs on the device under test, and on the stand-in driver with its kernels compiled for the host.
"""

import json

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, make_graph, make_model, node, run_file, run_onnxruntime, tensor_info
from onnx_models import random_floats as floats

ZERO, ONE, END = np.int64(0), np.int64(1), np.int64(np.iinfo(np.int64).max)
COMMON = {"zero": ZERO, "one": ONE, "first": np.int64([0]), "origin": np.float32(0), "half": np.float32(0.5)}
ROWS = ("--shape", "x=0..5..40x3")


@pytest.fixture(scope="module")
def stand_in(tenon, build_folder, tmp_path_factory):
    """As `tenon`, on the stand-in driver."""
    variables = {
        "TENON_CUDA_DRIVER": build_folder / "libtenon_stand_in_driver.so",
        "TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so",
        "TENON_STAND_IN_KERNELS": tmp_path_factory.mktemp("kernels"),
    }
    return lambda *arguments, **options: tenon(*arguments, "--kernels", "generic", env=variables, **options)


@pytest.fixture(params=["device", "stand-in"])
def where(request, tenon, stand_in, device):
    return (tenon, device) if request.param == "device" else (stand_in, "cuda:0")


@pytest.fixture
def check(where, tmp_path):
    """Sums here have at most a few hundred terms of size 1, so float32 keeps them within 1e-4."""

    def compare(model, *runs, flags=()):
        onnx.save(model, tmp_path / "model.onnx")
        for inputs in runs:
            actual = run_file(*where, tmp_path / "model.onnx", inputs, *flags)
            assert_same(actual, run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)

    return compare


def model_of(nodes, inputs, outputs=("y",), shapes=None, **constants):
    return make_model(nodes, inputs, outputs, {**COMMON, **constants}, shapes=shapes)


def of_rows(nodes, outputs=("y",), **constants):
    return model_of(nodes, {"x": floats(5, 3)}, outputs, {"x": ["rows", 3]}, **constants)


def body_of(nodes, carried, outputs):
    """A loop's body, in which the iteration is `i` and the condition `go`. Carried values may have any shape."""
    infos = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in carried]
    return make_graph(nodes, [tensor_info("i", ZERO), tensor_info("go", True), *infos], outputs)


def branches(then_nodes, else_nodes):
    arms = {"then_branch": then_nodes, "else_branch": else_nodes}
    return {name: make_graph(nodes, outputs=nodes[-1].output) for name, nodes in arms.items()}


def positive_sum(x, result):
    return [node("ReduceSum", [x], [f"{result}_sum"], keepdims=0), node("Less", ["origin", f"{result}_sum"], [result])]


SOME, ALL, NONE, EMPTY = ({"x": x} for x in (floats(37, 3), floats(40, 3) + 2, floats(5, 3) - 2, floats(0, 3)))


def test_sizes_computed_from_a_count(check):
    nodes = [
        node("Relu", ["x"], ["positive"]),
        node("NonZero", ["positive"], ["places"]),
        node("Shape", ["places"], ["count"], start=1),
        node("Squeeze", ["count"], ["n"]),
        node("Range", ["zero", "n", "one"], ["range"]),
        node("Reshape", ["x", "line"], ["flat"]),
        node("Slice", ["flat", "first", "count"], ["head"]),
        node("Min", ["count", "four"], ["k"]),
        node("TopK", ["head", "k"], ["best", "where"]),
        node("Reshape", ["places", "line"], ["all"]),
    ]
    model = of_rows(nodes, ("places", "range", "best", "where", "all"), line=np.int64([-1]), four=np.int64([4]))
    check(model, SOME, ALL, NONE, flags=ROWS)


def test_two_selections_by_one_mask_have_one_size(check):
    nodes = [node("ReduceMax", ["x", "across"], ["top"], keepdims=0)]
    for name, source in [("a", "x"), ("b", "top")]:
        nodes.append(node("Less", ["half", "top"], [f"{name}_mask"]))
        nodes.append(node("Compress", [source, f"{name}_mask"], [name], axis=0))
    nodes += [node("Unsqueeze", ["b", "across"], ["column"]), node("Div", ["a", "column"], ["y"])]
    check(of_rows(nodes, across=np.int64([1])), SOME, ALL, NONE, EMPTY, flags=ROWS)


def test_slice_and_top_k_by_values(check):
    nodes = [
        node("ArgMax", ["x"], ["peak"], axis=0, keepdims=0),
        node("Split", ["peak"], ["k", "start", "end"], num_outputs=3),
        node("Neg", ["end"], ["back"]),
        node("Slice", ["x", "start", "back"], ["y"]),
        node("TopK", ["x", "k"], ["best", "where"], axis=0),
    ]
    runs = [{"x": floats(1500, 3, seed=seed)} for seed in range(3)]  # Too large to be taken as known.
    check(model_of(nodes, runs[0], ("y", "best", "where")), *runs)


@pytest.mark.parametrize(("shape", "axis", "ordered"), [((90,), None, 1), ((40, 2), 0, 0), ((9, 30), 1, 1)])
def test_unique(check, shape, axis, ordered):
    x = np.round(floats(*shape) * (9 if axis is None else 0.6)) + np.float32(1)
    outputs = ["y", "firsts", "inverse", "counts"]
    check(model_of([node("Unique", ["x"], outputs, axis=axis, sorted=ordered)], {"x": x}, outputs), {"x": x})


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression(check, centered):
    def boxes(count, most, least_score):
        corners = floats(2, count, 2) * 3
        sizes = floats(2, count, 2, seed=1) + 1.5
        given = np.concatenate([corners, sizes if centered else corners + sizes * np.float32([1, -1])], axis=2)
        return {"boxes": given, "scores": floats(2, 3, count), "most": np.int64([most]), "least": least_score}

    runs = [boxes(700, 1000, np.float32([-0.9])), boxes(257, 5, np.float32([0])), boxes(9, 5, np.float32([2]))]
    nms = node("NonMaxSuppression", ["boxes", "scores", "most", "half", "least"], ["y"], center_point_box=centered)
    model = model_of([nms], runs[0], shapes={"boxes": [2, "n", 4], "scores": [2, 3, "n"]})
    check(model, *runs, flags=("--shape", "boxes=2x1..700x4"))


def test_branches_of_different_shapes(check):
    inner = branches([node("Neg", ["twice"], ["b"])], [node("Slice", ["twice", "first", "two"], ["c"])])
    wide = [
        node("Concat", ["x", "x"], ["twice"], axis=0),
        node("Less", ["big_sum", "many"], ["few"]),
        node("If", ["few"], ["a"], **inner),
    ]
    nodes = [
        *positive_sum("x", "big"),
        node("If", ["big"], ["chosen"], **branches(wide, [node("MatMul", ["x", "w"], ["d"])])),
        node("Softmax", ["chosen"], ["y"]),
    ]
    model = of_rows(nodes, ("y", "chosen"), w=floats(3, 7), two=np.int64([2]), many=np.float32(100))
    check(model, {"x": floats(4, 3) + 2}, ALL, NONE, flags=ROWS)


def test_loop_with_a_count_and_a_condition_from_the_run(check):
    steps = [
        node("MatMul", ["a", "w"], ["mixed"]),
        node("Tanh", ["mixed"], ["squashed"]),
        node("Add", ["squashed", "shift"], ["a_next"]),
        node("Identity", ["a"], ["b_next"]),
        node("Cast", ["i"], ["time"], to=onnx.TensorProto.FLOAT),
        node("Less", ["time", "until"], ["on"]),
        node("Sub", ["b", "time"], ["seen"]),
    ]
    body = body_of(steps, ["a", "b"], ["on", "a_next", "b_next", "seen", "time"])
    outputs = ["y", "before", "history", "times"]
    nodes = [node("Sin", ["x"], ["shift"]), node("Loop", ["count", "start", "x", "shift"], outputs, body=body)]

    def run(count, until):
        return {"x": floats(5, 3), "count": np.array(count), "start": np.array(True), "until": np.array(until, "f")}

    check(model_of(nodes, run(ONE, 0), outputs, w=floats(3, 3) / 2), run(ONE, 9), run(END, 70), run(np.int64(6), 9))


def test_loop_that_never_starts(check):
    body = body_of([node("Neg", ["a"], ["b"]), node("Identity", ["go"], ["on"])], ["a"], ["on", "b"])
    nodes = [*positive_sum("x", "start"), node("Loop", ["count", "start", "x"], ["y"], body=body)]
    check(of_rows(nodes, count=np.int64(101)), NONE, ALL, flags=ROWS)


def test_loop_whose_values_shrink_and_grow(check):
    """Takes the largest element and drops those near it, until none is left."""
    steps = [
        node("ReduceMax", ["rest"], ["top"]),
        node("Concat", ["taken", "top"], ["more"], axis=0),
        node("Sub", ["top", "half"], ["bar"]),
        node("Less", ["rest", "bar"], ["far"]),
        node("Compress", ["rest", "far"], ["fewer"]),
        node("Size", ["fewer"], ["left"]),
        node("Less", ["zero", "left"], ["on"]),
    ]
    body = body_of(steps, ["rest", "taken"], ["on", "fewer", "more"])
    loop = node("Loop", ["", "yes", "x", "none"], ["rest_end", "y"], body=body)
    x = floats(50) * 4
    check(model_of([loop], {"x": x}, ("y", "rest_end"), yes=np.array(True), none=floats(0)), {"x": x})


def test_nested_loops_with_a_branch(check):
    arms = branches([node("MatMul", ["inner", "w"], ["p"])], [node("Add", ["inner", "row"], ["q"])])
    steps = [*positive_sum("inner", "big"), node("If", ["big"], ["next"], **arms), node("Identity", ["go"], ["on"])]
    outer = [
        node("Gather", ["x", "i"], ["row"]),
        node("Loop", ["i", "", "state"], ["result"], body=body_of(steps, ["inner"], ["on", "next"])),
        node("Mul", ["result", "row"], ["seen"]),
        node("Identity", ["go"], ["more"]),
    ]
    nodes = [
        node("Shape", ["x"], ["count"], end=1),
        node("Loop", ["count", "", "start"], ["y", "all"], body=body_of(outer, ["state"], ["more", "result", "seen"])),
    ]
    check(of_rows(nodes, ("y", "all"), w=floats(3, 3), start=floats(3)), {"x": floats(9, 3)}, flags=ROWS)


def test_scan_over_a_dynamic_length(check):
    steps = [node("Add", ["sum", "a"], ["partial"]), node("Sub", ["partial", "b"], ["next"]), node("Neg", ["a"], ["c"])]
    inputs = [tensor_info(name, floats(3)) for name in ("sum", "a", "b")]
    settings = {"scan_input_directions": [0, 1], "scan_output_axes": [1, 0], "scan_output_directions": [0, 1]}
    body = make_graph(steps, inputs, ["next", "partial", "c"])
    scan = node("Scan", ["start", "x", "x"], ["y", "p", "q"], body=body, num_scan_inputs=2, **settings)
    check(of_rows([scan], ("y", "p", "q"), start=floats(3)), SOME, {"x": floats(1, 3)}, flags=ROWS)


@pytest.mark.parametrize(("op", "gates", "outputs"), [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_recurrent_layer_over_a_dynamic_length(check, op, gates, outputs):
    weights = {"w": floats(2, gates * 5, 4), "r": floats(2, gates * 5, 5) / 2, "b": floats(2, gates * 10)}
    names = ["y", "h", "c"][:outputs]
    layer = node(op, ["x", "w", "r", "b", "lengths"], names, hidden_size=5, direction="bidirectional")
    runs = [{"x": floats(length, 3, 4), "lengths": np.int32([length, 1, (length + 1) // 2])} for length in (1, 30)]
    model = model_of([layer], runs[0], names, {"x": ["time", 3, 4]}, **weights)
    check(model, *runs, flags=("--shape", "x=1..8..300x3x4"))


def failure(where, folder, nodes, **constants):
    """The input is too large to be taken as known."""
    inputs = {"x": floats(5000)}
    onnx.save(model_of(nodes, inputs, **constants), folder / "model.onnx")
    with pytest.raises(RuntimeError) as error:
        run_file(*where, folder / "model.onnx", inputs)
    return str(error.value)


def test_a_loop_that_outruns_its_memory_is_an_error(where, tmp_path):
    body = body_of([node("Identity", ["go"], ["on"]), node("Identity", ["half"], ["seen"])], [], ["on", "seen"])
    message = failure(where, tmp_path, [node("Loop", ["", "yes"], ["y"], "forever", body=body)], yes=np.array(True))
    assert "forever.iteration" in message
    assert "0..4095" in message


def test_what_cannot_be_decided_in_a_run_is_refused(tenon, tmp_path):
    arms = branches([node("Neg", ["x"], ["a"])], [node("Neg", ["half"], ["b"])])
    nodes = [*positive_sum("x", "big"), node("If", ["big"], ["y"], **arms)]
    assert "float32[5000] and float32[]" in failure((tenon, "cpu"), tmp_path, nodes)

    nested, nodes = node("Softmax", ["x"], ["n0"]), [node("Sin", ["x"], ["x0"])]
    for depth in range(1, 10):
        nodes += [node("Sin", [f"x{depth - 1}"], [f"x{depth}"]), *positive_sum(f"x{depth}", f"big{depth}")]
        nested = node("If", [f"big{depth}"], [f"n{depth}"], **branches([nested], [node("Neg", ["x"], [f"m{depth}"])]))
    nodes += [nested, node("Neg", ["n9"], ["y"])]
    assert "more than 8 deep" in failure((tenon, "cpu"), tmp_path, nodes)


def test_inspect_and_bench(where, tenon, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(of_rows([node("NonZero", ["x"], ["y"])]), path)
    output = json.loads(tenon("inspect", path, *ROWS, "--json").stdout)["outputs"][0]
    assert (output["min_shape"], output["max_shape"]) == ([2, 0], [2, 120])
    call, device = where
    report = json.loads(call("bench", path, *ROWS, "--device", device, "--iterations", 2, "--layers", "--json").stdout)
    assert len(report["layers"]) == report["kernels"] >= 2
