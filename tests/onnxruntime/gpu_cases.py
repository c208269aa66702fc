"""GPU memory, on a GPU or the stand-in driver. test_provider.py runs these in a process apart."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from hosted_models import COUNT_UP, FRAGILE, LOOKUP, SPLIT_IN_TWO, WHERE_NOT_ZERO, parsed
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

IS_STAND_IN = "TENON_STAND_IN_KERNELS" in os.environ
X = np.float32([[1, -2, 3, -4], [-5, 6, 0, 8]])
NEGATE = parsed("g (float[2, 4] x) => (float[2, 4] y) { y = Neg(x) }")


@pytest.fixture
def on_gpu(open_session):
    return lambda model, **options: open_session(model, **{"device": None, "kernels": "generic", **options})


def uploaded(array, gpu=0):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", gpu)


def run_bound(session, x_address, y_address, gpu=0):
    binding = session.io_binding()
    binding.bind_input("x", "cuda", gpu, np.float32, X.shape, x_address)
    binding.bind_output("y", "cuda", gpu, np.float32, X.shape, y_address)
    session.run_with_iobinding(binding)


def test_host_arrays_and_the_cpus_nodes_between_two_parts(on_gpu):
    session = on_gpu(SPLIT_IN_TWO, shares=True)
    assert_array_equal(session.run(None, {"x": X})[0], -2 * np.maximum(X, 0))


def test_bound_buffers_may_be_unaligned_or_the_same(on_gpu):
    session, x, y = on_gpu(NEGATE), uploaded(np.float32([9, *X.flat])), uploaded(np.full(10, 7, "f4"))
    run_bound(session, x.data_ptr() + 4, y.data_ptr() + 4)
    assert y.numpy().tolist() == [7, *(-X).flat, 7]
    both = uploaded(X)
    run_bound(session, both.data_ptr(), both.data_ptr())
    assert_array_equal(both.numpy(), -X)


def test_an_output_is_allocated_on_the_gpu_at_the_size_that_the_data_gives(on_gpu):
    session = on_gpu(WHERE_NOT_ZERO, shapes="x=4")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", uploaded(np.float32([0, 3, 0, 1])))
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert (y.device_name(), y.numpy().tolist()) == ("cuda", [[1, 3]])


def test_a_bound_grows(on_gpu):
    assert_array_equal(on_gpu(COUNT_UP).run(None, {"n": np.array(1500)})[0], np.arange(1500))


def test_an_overflow_is_cured_within_its_call(on_gpu, capfd):
    x = np.float32([[1000, 1]])
    assert_allclose(on_gpu(FRAGILE, precision="fp16", check=False).run(None, {"x": x})[0], x, rtol=1e-3)
    assert "overflowed" in capfd.readouterr().err


def test_a_fault_is_raised_by_its_own_call_alone(on_gpu):
    session = on_gpu(LOOKUP)
    with pytest.raises(InvalidArgument, match="out of range"):
        session.run(None, {"ids": np.int64([[0, 9]])})
    assert session.run(["total"], {"ids": np.int64([[0, 1]])})[0].tolist() == [11]


def test_a_full_gpu_is_an_error(on_gpu):
    session = on_gpu(parsed("g (float[n, 1] a, float[1, m] b) => (float[n, m] y) { y = Add(a, b) }"))
    with pytest.raises(Exception, match="not enough GPU memory"):
        session.run(None, {"a": np.ones((1 << 18, 1), "f4"), "b": np.ones((1, 1 << 18), "f4")})
    assert session.run(None, {"a": X[:1, :1], "b": X[:1]})[0].tolist() == (X[:1] + 1).tolist()


def test_tenon_on_the_cpu_beside_a_gpu(on_gpu):
    assert_array_equal(on_gpu(NEGATE, device="cpu").run(None, {"x": X})[0], -X)


def test_the_applications_stream(on_gpu):
    per_thread = 2
    assert_array_equal(on_gpu(NEGATE, user_compute_stream=per_thread).run(None, {"x": X})[0], -X)


def test_a_compiled_model_needs_no_compiler(package, tmp_path):
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("ep.context_enable", "1")
    settings.add_session_config_entry("ep.context_file_path", str(tmp_path / "m.onnx"))
    providers = [("TenonExecutionProvider", {"kernels": "generic", "cache_folder": ""})]
    onnxruntime.InferenceSession(NEGATE.SerializeToString(), settings, providers)
    program = f"""
import numpy, onnxruntime, tenon
tenon.onnxruntime.register()
session = onnxruntime.InferenceSession("m.onnx", providers={providers}, enable_fallback=0)
print(session.run(None, {{"x": numpy.ones((2, 4), "f4")}})[0].sum())
"""
    paths = os.pathsep.join(filter(None, sys.path))
    variables = {**os.environ, "PYTHONPATH": paths, "TENON_NVRTC": "no-such-library.so"}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=variables, text=True) == "-8.0\n"


@pytest.mark.skipif(not IS_STAND_IN, reason="needs a second GPU")
@pytest.mark.parametrize("options", [{"device_id": 1}, {"device": "cuda:1"}])
def test_another_gpu(on_gpu, package, options):
    session, x, y = on_gpu(NEGATE, **options), uploaded(X, 1), uploaded(X, 1)
    run_bound(session, x.data_ptr(), y.data_ptr(), 1)
    assert_array_equal(y.numpy(), -X)


@pytest.mark.skipif(not IS_STAND_IN, reason="needs the stand-in for a GPU, which counts calls")
def test_bound_buffers_are_not_copied(on_gpu):
    calls = ctypes.CDLL(os.environ["TENON_CUDA_DRIVER"]).tenon_stand_in_calls
    session, x, y = on_gpu(NEGATE), uploaded(X), uploaded(X)

    def copies_and_allocations():
        return [calls(name) for name in (b"cuMemcpyAsync", b"cuMemcpyHtoDAsync", b"cuMemcpyDtoHAsync", b"cuMemAlloc")]

    session.run(None, {"x": X})
    before = copies_and_allocations()
    run_bound(session, x.data_ptr(), y.data_ptr())
    assert copies_and_allocations() == before
    session.run(None, {"x": X})
    assert copies_and_allocations() == [before[0] + 2, *before[1:]]
    assert_array_equal(y.numpy(), -X)
