"""`tenon edit --shape` and `--dynamic-batch`."""

import numpy as np
import pytest
from edited_models import declared_shape, integers, load_checked, refusal, save_typed
from onnx_models import node, random_floats, run_onnxruntime


def flatten(batch):
    return [node("Reshape", ["x", "to"], ["y"])], {"to": integers(batch, -1)}


def resize(batch):
    return [node("Resize", ["x", "", "", "to"], ["y"])], {"to": integers(batch, 5, 16)}


def class_token(batch):
    nodes = [node("Expand", ["token", "to"], ["tokens"]), node("Concat", ["tokens", "x"], ["y"], axis=1)]
    return nodes, {"token": random_floats(1, 1, 8), "to": integers(batch, 1, 8)}


def attention(batch):
    """As PyTorch exports it: the batch goes second, and merges with the heads and then with the tokens."""
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        node("Reshape", ["t", "heads"], ["h"]),
        node("Transpose", ["h"], ["by_head"], perm=[1, 0, 2]),
        node("Reshape", ["by_head", "apart"], ["q"]),
        node("Transpose", ["q"], ["k"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", "k"], ["scores"]),
        node("MatMul", ["scores", "q"], ["mixed"]),
        node("Transpose", ["mixed"], ["m"], perm=[2, 0, 1, 3]),
        node("Reshape", ["m", "rows"], ["r"]),
        node("Gemm", ["r", "w"], ["g"]),
        node("Reshape", ["g", "tokens"], ["back"]),
        node("Transpose", ["back"], ["y"], perm=[1, 0, 2]),
    ]
    targets = {"heads": (5, 2 * batch, 4), "apart": (batch, 2, 5, 4), "rows": (5 * batch, 8), "tokens": (5, batch, 8)}
    return nodes, {"w": random_floats(8, 8)} | {name: integers(*sizes) for name, sizes in targets.items()}


def edit(tenon, *flags):
    tenon("edit", "model.onnx", *flags, "-o", "out.onnx")
    return load_checked()


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("network", [flatten, resize, class_token, attention])
@pytest.mark.parametrize(("flags", "first"), [(["--dynamic-batch"], "batch"), (["--shape", "x=6x5x8"], 6)])
def test_a_batch_that_nodes_spell_out(tenon, network, batch, flags, first):
    nodes, constants = network(batch)
    x = random_floats(6, 5, 8)
    original = save_typed(nodes, {"x": x[:batch]}, constants=constants)
    model = edit(tenon, *flags)
    assert declared_shape(model.graph.input[0]) == [first, 5, 8]
    assert declared_shape(model.graph.output[0])[0] == first
    expected = [run_onnxruntime(original, {"x": part})["y"] for part in np.split(x, 6 // batch)]
    np.testing.assert_allclose(run_onnxruntime(model, {"x": x})["y"], np.concatenate(expected), atol=1e-5)


def test_a_fixed_batch_beside_an_open_length(tenon):
    x = random_floats(3, 7, 8)
    save_typed(
        [node("Reshape", ["x", "to"], ["y"])],
        {"x": x},
        constants={"to": integers(1, -1, 2, 4)},
        shapes={"x": [1, "length", 8]},
    )
    model = edit(tenon, "--dynamic-batch")
    assert declared_shape(model.graph.output[0]) == ["batch", "length", 2, 4]
    np.testing.assert_array_equal(run_onnxruntime(model, {"x": x})["y"], x.reshape(3, 7, 2, 4))


@pytest.mark.parametrize(
    "mixer", [node("Softmax", ["x"], ["y"], axis=0), node("ReduceSum", ["x"], ["y"]), node("Squeeze", ["x"], ["y"])]
)
def test_refuses_to_mix_samples(tenon, mixer):
    save_typed([mixer], {"x": random_floats(1, 4)})
    assert "the batch cannot be changed" in refusal(tenon, "edit", "model.onnx", "--dynamic-batch")


def test_changes_and_opens_other_axes(tenon):
    nodes = [node("Conv", ["x", "w"], ["y"], strides=[2, 2], pads=[1] * 4)]
    save_typed(nodes, {"x": random_floats(1, 2, 8, 8)}, constants={"w": random_floats(3, 2, 3, 3)})
    assert declared_shape(edit(tenon, "--shape", "x=1x2x12x6").graph.output[0]) == [1, 3, 6, 3]
    model = edit(tenon, "--shape", "x=n,2,max_height,width")
    assert declared_shape(model.graph.input[0]) == ["n", 2, "max_height", "width"]
    assert run_onnxruntime(model, {"x": random_floats(2, 2, 10, 4)})["y"].shape == (2, 3, 5, 2)


def test_sizes_of_one_name_change_together(tenon):
    inputs = {"a": random_floats(2, 4), "b": random_floats(2, 4)}
    save_typed([node("Add", ["a", "b"], ["y"])], inputs, shapes={"a": ["n", 4], "b": ["n", 4]})
    model = edit(tenon, "--shape", "a=3x4")
    assert [declared_shape(info) for info in (*model.graph.input, *model.graph.output)] == [[3, 4]] * 3


def test_sizes_that_are_only_marked_as_unknown_are_not_taken_for_equal(tenon):
    inputs = {"a": random_floats(2, 3), "b": random_floats(3, 2)}
    nodes = [node("Shape", ["b"], ["to"]), node("Reshape", ["a", "to"], ["turned"]), node("Neg", ["turned"], ["y"])]
    save_typed(nodes, inputs, shapes={"a": ["?", "?"], "b": ["?", "?"]})
    assert run_onnxruntime(edit(tenon, "--simplify"), inputs)["y"].shape == (3, 2)
    assert declared_shape(edit(tenon, "--shape", "a=2x3").graph.input[1]) == ["?", "?"]
