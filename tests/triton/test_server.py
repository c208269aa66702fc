"""The backend inside a real Triton server."""

import base64
import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import onnx
import pytest
from detectors import SIDE, columns, fixed_detector, metadata_of
from hosted_models import FRAGILE, LOOKUP, WHERE_NOT_ZERO, parsed
from numpy.testing import assert_allclose, assert_array_equal
from small_models import WEIGHTS, linear

TYPES = {"float32": "FP32", "int64": "INT64", "uint8": "UINT8"}
X = np.float32([[1, -2, 3, -4], [-5, 6, 0, 8], [2, 2, 2, 2]])
# The server waits until it has a whole batch, so that the requests do share one.
WAITS_FOR_8 = "dynamic_batching { preferred_batch_size: [8] max_queue_delay_microseconds: 20000000 }\n"


def infer(server, name, outputs=None, **inputs):
    """The outputs by name, or the error's text."""
    described = [
        {"name": key, "shape": array.shape, "datatype": TYPES[array.dtype.name], "data": array.ravel().tolist()}
        for key, array in inputs.items()
    ]
    wanted = {"outputs": [{"name": output} for output in outputs]} if outputs else {}
    status, answer = server.call(f"models/{name}/infer", {"inputs": described, **wanted})
    if status != 200:
        return answer["error"]
    return {output["name"]: np.reshape(output["data"], output["shape"]).tolist() for output in answer["outputs"]}


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def statistics(server, name):
    return server.require(f"models/{name}/stats")["model_stats"][-1]


@pytest.fixture(scope="module")
def product(served, tmp_path_factory):
    served.add(
        "product", linear(tmp_path_factory.mktemp("product") / "model.onnx"), "--instances", 2, "--precision", "fp32"
    )
    return "product"


def connect(served, clients, protocol):
    return clients[protocol].InferenceServerClient(f"127.0.0.1:{getattr(served, f'{protocol}_port')}")


def test_the_configuration_comes_from_the_model(served, product):
    config = served.require(f"models/{product}/config")
    ports = [(port["name"], port["data_type"], port["dims"]) for port in config["input"] + config["output"]]
    assert ports == [("x", "TYPE_FP32", [4]), ("y", "TYPE_FP32", [3])]
    assert (config["max_batch_size"], config["instance_group"][0]["count"]) == (32, 2)
    assert "dynamic_batching" in config


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_tritons_own_client(served, clients, product, protocol):
    given = clients[protocol].InferInput("x", list(X.shape), "FP32")
    given.set_data_from_numpy(X)
    with connect(served, clients, protocol) as client:
        assert_array_equal(client.infer(product, [given]).as_numpy("y"), np.maximum(X @ WEIGHTS, 0), strict=True)


@contextmanager
def system_region(content):
    """Gives what registers it, and a function that reads it."""
    memory = SharedMemory(create=True, size=len(content))
    try:
        memory.buf[:] = content
        yield {"key": f"/{memory.name}", "offset": 0}, lambda: bytes(memory.buf)
    finally:
        memory.unlink()


@contextmanager
def cuda_region(content):
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    size, handle, copy = (
        ctypes.c_size_t(len(content)),
        ctypes.create_string_buffer(64),
        ctypes.create_string_buffer(content),
    )
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == driver.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    assert driver.cuMemcpyHtoD_v2(address, content, size) == driver.cuCtxSynchronize() == 0
    assert driver.cuIpcGetMemHandle(handle, address) == 0

    def read():
        assert driver.cuMemcpyDtoH_v2(copy, address, size) == 0
        return copy.raw

    yield {"raw_handle": {"b64": base64.b64encode(handle.raw).decode()}, "device_id": 0}, read
    driver.cuMemFree_v2(address)


@pytest.mark.parametrize("kind", ["system", "cuda"])
def test_shared_memory(served, product, device, kind):
    if kind == "cuda" and device == "cpu":
        pytest.skip("needs a GPU, named in TENON_TEST_DEVICE")

    def place(offset, size):
        return {"shared_memory_region": kind, "shared_memory_offset": offset, "shared_memory_byte_size": size}

    def call(row):
        given = {"name": "x", "shape": [1, 4], "datatype": "FP32", "parameters": place(64 + 16 * row, 16)}
        request = {"inputs": [given], "outputs": [{"name": "y", "parameters": place(12 * row, 12)}]}
        served.require(f"models/{product}/infer", request)

    content = bytes(64) + X.tobytes()
    with (cuda_region if kind == "cuda" else system_region)(content) as (region, read):
        served.require(f"{kind}sharedmemory/region/{kind}/register", {**region, "byte_size": len(content)})
        at_once([lambda row=row: call(row) for row in [0, 1, 2] * 8])
        served.require(f"{kind}sharedmemory/region/{kind}/unregister", {})
        assert_array_equal(np.frombuffer(read(), "f4", 9).reshape(3, 3), np.maximum(X @ WEIGHTS, 0))


