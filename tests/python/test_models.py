"""The builder, graph surgery and quantising."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import tenon
from called_models import X, product, relu_product
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import random_floats, run_onnxruntime
from small_models import WEIGHTS, linear


def checked(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def test_edits_chain_and_leave_copies_alone(device):
    original = tenon.OnnxModel.load(linear("model.onnx", batch=1))
    model = original.copy().make_batch_dynamic("rows").expose("p").rename({"p": "raw"}).simplify()
    model.replace("raw", "y", "LeakyRelu", alpha=0.5)
    assert (original.output_names, model.output_names) == (["y"], ["y", "raw"])
    assert model.tensors()[0] == ("x", "float32", ("rows", 4))
    checked(model)
    results = tenon.load(pickle.loads(pickle.dumps(model)), device=device)(-X)
    assert_array_equal(results["y"], np.maximum(-X @ WEIGHTS, -X @ WEIGHTS / 2))
    assert model.extract("raw", "y").set_input_shapes({"raw": [5, 3]}).tensors()[-1].shape == (5, 3)
    with pytest.raises(tenon.ArgumentError, match="nowhere"):
        model.extract(outputs="nowhere")
    assert model.input_names == ["raw"]


def test_attributes_of_every_kind():
    net = tenon.NetworkBuilder()
    x = net.input("x", np.float32, [2, 4])
    left, right = net.op_with_outputs("Split", 2, x, axis=np.int64(1), num_outputs=2)
    y = net.op("Add", net.op("Gelu", left, approximate="tanh"), net.op("Constant", value=np.float32([1, 2])))
    y = net.op("Transpose", net.op("Mul", y, net.op("Constant", value_floats=[2.0, 0.5])), perm=(1, 0))
    net.output("y", net.op("Mul", y, net.constant(np.float32(3))))
    net.output("z", net.custom_op("com.example.Twice", [("float32", [2, 2])], right, names=["a", "b"], on=True)[0])
    assert net.describe(y)[1:] == ("float32", (2, 2))
    attributes = {each.name: each for node in checked(net.finish()).graph.node for each in node.attribute}
    assert (attributes["names"].strings, attributes["on"].i, attributes["perm"].ints) == ([b"a", b"b"], 1, [1, 0])
    assert_array_equal(onnx.numpy_helper.to_array(attributes["value"].t), np.float32([1, 2]), strict=True)
    with pytest.raises(tenon.ArgumentError, match="the attribute 'axis' must be"):
        net.op("Softmax", x, axis=None)
    with pytest.raises(tenon.ArgumentError, match="'str' is not an element type"):
        net.input("text", "str", [1])


def test_mnist_is_built_saved_loaded_and_run(device):
    shapes = {"conv1": (8, 1, 5, 5), "conv2": (16, 8, 5, 5), "fc": (10, 256), "spare": (1,)}
    np.savez("mnist.npz", **{f"{layer}.weight": random_floats(*shape) / 4 for layer, shape in shapes.items()})
    net = tenon.NetworkBuilder("mnist.npz")
    x = net.input("image", "float32", ["batch", 1, 28, 28])
    for layer, pool in (("conv1", 2), ("conv2", 3)):
        x = net.max_pool(net.op("Relu", net.conv(x, layer, padding=2)), pool)
    net.output("logits", net.linear(net.reshape(x, [0, -1]), "fc"))
    assert net.unused_weights() == ["spare.weight"]
    net.finish().save("mnist.onnx")
    image = random_floats(3, 1, 28, 28)
    expected = run_onnxruntime(onnx.load("mnist.onnx"), {"image": image})["logits"]
    assert_allclose(tenon.load("mnist.onnx", device=device, precision="fp32")(image), expected, atol=1e-4)


def test_quantising_on_batches(device):
    net = tenon.NetworkBuilder({"a.weight": random_floats(32, 32), "b.weight": random_floats(16, 32)})
    net.output("y", net.linear(net.op("Relu", net.linear(net.input("x", "float32", [4, 32]), "a")), "b"))
    model = net.finish()
    result = tenon.quantize(model, (random_floats(4, 32, seed=seed) for seed in range(20)), device=device)
    assert [layer.float_reason for layer in result.layers] == ["", ""]
    assert "QuantizeLinear" in {node.op_type for node in checked(result.model).graph.node}
    x = random_floats(4, 32, seed=99)
    exact, rounded = tenon.load(model, device="cpu")(x), tenon.load(result.model, device=device, precision="int8")(x)
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 3 * result.error < 0.1
    partly = tenon.quantize(model, [{"x": x}], keep_float=result.layers[0].name, device=device)
    assert [layer.float_reason != "" for layer in partly.layers] == [True, False]


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "no batch"),
        ([(X, X)], {}, "batch 0 has 2 arrays"),
        ([X], {"method": "best"}, "method is one of"),
        ([X], {"precision": "fp16"}, "int8 or fp8"),
        ([X], {"percentile": 5}, "above 50"),
    ],
)
def test_wrong_calibration_is_named(batches, options, message):
    with pytest.raises(tenon.ArgumentError, match=message):
        tenon.quantize(product(), batches, device="cpu", **options)


def test_a_builder_copies_its_arrays():
    weights = WEIGHTS.copy()
    net = tenon.NetworkBuilder({"w": weights})
    weights[:] = 0
    net.output("y", net.op("Relu", net.op("MatMul", net.input("x", "float32", [2, 4]), net.weight("w"))))
    assert_array_equal(tenon.load(net.finish(), device="cpu")(X), relu_product(X))


@pytest.mark.parametrize("shape", [[None, 3], [1.5], "1x3"])
def test_a_wrong_shape_is_named(shape):
    with pytest.raises(tenon.ArgumentError, match="a name for each open size"):
        tenon.NetworkBuilder().input("x", "float32", shape)


@pytest.mark.parametrize("kind", [str, Path])
def test_an_address_in_place_of_a_model_is_not_repeated(kind):
    with pytest.raises(tenon.Error, match=r"127\.0\.0\.1/a") as caught:
        tenon.load(kind("rtsp://admin:Zebra@127.0.0.1/a"), device="cpu")
    assert "Zebra" not in str(caught.value)


def test_a_saved_engine_loses_an_exporters_stack_traces(device):
    model = onnx.load(linear("m.onnx", batch=1))
    model.graph.node[0].doc_string = "/home/someone/model.py(12): forward"
    onnx.save(model, "m.onnx")
    tenon.load("m.onnx", device=device).save("m.engine")
    assert b"someone" not in Path("m.engine").read_bytes()
