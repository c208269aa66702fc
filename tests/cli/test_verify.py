"""`tenon verify`, on models that go wrong in a known layer."""

import json
import shlex

import numpy as np
import pytest
from chained_models import MATRIX, WIDTH, chain, node, overflowing
from onnx import TensorProto, helper
from small_models import assert_refused, save_model


@pytest.fixture
def verify(tenon, device):
    def call(*arguments):
        result = tenon("verify", *arguments, "--no-check", "--device", device, "--json", check=False)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["matches"] else 1)
        return report

    return call


@pytest.fixture
def cured(verify):
    """Verifies in fp16, which must fail, and again with the cure, which must match. Gives the first report."""

    def call(model, *flags):
        report = verify(model, "--precision", "fp16", *flags)
        assert not report["matches"]
        cure = [word for value in report["cure"]["layer_precisions"] for word in ("--layer-precision", value)]
        again = verify(model, "--precision", "fp16", *flags, *cure)
        assert (again["matches"], again["tolerance"]) == (True, report["tolerance"])
        return report

    return call


def blame(report):
    return report["first_wrong"]["nodes"], report["first_wrong"]["fault"]


@pytest.mark.parametrize(
    ("precision", "tolerance", "least"),
    [("fp32", 1e-4, 0), ("tf32", 1e-2, 0), ("fp16", 1e-2, 1e-5), ("bf16", 8e-2, 1e-3)],
)
def test_a_sound_model_matches_with_the_error_of_its_precision(verify, precision, tolerance, least):
    report = verify(chain({"a": 2, "b": 1, "c": 3}), "--precision", precision, "--layers")
    assert (report["matches"], report["first_wrong"], report["cure"]) == (True, None, None)
    assert report["tolerance"] == tolerance
    assert least <= report["outputs"][0]["error"] < tolerance / 4
    assert [(layer["nodes"], layer["fault"]) for layer in report["layers"]] == [([name], None) for name in "abc"]


def test_an_overflow_is_cured_where_it_is_stored_and_where_it_is_multiplied(cured):
    report = cured(overflowing())
    assert blame(report) == (["grow"], "overflow")
    assert report["outputs"] == [{"name": "y", "error": None, "matches": False}]
    assert report["cure"]["layer_precisions"] == ["grow=fp32", "shrink=fp32"]


def test_an_overflow_across_a_scope_gets_one_pattern(cured):
    scales = {"/stem": 300, "/big/0": 1000, "/big/1": 1, "/big/2": 1, "/big/3": 1e-2, "/head": 1}
    report = cured(chain(scales))
    assert blame(report) == (["/big/0"], "overflow")
    assert report["cure"]["layer_precisions"] == ["/big/*=fp32"]


def test_values_that_round_to_zero_are_found(cured):
    report = cured(chain({"a": 1e-3, "b": 1e-3, "c": 1e-3, "d": 1e4, "e": 1e4}))
    assert blame(report) in [(["b"], "inaccurate"), (["c"], "inaccurate")]
    assert "a=fp32" not in report["cure"]["layer_precisions"]


def test_a_small_difference_of_large_numbers_is_cured_at_its_source(cured):
    nodes = [
        node("Add", ["x", "offset"], "far", "shift"),
        node("ReduceMean", ["far"], "mean", "mean", axes=[1]),
        node("Sub", ["far", "mean"], "y", "center"),
    ]
    report = cured(save_model("model.onnx", nodes, {"x": MATRIX}, {"y": MATRIX}, {"offset": np.float32(2000)}))
    assert blame(report) == (["center"], "amplifies")
    assert "shift=fp32" in report["cure"]["layer_precisions"]


def bounded(nodes):
    weights = {"w": np.eye(WIDTH, dtype="f4") * 1000}
    start = [node("MatMul", ["x", "w"], "a", "first"), node("MatMul", ["a", "w"], "b", "grow")]
    return save_model("model.onnx", start + nodes, {"x": MATRIX}, {"y": MATRIX}, weights)


def test_what_never_leaves_a_kernel_does_not_overflow(verify):
    report = verify(bounded([node("Softsign", ["b"], "y", "bound")]), "--precision", "fp16", "--layers")
    assert report["matches"]
    assert [layer["nodes"] for layer in report["layers"]] == [["first"], ["grow", "bound"]]


def test_an_overflow_that_does_no_harm_is_shown_but_passes(verify):
    model = bounded([node("ReduceMax", ["b"], "most", "most", axes=[1]), node("Min", ["most", "x"], "y", "least")])
    report = verify(model, "--precision", "fp16", "--layers")
    assert report["matches"]
    assert [layer["nodes"] for layer in report["layers"] if layer["fault"] == "overflow"] == [["grow"]]