def test_each_request_of_a_batch_gets_its_own_rows_and_outputs(served):
    served.add("joined", LOOKUP, "--shape", "ids=1..8x2", "--max-batch", 8, config=WAITS_FOR_8)
    answers = at_once(
        [
            lambda: infer(served, "joined", ids=np.int64([[0, 1]])),
            lambda: infer(served, "joined", ["total"], ids=np.int64([[1, 1], [2, 2], [3, 3]])),
            lambda: infer(served, "joined", ["y"], ids=np.int64([[3, 0]] * 4)),
        ]
    )
    assert answers == [{"y": [[1, 10]], "total": [[11]]}, {"total": [[20], [200], [2000]]}, {"y": [[1000, 1]] * 4}]
    counted = statistics(served, "joined")
    assert (counted["inference_count"], counted["execution_count"]) == (8, 1)
    assert counted["inference_stats"]["compute_infer"]["ns"] > 0


def test_a_bad_request_fails_alone(served):
    served.add("faulty", LOOKUP, "--shape", "ids=1..8x2", "--max-batch", 8, config=WAITS_FOR_8)
    answers = at_once(
        [lambda i=i: infer(served, "faulty", ["total"], ids=np.int64([[0, i]])) for i in [0, 1, 2, 3, 9, 3, 2, 1]]
    )
    assert "out of range" in answers.pop(4)
    assert [answer["total"] for answer in answers] == [[[1 + 10**i]] for i in [0, 1, 2, 3, 3, 2, 1]]
    counted = statistics(served, "faulty")["inference_stats"]
    assert (counted["success"]["count"], counted["fail"]["count"]) == (7, 1)


def test_a_wrong_shape_or_type_is_refused(served):
    served.add("ranged", LOOKUP, "--shape", "ids=1..8x1..3")
    assert "must be int64[1..8, 1..3], but has the shape [1, 4]" in infer(served, "ranged", ids=np.zeros((1, 4), "i8"))
    assert "batch-size must be <= 8" in infer(served, "ranged", ids=np.zeros((9, 1), "i8"))
    assert "INT64" in infer(served, "ranged", ids=np.zeros((1, 1), "f4"))
    assert infer(served, "ranged", ["total"], ids=np.int64([[1, 2, 3]])) == {"total": [[1110]]}


def test_open_lengths_need_no_shapes(served):
    assert served.add("open", LOOKUP)["max_batch"] == 32
    answers = at_once(
        [lambda n=n: infer(served, "open", ["total"], ids=np.ones((1, n), "i8")) for n in [5, 1, 64, 5, 7]]
    )
    assert answers == [{"total": [[10 * n]]} for n in [5, 1, 64, 5, 7]]
    assert served.log.read_text().count("open: the model leaves sizes open") == 1


def test_samples_that_affect_one_another_are_not_joined(served):
    assert (
        served.add("mixing", parsed("g (float[n, 2] x) => (float[n, 2] y) { y = Softmax<axis = 0>(x) }"))["max_batch"]
        == 0
    )
    assert "mixing: requests will not be joined" in served.log.read_text()
    assert infer(served, "mixing", x=np.zeros((64, 2), "f4")) == {"y": [[1 / 64] * 2] * 64}


def test_scalars_and_sizes_from_data(served):
    served.add("scalar", parsed("g (float x) => (float y) { y = Neg(x) }"))
    assert infer(served, "scalar", x=np.float32([2])) == {"y": [-2]}
    served.add("found", WHERE_NOT_ZERO)
    assert infer(served, "found", x=np.float32([0, 3, 0, 1])) == {"y": [[1, 3]]}
    assert infer(served, "found", x=np.float32([0, 0])) == {"y": [[]]}


def test_an_overflow_is_cured_before_the_answer(served):
    served.add("fragile", FRAGILE, "--precision", "fp16", "--no-check")
    assert_allclose(infer(served, "fragile", x=np.float32([[1000, 1]]))["y"], [[1000, 1]], rtol=1e-3)


