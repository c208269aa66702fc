"""What a run does about an overflow or a bad index: on the CPU, and on a GPU or the stand-in that runs its kernels."""

import numpy as np
import onnx
import pytest
from onnx_models import make_model, node, random_floats, run_model

TABLE = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture
def run_stripped(tenon, gpu, device, tmp_path):
    """Builds an engine that cannot rebuild itself, and gives a function from inputs to its outputs or its error."""

    def build(model, *flags):
        onnx.save(model, tmp_path / "model.onnx")
        engine, kernels = tmp_path / "model.engine", "generic" if device == "cpu" else "best"
        options = ("--strip", "--kernels", kernels, *flags)
        tenon("build", tmp_path / "model.onnx", "-o", engine, *options, env=gpu)
        return lambda **inputs: outcome(tenon, engine, inputs, "cuda:0", gpu)

    return build


def outcome(tenon, path, inputs, device, env=None):
    np.savez(path.parent / "in.npz", **inputs)
    (path.parent / "out.npz").unlink(missing_ok=True)
    files = ("--inputs", path.parent / "in.npz", "--outputs", path.parent / "out.npz")
    result = tenon("run", path, *files, "--device", device, env=env, check=False)
    assert (result.returncode, (path.parent / "out.npz").exists()) in ((0, True), (1, False)), result.stderr
    return result.stderr if result.returncode else np.load(path.parent / "out.npz")["y"]


def doubled_then_halved(activation):
    """Its middle tensor is twice its input, and is stored."""
    nodes = [
        node("MatMul", ["x", "up"], ["twice"], name="grow"),
        node(activation, ["twice"], ["middle"]),
        node("MatMul", ["middle", "down"], ["y"], name="shrink"),
    ]
    eye = np.eye(16, dtype=np.float32)
    return make_model(nodes, {"x": np.zeros((5, 16), np.float32)}, constants={"up": 2 * eye, "down": eye / 2})


def with_one(value, shape=(5, 16)):
    x = np.ones(shape, np.float32)
    x.flat[-3] = value
    return x


@pytest.mark.parametrize("activation", ["Identity", "Relu", "Elu"])
def test_an_overflow_is_an_error_that_names_the_layer(run_stripped, activation):
    run = run_stripped(doubled_then_halved(activation), "--precision", "fp16")
    np.testing.assert_array_equal(run(x=with_one(32752)), with_one(32752))
    error = run(x=with_one(32768))
    assert "'grow'" in error and "overflowed" in error and "'shrink'" not in error


def test_only_the_sign_that_is_stored_overflows(run_stripped):
    flags = ("--precision", "fp16")
    np.testing.assert_array_equal(run_stripped(doubled_then_halved("Relu"), *flags)(x=with_one(-40000)), with_one(0))
    assert "overflowed" in run_stripped(doubled_then_halved("Identity"), *flags)(x=with_one(-40000))


def test_an_input_too_large_for_fp16_is_an_overflow(run_stripped):
    assert "overflowed" in run_stripped(doubled_then_halved("Relu"), "--precision", "fp16")(x=with_one(1e5))


@pytest.mark.parametrize("own", [np.inf, -np.inf, np.nan])
def test_the_inputs_own_infinities_are_no_fault_and_hide_none(run_stripped, own):
    run = run_stripped(doubled_then_halved("Identity"), "--precision", "fp16")
    x = with_one(own)
    y = run(x=x)
    assert (y[:-1] == 1).all() and not np.isfinite(y[-1]).any()
    x[-2, -3] = 1e5
    assert "overflowed" in run(x=x)


def test_an_output_that_was_asked_for_in_fp16_can_overflow(run_stripped):
    model = make_model([node("Neg", ["x"], ["y"])], {"x": with_one(1)})
    run, x = run_stripped(model, "--output-type", "fp16"), with_one(np.inf)
    np.testing.assert_array_equal(run(x=x), -x)
    x[-1, -2] = 7e4  # In the same vector as the infinity.
    assert "--output-type fp32" in run(x=x)


