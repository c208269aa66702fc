"""`tenon edit`: each result passes ONNX's checker, and ONNX Runtime finds that it computes what it should."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from edited_models import declared_shape, initializers, integers, load_checked, operators, refusal, save_typed
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, make_graph, make_model, node, random_floats, run_onnxruntime, tensor_info

X = random_floats(2, 4)
W = random_floats(4, 3)


@pytest.fixture
def edit(tenon):
    def call(*flags):
        tenon("edit", "model.onnx", *flags, "-o", "out.onnx")
        return load_checked()

    return call


@pytest.fixture
def chain():
    nodes = [
        node("MatMul", ["x", "w"], ["product"], name="layer"),
        node("Sigmoid", ["product"], ["gate"]),
        node("Mul", ["product", "gate"], ["silu"]),
        node("Add", ["silu", "b"], ["y"]),
    ]
    inputs = {"x": X, "b": random_floats(3)}
    save_typed(nodes, inputs, constants={"w": W}, shapes={"x": ["n", 4]})
    return inputs


def test_cuts_between_tensors(edit, chain):
    model = edit("--from", "product", "--to", "silu,gate")
    assert operators(model) == ["Sigmoid", "Mul"]
    assert [(info.name, declared_shape(info)) for info in model.graph.input] == [("product", ["n", 3])]
    assert not model.graph.initializer
    product = X @ W
    gate = 1 / (1 + np.exp(-product))
    assert_same(run_onnxruntime(model, {"product": product}), {"silu": product * gate, "gate": gate}, 1e-5, 1e-6)


def test_a_cut_keeps_the_inputs_that_it_still_needs(edit, chain):
    assert [info.name for info in edit("--from", "gate").graph.input] == ["gate", "x", "b"]
    assert [info.name for info in edit("--from", "w", "--to", "product").graph.input] == ["w", "x"]


def test_cuts_around_an_unknown_operator(edit):
    nodes = [node("Relu", ["x"], ["a"]), node("Odd", ["a"], ["b"], domain="test"), node("Neg", ["b"], ["y"])]
    model = make_model(nodes, {"x": X})
    model.opset_import.append(helper.make_opsetid("test", 1))
    model.graph.value_info.append(tensor_info("b", X))
    onnx.save(model, "model.onnx")
    assert operators(edit("--to", "a")) == ["Relu"]
    assert declared_shape(edit("--from", "b", "--to", "y").graph.output[0]) == [2, 4]


def test_exposes_and_renames(edit, chain):
    model = edit("--expose", "product", "--rename", "x=b", "--rename", "b=x", "--rename", "product=größe, raw")
    results = run_onnxruntime(model, {"b": X, "x": chain["b"]})
    assert_same(results, {"y": run_onnxruntime(onnx.load("model.onnx"), chain)["y"], "größe, raw": X @ W}, 1e-5, 1e-6)


def test_replaces_with_a_custom_node(edit, chain):
    attributes = ["beta=1.0", "count=3", "mode=fast", "axes=[1]", "gains=1,2.5", 'text="7"']
    flags = [word for attribute in attributes for word in ("--attribute", attribute)]
    model = edit("--from", "product", "--to", "silu", "--replace", "com.example.Silu", *flags)
    assert operators(model) == ["MatMul", "Silu", "Add"]
    silu = model.graph.node[1]
    assert (silu.domain, list(silu.input), list(silu.output)) == ("com.example", ["product"], ["silu"])
    found = {attribute.name: repr(helper.get_attribute_value(attribute)) for attribute in silu.attribute}
    wanted = {"beta": 1.0, "count": 3, "mode": b"fast", "axes": [1], "gains": [1.0, 2.5], "text": b"7"}
    assert found == {name: repr(value) for name, value in wanted.items()}
    assert {info.name: declared_shape(info) for info in model.graph.value_info}["silu"] == ["n", 3]


def test_replaces_with_a_standard_node_and_keeps_what_others_read(edit, chain):
    model = edit("--expose", "gate", "--from", "product", "--to", "silu", "--replace", "Relu")
    assert sorted(operators(model)) == ["Add", "MatMul", "Relu", "Sigmoid"]
    np.testing.assert_allclose(run_onnxruntime(model, chain)["y"], np.maximum(X @ W, 0) + chain["b"], atol=1e-6)


def test_keeps_what_it_does_not_understand(edit):
    branches = {
        name: make_graph([node(op, ["a"], [name])], outputs=[name])
        for name, op in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    body = node("LeakyRelu", ["t"], ["u"])
    body.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    nodes = [
        node("Leak", ["x"], ["a"], domain="own", alpha=0.5, doc_string="a node"),
        node("If", ["c"], ["y"], **branches),
    ]
    inputs = {"x": X, "c": np.array(True)}
    model = make_model(nodes, inputs)
    model.functions.append(helper.make_function("own", "Leak", ["t"], ["u"], [body], model.opset_import, ["alpha"]))
    model.opset_import.append(helper.make_opsetid("own", 1))
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.initializer.extend(
        [
            helper.make_tensor("nibbles", TensorProto.INT4, [3], [1, -2, 3]),
            helper.make_tensor("quarters", TensorProto.FLOAT8E5M2, [2], [1.0, -0.5]),
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"b"]),
        ]
    )
    model.doc_string, model.graph.doc_string, model.producer_name = "a model", "a graph", "someone"
    helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, "model.onnx")

    edited = edit("--rename", "a=inner")
    for part in ("doc_string", "producer_name", "metadata_props", "functions", "opset_import"):
        assert getattr(edited, part) == getattr(model, part), part
    assert (edited.graph.doc_string, edited.graph.node[0].doc_string) == ("a graph", "a node")
    np.testing.assert_equal(initializers(edited), initializers(model))
    del edited.graph.initializer[:], model.graph.initializer[:]
    assert_same(run_onnxruntime(edited, inputs), run_onnxruntime(model, inputs), 0, 0)


def test_reads_external_data(edit, chain):
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    np.testing.assert_array_equal(initializers(edit("--to", "product"))["w"], W)


def test_simplifies(edit):
    nodes = [
        node("Constant", [], ["zero"], value=numpy_helper.from_array(integers(0))),
        node("Mul", ["w", "w"], ["squared"]),
        node("Conv", ["x", "squared"], ["c"]),
        node("BatchNormalization", ["c", "s", "s", "s", "s"], ["normed"]),
        node("Dropout", ["normed"], ["dropped"]),
        node("Transpose", ["dropped"], ["t"], perm=[0, 2, 3, 1]),
        node("Transpose", ["t"], ["back"], perm=[0, 3, 1, 2]),
        node("Relu", ["back"], ["r1"]),
        node("Relu", ["back"], ["r2"]),
        node("Add", ["r1", "r2"], ["sum"]),
        node("Shape", ["sum"], ["shape"]),
        node("Gather", ["shape", "zero"], ["n"]),
        node("Concat", ["n", "rest"], ["target"], axis=0),
        node("Reshape", ["sum", "target"], ["flat"]),
        node("Identity", ["flat"], ["y"]),
        node("Neg", ["x"], ["dead"]),
    ]
    inputs = {"x": random_floats(5, 2, 4, 4)}
    constants = {"w": random_floats(3, 2, 1, 1), "s": random_floats(3) + 2, "rest": integers(-1)}
    original = save_typed(nodes, inputs, constants=constants, shapes={"x": ["n", 2, 4, 4]})
    model = edit("--simplify")
    assert operators(model) == ["Conv", "Relu", "Add", "Reshape"]
    assert_same(run_onnxruntime(model, inputs), run_onnxruntime(original, inputs), 1e-5, 1e-5)


def test_simplifying_keeps_quantisers_random_draws_and_vast_constants(edit):
    nodes = [
        node("DequantizeLinear", ["q", "scale"], ["w"]),
        node("Transpose", ["w"], ["turned"]),
        node("RandomUniform", [], ["r1"], shape=[4]),
        node("RandomUniform", [], ["r2"], shape=[4]),
        node("ConstantOfShape", ["vast"], ["zeros"]),
        node("Sum", ["x", "turned", "r1", "r2", "zeros"], ["y"]),
    ]
    constants = {"q": np.ones((4, 2), np.int8), "scale": np.float32(0.5), "vast": integers(100_000, 2, 4)}
    original = save_typed(nodes, {"x": X}, constants=constants)
    assert operators(edit("--simplify")) == operators(original)


def test_lists_tensors(tenon, chain):
    report = json.loads(tenon("edit", "model.onnx", "--list", "--json").stdout)
    assert report["tensors"][2] == {"name": "product", "dtype": "float32", "shape": ["n", 3], "operator": "MatMul"}
    assert "float32[n, 3]" in tenon("edit", "model.onnx", "--list").stdout


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "at least one edit"),
        ("--to prod", 1, "'product'"),
        ("--to layer", 1, "is a node"),
        ("--to gate,gate", 1, "twice"),
        ("--from silu --to gate", 1, "no output depends on 'silu'"),
        ("--rename x=gate", 1, "another tensor has that name"),
        ("--rename x=", 1, "empty"),
        ("--rename x", 2, "old=new"),
        ("--replace a.B", 2, "--from and --to"),
        ("--from gate --to silu --replace a.B", 1, "depends on the model's input 'x'"),
        ("--from x,y --to product --replace a.B", 1, "is computed from"),
        ("--from product --to silu --replace Silly", 1, "needs a domain"),
        ("--from product --to silu --replace Transpose", 1, "cannot|where it was|broadcast"),
        ("--shape x=2x5", 1, "node 'layer'"),
        ("--shape x=2x4x1", 1, "has 2 axes"),
        ("--shape z=2x4", 1, "'x', 'b'"),
        ("--shape x=1..8x4", 2, "not a shape"),
    ],
)
def test_refuses(tenon, chain, flags, status, words):
    message = refusal(tenon, "edit", "model.onnx", *flags.split(), status=status)
    assert any(choice in message for choice in words.split("|")), message


def test_does_not_overwrite_its_input(tenon, chain):
    before = Path("model.onnx").read_bytes()
    assert "overwrite" in tenon("edit", "model.onnx", "--simplify", "-o", "model.onnx", check=False).stderr
    assert Path("model.onnx").read_bytes() == before