def test_an_overflow_inside_a_loop_is_cured(cured):
    def ports(**described):
        return [helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in described.items()]

    flag, matrix = (TensorProto.BOOL, []), (TensorProto.FLOAT, MATRIX[1])
    steps = [
        node("Identity", ["go"], "again", "again"),
        node("MatMul", ["old", "up"], "big", "grow"),
        node("MatMul", ["big", "down"], "new", "shrink"),
    ]
    given = ports(i=(TensorProto.INT64, []), go=flag, old=matrix)
    body = helper.make_graph(steps, "body", given, ports(again=flag, new=matrix))
    identity = np.eye(WIDTH, dtype="f4")
    weights = {"count": np.array(100), "up": identity * 1024, "down": identity / 1024}
    loop = node("Loop", ["count", "", "x"], "y", "loop", body=body)
    np.savez("in.npz", x=np.full(MATRIX[1], 500, "f4"))
    report = cured(save_model("model.onnx", [loop], {"x": MATRIX}, {"y": MATRIX}, weights), "--inputs", "in.npz")
    assert report["first_wrong"]["fault"] == "not_finite"
    assert any("grow" in name for name in report["first_wrong"]["nodes"])


def test_given_inputs_are_used(verify, cured):
    model = chain({"a": 1000, "b": 1})
    assert verify(model, "--precision", "fp16")["matches"]
    np.savez("in.npz", x=np.full(MATRIX[1], 500, "f4"))
    assert blame(cured(model, "--inputs", "in.npz")) == (["a"], "overflow")


def test_made_up_indices_reach_the_whole_table(cured):
    table = np.ones((100, WIDTH), "f4")
    table[50:] = 1000
    nodes = [
        node("Gather", ["table", "tokens"], "e", "embed"),
        node("MatMul", ["e", "w"], "p", "grow"),
        node("MatMul", ["p", "w"], "y", "last"),
    ]
    weights = {"table": table, "w": np.eye(WIDTH, dtype="f4") * 100}
    model = save_model("model.onnx", nodes, {"tokens": ("i8", ["n"])}, {"y": ("f4", ["n", WIDTH])}, weights)
    assert blame(cured(model, "--shape", "tokens=1..32..64")) == (["grow"], "overflow")


@pytest.mark.parametrize("name", ["it's [0]*?", "-x=$(y) \\", " a\x1b[2J\n", "層"])
def test_the_printed_flags_work_as_pasted(tenon, device, name):
    command = ("verify", overflowing(name), "--precision", "fp16", "--no-check", "--device", device)
    result = tenon(*command, check=False)
    assert result.returncode == 1
    assert "overflows" in result.stdout
    assert "\x1b" not in result.stdout
    assert "The outputs match" in tenon(*command, *shlex.split(result.stdout.splitlines()[-1])).stdout


def test_an_engine_is_verified_with_its_own_options_and_the_cure_keeps_them(tenon, device, verify):
    target = (
        "--no-check",
        "--device",
        device,
        *(("--arch", "sm_80", "--kernels", "generic") if device == "cpu" else ()),
    )
    tenon("build", overflowing(), "-o", "a.engine", "--precision", "fp16", "--layer-precision", "last=tf32", *target)
    report = verify("a.engine")
    assert blame(report) == (["grow"], "overflow")
    assert report["cure"]["layer_precisions"] == ["last=tf32", "grow=fp32", "shrink=fp32"]
    assert_refused(tenon("verify", "a.engine", "--precision", "fp32", check=False), "settled", status=2)

    cure = [word for value in report["cure"]["layer_precisions"] for word in ("--layer-precision", value)]
    tenon("build", "a.engine", "-o", "b.engine", *cure, *target)
    assert verify("b.engine")["matches"]
    tenon("build", "b.engine", "-o", "c.engine", "--strip", *target)
    assert_refused(tenon("verify", "c.engine", check=False), "--strip")


def test_kernels_that_compute_nothing_have_no_cure(tenon, stand_in):
    flags = ("--no-check", "--kernels", "generic", "--json", "--no-cache")
    result = tenon("verify", chain({"a": 1, "b": 1}), *flags, env=stand_in(capability=80), check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["first_wrong"]["nodes"], report["cure"]) == (1, ["a"], None)


def test_the_tolerance_can_be_chosen(tenon, verify, cured):
    model = chain({"a": 1, "b": 1})
    assert cured(model, "--tolerance", "1e-5")["tolerance"] == 1e-5
    for text in ("-1", "nan", "tight"):
        assert_refused(tenon("verify", model, f"--tolerance={text}", check=False), "--tolerance", status=2)
