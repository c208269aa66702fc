"""Branches that are imported knowing their condition, and sizes with one range that need not be equal."""

import json

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, run_engine, run_onnxruntime, text_model
from onnx_models import random_floats as floats


@pytest.fixture
def compare(load):
    def call(model, shapes, *runs):
        notices = []
        engine = load(model, shapes=shapes, log=notices.append)
        for sizes in runs:
            inputs = {port.name: floats(*sizes[i], seed=i) for i, port in enumerate(model.graph.input)}
            assert_same(run_engine(engine, model, inputs), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)
        return engine, " ".join(notices)

    return call


def counted(body, result="float[?,4]", **constants):
    text = f"g (float[N,4] x) => ({result} y) {{ n = Shape<end=1>(x)  {body} }}"
    return text_model(text, 18, ten=[10], first=[0], **constants)


def test_clipping_or_padding_to_a_count_gives_a_fixed_shape(compare, tenon, tmp_path):
    model = counted(
        """over = Greater(n, ten)
        y = If(over) <then_branch = t () => (u) { u = Slice(x, first, ten, first) },
          else_branch = e () => (v) { left = Sub(ten, n)  s = Concat<axis=0>(left, four)  z = ConstantOfShape(s)
            v = Concat<axis=0>(x, z) }>""",
        four=[4],
    )
    compare(model, {"N": (1, 8, 30)}, [(1, 4)], [(10, 4)], [(11, 4)], [(30, 4)])
    onnx.save(model, tmp_path / "m.onnx")
    found = json.loads(tenon("inspect", tmp_path / "m.onnx", "--shape", "N=1..8..30", "--json").stdout)
    assert found["outputs"][0]["shape"] == [10, 4]


def test_a_branch_that_the_outer_condition_rules_out_is_not_imported(compare):
    model = counted(
        """over = Greater(n, ten)
        y = If(over) <then_branch = t () => (u) { few = Less(n, three)
            u = If(few) <then_branch = a () => (p) { p = Reshape(w, odd) }, else_branch = b () => (q) { q = Neg(x) }> },
          else_branch = e () => (v) { v = Relu(x) }>""",
        three=[3],
        odd=[-1, 4],
        w=floats(7),
    )
    engine, _ = compare(model, {"N": (1, 8, 30)})
    for rows, expected in ((2, np.maximum(floats(2, 4), 0)), (12, -floats(12, 4))):
        np.testing.assert_array_equal(engine(floats(rows, 4)), expected)


def test_a_squeeze_in_a_branch_knows_which_sizes_are_one(compare):
    model = counted(
        """lone = Equal(n, one)
        y = If(lone) <then_branch = t () => (u) { u = Squeeze(x) },
          else_branch = e () => (v) { s = Squeeze(x)  v = ReduceSum<keepdims=0>(s, first) }>""",
        "float[4]",
        one=[1],
    )
    compare(model, {"N": (1, 2, 30)}, [(1, 4)], [(2, 4)], [(30, 4)])


def test_sizes_with_one_range_broadcast_either_way(compare):
    model = text_model(
        "g (float[A,2,H] x, float[B,2,G] state) => (float[?,2,?] y) { c = Conv<pads=[1,1]>(x, w)  y = Add(c, state) }",
        18,
        w=floats(2, 2, 3),
    )
    shapes = {"x": "1..4..8x2x5..6..9", "state": "1..4..8x2x5..6..9"}
    engine, said = compare(model, shapes, [(3, 2, 5), (1, 2, 5)], [(1, 2, 9), (8, 2, 9)], [(4, 2, 6), (4, 2, 6)])
    assert ("'G' and 'H'" in said, "'A'" in said) == (True, False)
    with pytest.raises(ValueError, match="broadcast"):
        engine(floats(2, 2, 5), floats(3, 2, 5))


def test_sizes_that_must_be_equal_are_still_tied(compare):
    model = text_model("g (float[A,2] a, float[B,3] b) => (float[?,5] y) { y = Concat<axis=1>(a, b) }", 18)
    assert "'A' and 'B' to be equal" in compare(model, {"A": (1, 4, 8), "B": (1, 4, 8)}, [(3, 2), (3, 3)])[1]


def test_unnamed_first_axes_with_one_range_stay_apart(compare):
    model = text_model("g (float[?,4] q, float[?,4] k) => (float[?,?] y) { y = Gemm<transB=1>(q, k) }", 18)
    compare(model, {"q": "1..9x4", "k": "1..9x4"}, [(2, 4), (7, 4)])


@pytest.mark.parametrize(
    ("item", "joined"),
    [("item = Identity(row)", "new_axis=1"), ("k = Unsqueeze(i, first)  item = Slice(row, first, k)", "new_axis=0")],
    ids=["even", "uneven"],
)
def test_a_loop_appends_to_a_list_only_where_a_condition_holds(compare, item, joined):
    model = counted(
        f"""empty = SequenceEmpty<dtype=1>()  start = SequenceInsert(empty, lead)
        list = Loop(n, yes, start) <body = b (int64 i, bool c, seq(float) s) => (bool go, seq(float) t) {{
          go = Identity(c)  row = Gather(x, i)  sum = ReduceSum<keepdims=0>(row)  good = Greater(sum, origin)
          t = If(good) <then_branch = p () => (seq(float) u) {{ {item}  u = SequenceInsert(s, item) }},
                        else_branch = q () => (seq(float) v) {{ v = Identity(s) }}> }}>
        y = ConcatFromSequence<axis=0, {joined}>(list)""",
        "float[?,4]" if joined.endswith("1") else "float[?]",
        yes=True,
        origin=0.0,
        lead=floats(4),
    )
    compare(model, {"N": (1, 8, 30)}, [(1, 4)], [(9, 4)], [(30, 4)])