def test_an_engine_with_bytes_for_input(served, tenon, gpu, tmp_path):
    flags = ["--shape", "x=1..4x4", "--input-type", "uint8", "--kernels", "generic", "--precision", "fp32"]
    tenon("build", linear(tmp_path / "model.onnx"), "-o", tmp_path / "model.engine", *flags, env=gpu)
    assert served.add("engine", tmp_path / "model.engine")["max_batch"] == 4
    assert infer(served, "engine", x=np.uint8([[0, 0, 1, 200]])) == {"y": [(WEIGHTS[2] + 200 * WEIGHTS[3]).tolist()]}


def test_a_new_version_replaces_the_old_under_load(served):
    def times(factor):
        return parsed(f"g (float[n, 1] x) => (float[n, 1] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}")

    served.add("reloaded", times(2))
    (served.repository.folder / "reloaded" / "2").mkdir()
    onnx.save(times(3), served.repository.folder / "reloaded" / "2" / "model.onnx")
    with ThreadPoolExecutor(1) as pool:
        loading, answers = pool.submit(served.load, "reloaded"), []
        while not loading.done():
            answers.append(infer(served, "reloaded", x=np.float32([[1]])))
        loading.result()
    assert all(answer in ({"y": [[2]]}, {"y": [[3]]}) for answer in answers), answers
    assert infer(served, "reloaded", x=np.float32([[1]])) == {"y": [[3]]}


def test_an_ensemble_hands_one_models_output_to_the_next(served):
    if served.is_stand_in:
        pytest.skip("needs a GPU that the server can allocate on")
    served.add("negate", parsed("g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"))
    step = """{{ model_name: "negate" model_version: -1
        input_map {{ key: "x" value: "{}" }} output_map {{ key: "y" value: "{}" }} }}"""
    (served.repository.folder / "twice" / "1").mkdir(parents=True)
    (served.repository.folder / "twice" / "config.pbtxt").write_text(f"""platform: "ensemble" max_batch_size: 8
        input [{{ name: "a" data_type: TYPE_FP32 dims: [4] }}] output [{{ name: "c" data_type: TYPE_FP32 dims: [4] }}]
        ensemble_scheduling {{ step [{step.format("a", "b")}, {step.format("b", "c")}] }}""")
    served.load("twice")
    assert at_once([lambda i=i: infer(served, "twice", a=X + i) for i in range(8)]) == [
        {"c": (X + i).tolist()} for i in range(8)
    ]


@pytest.mark.parametrize(
    ("config", "content", "message"),
    [
        ('parameters { key: "precison" value: { string_value: "fp16" } }', None, "no option 'precison'"),
        ('input [{ name: "z" data_type: TYPE_FP32 dims: [4] }]', None, "lists the input 'z', and the model's are 'x'"),
        (
            'max_batch_size: 4 input [{ name: "x" data_type: TYPE_INT8 dims: [4] }]',
            None,
            r"TYPE_INT8 \[4\], and the model as",
        ),
        ('default_model_filename: "gone.onnx"', None, "gone.onnx"),
        ("", b"\x08\xff not a model", "model.onnx"),
    ],
)
def test_a_model_that_cannot_load_leaves_the_server_running(served, product, config, content, message):
    folder = served.repository.folder / "broken"
    (folder / "1").mkdir(parents=True, exist_ok=True)
    path = linear(folder / "1" / "model.onnx")
    path.write_bytes(content or path.read_bytes())
    (folder / "config.pbtxt").write_text(f'backend: "tenon"\n{config}')
    with pytest.raises(RuntimeError, match=message):
        served.load("broken")
    assert infer(served, product, x=X) == {"y": np.maximum(X @ WEIGHTS, 0).tolist()}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_ultralytics_gets_its_boxes_and_names(served, clients, monkeypatch, tmp_path, protocol):
    for name, value in {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    ultralytics = pytest.importorskip("ultralytics")
    ultralytics.settings.update(sync=False)
    names = ["it's", 'a "b"\\', "猫"]
    rows = [[20, 30, 10, 8, 0, 0.9, 0], [21, 30, 10, 8, 0, 0.8, 0], [50, 10, 4, 6, 0, 0, 0.7]]
    served.add(protocol, fixed_detector(tmp_path / "yolo.onnx", columns(rows), metadata=metadata_of(names=names)))
    model = ultralytics.YOLO(f"{protocol}://127.0.0.1:{getattr(served, f'{protocol}_port')}/{protocol}", task="detect")
    (result,) = model.predict(np.zeros((2 * SIDE, 2 * SIDE, 3), np.uint8), imgsz=SIDE, device="cpu", verbose=False)
    assert_allclose(result.boxes.data, [[30, 52, 50, 68, 0.9, 1], [96, 14, 104, 26, 0.7, 2]], rtol=1e-6)
    assert list(result.names.values()) == names