def test_the_models_own_cast_gives_the_infinity_that_it_defines(run_stripped):
    model = make_model([node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT16)], {"x": with_one(1)})
    np.testing.assert_array_equal(run_stripped(model)(x=with_one(-1e9)), with_one(-np.inf))


# Each has the inputs `table`, TABLE, and `ids`, two indices along its first axis.
PICKERS = {
    "Gather": ([node("Gather", ["table", "ids"], ["y"], name="pick")], (2,)),
    "GatherElements": ([node("GatherElements", ["table", "ids"], ["y"], name="pick")], (1, 2)),
    "GatherND": ([node("GatherND", ["table", "ids"], ["y"], name="pick")], (2, 1)),
    "ScatterElements": ([node("ScatterElements", ["table", "ids", "row"], ["y"], name="pick")], (1, 2)),
    "ScatterElements in a corner": ([node("ScatterElements", ["table", "ids", "column"], ["y"], name="pick")], (2, 1)),
    "ScatterND": ([node("ScatterND", ["table", "ids", "rows"], ["y"], name="pick", reduction="add")], (2, 1)),
    "a loss": (
        [node("Transpose", ["table"], ["t"]), node("SoftmaxCrossEntropyLoss", ["t", "ids"], ["y"], "pick")],
        (2,),
    ),
}


@pytest.mark.parametrize("name", PICKERS)
def test_an_index_out_of_range_is_an_error(tenon, run_stripped, tmp_path, name):
    nodes, shape = PICKERS[name]
    updates = {"row": random_floats(1, 2), "column": random_floats(2, 1), "rows": random_floats(2, 2)}
    on_gpu = run_stripped(make_model(nodes, {"table": TABLE, "ids": np.zeros(shape, np.int64)}, constants=updates))

    def both(*ids):
        inputs = {"table": TABLE, "ids": np.int64(ids).reshape(shape)}
        return outcome(tenon, tmp_path / "model.onnx", inputs, "cpu"), on_gpu(**inputs)

    np.testing.assert_allclose(*both(-3, 2), rtol=1e-6)
    for bad in (3, -4, 2**32):
        for error in both(0, bad):
            assert "'pick'" in error and f"index {bad}, which is out of range for a size of 3" in error


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("GatherElements", {"axis": 1}), ("GatherND", {"batch_dims": 1}), ("ScatterElements", {"axis": 1})],
)
def test_indices_that_outnumber_the_data_on_another_axis_are_an_error(tenon, tmp_path, operator, attributes):
    def result(rows, *flags, shapes=None):
        inputs = {"table": TABLE, "ids": np.zeros((rows, 1), np.int64)}
        if operator == "ScatterElements":
            inputs["updates"] = np.zeros((rows, 1), np.float32)
        model = make_model([node(operator, list(inputs), ["y"], **attributes)], inputs, shapes=shapes)
        return run_model(tenon, "cpu", tmp_path, model, inputs, *flags)["y"]

    expected = [0, 2, 0, 4, 0, 6] if operator == "ScatterElements" else [1, 3, 5]
    with pytest.raises(RuntimeError, match=r"do not fit|out of range"):
        result(4)
    ranged = {"ids": ["n", 1], "updates": ["n", 1]}
    assert result(3, "--shape", "n=1..3..8", shapes=ranged).ravel().tolist() == expected
    with pytest.raises(RuntimeError, match="index 3, which is out of range"):
        result(4, "--shape", "n=1..3..8", shapes=ranged)


def test_no_product_is_fused_with_the_sum_ahead_of_a_floor(run_stripped):
    x = np.arange(1, 4097, dtype=np.float32)
    tenth, hundred = np.float32(0.1), np.float32(-100)
    nodes = [node("Mul", ["x", "a"], ["p"]), node("Add", ["p", "b"], ["s"]), node("Ceil", ["s"], ["y"])]
    model = make_model(nodes, {"x": x, "a": tenth, "b": hundred})
    apart, fused = np.ceil(x * tenth + hundred), np.ceil(np.float32(x * np.float64(tenth) + hundred))
    assert (apart != fused).any()
    np.testing.assert_array_equal(run_stripped(model)(x=x, a=tenth, b=hundred), apart)
