"""Calling an engine with host arrays."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tenon
from called_models import X, attended, one_operator, product, relu_product, sum_and_difference, with_scratch
from numpy.testing import assert_allclose, assert_array_equal
from small_models import linear


@pytest.fixture
def load(device):
    return lambda source, **options: tenon.load(source, device=device, **options)


def test_every_form_of_a_model_loads(load):
    path = linear("é model.onnx", batch=2)
    tenon.build(path, "model.engine", architectures="sm_80,sm_90a", device="cpu", kernels="generic")
    for source in (path, Path(path), Path(path).read_bytes(), onnx.load(path), product(), "model.engine"):
        assert_array_equal(load(source)(X), relu_product(X))


def test_inputs_go_by_position_or_name_and_several_outputs_come_as_a_dict(load):
    engine = load(sum_and_difference())
    assert engine.inputs[1] == tenon.Port("b", "float32", (2, 4), (2, 4), (2, 4))
    for result in (engine(3 * X, X), engine(b=X, a=3 * X), engine(3 * X, b=X), engine({"b": X, "a": 3 * X})):
        assert list(result) == ["sum", "difference"]
        assert_array_equal(result["difference"], 2 * X)


@pytest.mark.parametrize(("arrays", "named"), [((X,), {}), ((X, X, X), {}), ((X,), {"a": X}), ((X, X), {"c": X})])
def test_wrong_inputs_are_named(load, arrays, named):
    with pytest.raises(tenon.ArgumentError, match="the model takes 'a', 'b'"):
        load(sum_and_difference())(*arrays, **named)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.repeat(X, 2, 1)[:, ::2],
        np.broadcast_to(X[0], (2, 4)),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 4),
        unaligned(X),
        np.ma.masked_array(X),
        X.astype(">f4"),
        X.astype(np.float16),
        X.astype(ml_dtypes.bfloat16),
        X.astype(np.float64),
        X.astype(np.int64),
        X > 3,
        X.tolist(),
    ],
)
def test_exact_conversions_are_made(load, given):
    assert_array_equal(load(product())(given), relu_product(np.asarray(given, np.float32)))


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("float32", np.full((2, 4), 0.1), r"must be float32, and its float64 values would change.*astype"),
        ("float32", np.full((2, 4), 2**24 + 1), "would change"),
        ("float64", np.full((2, 4), 2**53 + 1), "would change"),
        ("float32", [[1e300] * 4] * 2, "would change"),
        ("uint8", np.full((2, 4), -1, np.int8), "would change"),
        ("int64", np.full((2, 4), np.nan), "would change"),
        ("int32", [[0.5] * 4] * 2, "would change"),
        ("float32", X.astype(np.complex64), "real numbers, not complex64"),
        ("float32", None, "not NoneType"),
        ("float32", "photo.jpg", "real numbers, not str$"),
        ("float32", X.astype(object), "real numbers, not object"),
        ("float32", [[1], [2, 3]], "not an array"),
        ("float32", np.ma.masked_less(X, 1), "masked"),
        ("float32", X[:1], r"'x' must be float32\[2, 4\], but has the shape \[1, 4\]"),
        ("float32", np.zeros((1,) * 32, np.float32), "has the shape"),
    ],
)
def test_other_inputs_are_refused_and_the_engine_goes_on(load, dtype, given, message):
    engine = load(one_operator("Identity", dtype))
    with pytest.raises(tenon.ArgumentError, match=message):
        engine(given)
    assert_array_equal(engine(X), X)


def test_pythons_own_numbers_are_rounded_to_the_inputs_type(load):
    assert load(one_operator("Neg", shape=()))(0.1) == np.float32(-0.1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "bfloat16", "float64"])
def test_an_output_keeps_its_type_and_shares_no_memory(load, dtype):
    x = X.astype(dtype)
    y = load(one_operator("Identity", dtype))(x)
    assert (y.dtype, y.tobytes(), np.shares_memory(x, y), y.flags.writeable) == (x.dtype, x.tobytes(), False, True)


@pytest.mark.parametrize("x", [X, 0 * X])
def test_a_size_that_depends_on_the_data_is_the_true_one(load, x):
    assert_array_equal(load(one_operator("NonZero"))(x), np.nonzero(x))


def test_open_sizes_follow_the_calls(load):
    engine = load(product("batch"))
    for rows in (3, 5, 2, 8):
        assert_array_equal(engine(np.ones((rows, 4))), relu_product(np.ones((rows, 4))))
    assert (engine.inputs[0].min_shape, engine.inputs[0].max_shape) == ((1, 4), (8, 4))
    with pytest.raises(tenon.ArgumentError, match=r"\[batch, 4\]"):
        engine(np.ones((2, 5)))


def test_a_range_that_was_given_is_kept_to(load):
    engine = load(product("batch"), shapes={"x": [(1, 2, 4), 4]})
    assert engine.inputs == (tenon.Port("x", "float32", (1, 4), (2, 4), (4, 4)),)
    with pytest.raises(tenon.ArgumentError, match=r"1\.\.4"):
        engine(np.ones((5, 4)))


def test_ports_take_other_types(load):
    engine = load(one_operator("Neg", shape=[5]), input_types="fp16", output_types={"y": np.uint8})
    assert_array_equal(engine(np.float16([3, -0.75, -2.5, -254.75, -300])), np.uint8([0, 1, 2, 255, 255]), strict=True)
    engine = load(product("batch"), input_types="uint8", output_types="float16")
    assert_array_equal(engine(X.astype(np.uint8)), relu_product(X).astype(np.float16), strict=True)


@pytest.mark.parametrize("options", [{}, {"shapes": {"x": "1..4x4"}, "input_types": "uint8", "log": lambda text: None}])
def test_a_pickle_needs_no_file(load, options):
    path = linear("model.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    saved = pickle.dumps(load(path, **options))
    Path(path).unlink()
    Path("weights").unlink()
    engine = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert_array_equal(engine(X), relu_product(X))
    assert engine.inputs[0].dtype == options.get("input_types", "float32")


def test_a_saved_engine_keeps_its_options(load):
    load(product(), precision="fp32").save("model.engine")
    assert_array_equal(load("model.engine", precision="fp32")(X), relu_product(X))
    with pytest.raises(tenon.ArgumentError, match="settled when it was built"):
        load("model.engine", precision="tf32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "no option 'precison'"),
        ({"precision": "half"}, "one of fp32"),
        ({"precision": 16}, "precision cannot be 16"),
        ({"shapes": {"x": [2.5, 4]}}, "shapes cannot be"),
        ({"shapes": {"z": [2, 4]}}, "no input named 'z'"),
        ({"input_types": "int8"}, "the types are uint8"),
        ({"output_types": {"z": "uint8"}}, "the model's outputs are 'y'"),
        ({"max_scratch_bytes": -1}, "cannot be -1"),
        ({"device": "gpu"}, "does not name a device"),
        ({"device": "cpu", "allow_cpu": False}, "allow_cpu forbids"),
    ],
)
def test_a_wrong_option_is_named(device, options, message):
    with pytest.raises(tenon.ArgumentError, match=message):
        tenon.load(product(), **{"device": device, **options})


def test_files_fail_cleanly(load):
    with pytest.raises(OSError, match=r"missing\.onnx"):
        load("missing.onnx")
    with pytest.raises(tenon.FileError) as caught:
        load(product().to_bytes()[:40])
    assert pickle.loads(pickle.dumps(caught.value)).code == "invalid_file"
    before = Path(linear("model.onnx", batch=2)).read_bytes()
    with pytest.raises(tenon.ArgumentError, match="would overwrite"):
        tenon.build("model.onnx", "./model.onnx", architectures="sm_80")
    with pytest.raises(tenon.ArgumentError, match="would overwrite"):
        load("model.onnx").save("model.onnx")
    assert Path("model.onnx").read_bytes() == before


def test_a_read_only_cache_gains_nothing():
    options = {"architectures": "sm_80", "device": "cpu", "kernels": "generic", "cache_folder": "cache"}
    tenon.build(product(), "a.engine", read_only_cache=True, **options)
    assert not Path("cache").exists()
    tenon.build(product(), "b.engine", **options)
    assert list(Path("cache/kernels").iterdir())
    assert Path("a.engine").read_bytes() == Path("b.engine").read_bytes()


def test_threads_share_an_engine(load):
    engine = load(with_scratch(), precision="fp32")
    inputs = np.random.default_rng(0).random((200, 4, 4), np.float32)
    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(engine, inputs)), list(map(attended, inputs)), rtol=1e-4)


def test_a_call_releases_the_interpreter():
    engine, x, running = tenon.load(with_scratch(700), device="cpu"), np.ones((700, 700), np.float32), []

    def call():
        running.append(True)
        engine(x)
        running.clear()

    engine(x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        (thread := threading.Thread(target=call)).start()
        assert running
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_program_may_end_while_its_threads_call(device):
    program = f"""if True:
        import threading, time, numpy, tenon
        engine = tenon.load({linear("model.onnx", batch=2)!r}, device={device!r})
        def work():
            while True:
                engine(numpy.ones((2, 4), "f4"))
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
