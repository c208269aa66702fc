"""A model may define each name once."""

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser
from onnx_models import run_model

X = {"x": np.float32([1, 2])}
HEAD = "g (float[2] x) => (float[2] y)"
CALL = HEAD + '{ y = own.F(x) }\n<domain: "own", opset_import: ["" : 18]>'


def parse(text, weights=()):
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 18, "own" : 1]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32([5, 7]), name) for name in weights)
    return model


def branches(then_nodes):
    return (
        f"{HEAD} {{ a = Neg(x)  yes = Constant<value = bool {{1}}>()"
        f"  y = If(yes) <then_branch = t () => (y) {{ {then_nodes} }},"
        " else_branch = e () => (y) { y = Abs(x) }> }"
    )


def repeated(model, field):
    field(model).append(field(model)[0])
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parse(HEAD + "{ x = Neg(w)  y = Add(x, x) }", ["w"]), "writes 'x', which is already an input"),
        (parse(HEAD + "{ w = Neg(x)  y = Add(w, w) }", ["w"]), "writes 'w', which is already an initializer"),
        (parse(HEAD + "{ y = Neg(x)  y = Abs(x) }"), "both write 'y'"),
        (parse(HEAD + "{ y = Add(x, w) }", ["w", "w"]), "two initializers named 'w'"),
        (parse("g (float[2] x, float[2] x) => (float[2] y) { y = Neg(x) }"), "two inputs named 'x'"),
        (
            parse(branches("a = Abs(x)  y = Neg(a)")),
            "writes 'a', which is already the output of a node in a graph around",
        ),
        (parse(branches("y = Abs(x)  y = Neg(x)")), "both write 'y'"),
        (
            parse(CALL + "F (p) => (q) { p = Constant<value_float = 1.0>()  q = Neg(p) }"),
            "function 'F': node 'p' writes",
        ),
        (repeated(parse(CALL + "F (p) => (q) { q = Neg(p) }"), lambda m: m.functions), "two functions named 'F'"),
        (repeated(parse(HEAD + "{ y = Elu<alpha = 2.0>(x) }"), lambda m: m.graph.node[0].attribute), "two attributes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_second_definition_is_refused(tenon, device, tmp_path, model, message):
    with pytest.raises(RuntimeError, match=message):
        run_model(tenon, device, tmp_path, model, X)


def test_branches_may_share_names_with_each_other_and_with_later_nodes(tenon, device, tmp_path):
    assert run_model(tenon, device, tmp_path, parse(branches("y = Add(a, a)")), X)["y"].tolist() == [-2, -4]


@pytest.mark.parametrize("version", [3, 10])
def test_a_weight_may_also_be_an_input(tenon, device, tmp_path, version):
    model = parse(HEAD + "{ y = Add(x, w) }", ["w"])
    model.ir_version = version
    model.graph.input.append(helper.make_tensor_value_info("w", 1, ["n"]))
    assert run_model(tenon, device, tmp_path, model, X)["y"].tolist() == [6, 9]
    assert run_model(tenon, device, tmp_path, model, {**X, "w": np.float32([10])})["y"].tolist() == [11, 12]
