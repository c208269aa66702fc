"""The provider inside the stock onnxruntime package."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hosted_models import COUNT_UP, LOOKUP, SPLIT_IN_TWO, WHERE_NOT_ZERO, parsed
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from small_models import WEIGHTS, linear

PROVIDER = "TenonExecutionProvider"
X = np.float32([[1, -2, 3, -4], [-5, 6, 0, 8], [2, 2, 2, 2]])
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture
def model(tmp_path):
    return linear(tmp_path / "model.onnx")


@pytest.fixture
def placed(usual, tmp_path):
    """Runs a model, checks it against ONNX Runtime alone, and gives what ran: "Tenon", or an operator's name."""

    def call(model, inputs, **options):
        settings = onnxruntime.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), settings, [(PROVIDER, usual | options)], enable_fallback=0
        )
        alone = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        for ours, theirs in zip(session.run(None, inputs), alone.run(None, inputs), strict=True):
            assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
        events = [each["args"] for each in json.loads(Path(session.end_profiling()).read_text())]
        names = ["Tenon" if each["provider"] == PROVIDER else each["op_name"] for each in events if "provider" in each]
        return [name for name in names if not name.startswith("Memcpy")]

    return call


def test_only_a_session_that_names_it_uses_it(package, model):
    package.onnxruntime.register()
    assert PROVIDER not in onnxruntime.InferenceSession(model).get_providers()
    session = onnxruntime.InferenceSession(model, providers=[PROVIDER])
    assert session.get_providers()[0] == PROVIDER
    assert_array_equal(session.run(None, {"x": X})[0], Y, strict=True)


def test_open_sizes_need_no_options_and_few_builds(open_session, model, capfd):
    session = open_session(model)
    for rows in (3, 1, 2, 8, 5, 0):
        x = np.resize(X, (rows, 4))
        assert_array_equal(session.run(None, {"x": x})[0], np.maximum(x @ WEIGHTS, 0), strict=True)
        if rows == 5:
            assert capfd.readouterr().err.count("being built") == 2


def test_a_node_that_tenon_lacks_is_left_and_named_once(placed, capfd):
    assert placed(SPLIT_IN_TWO, {"x": X}) == ["Tenon", "Binarizer", "Tenon"]
    assert capfd.readouterr().err.count("'positive' (Binarizer): Tenon has no ai.onnx.ml.Binarizer") == 1


def test_a_model_of_which_it_takes_nothing_says_so(placed, capfd):
    assert placed(parsed("g (float[3, 4] x) => (float[3, 4] y) { y = ai.onnx.ml.Binarizer(x) }"), {"x": X}) == [
        "Binarizer"
    ]
    assert "left to other providers" in capfd.readouterr().err


def test_a_node_that_the_importer_refuses_is_left_with_its_reason(placed, capfd):
    model = parsed("""g (float[n, 4] x, int64[1] axes) => (float[a, b] y) {
        a = Relu(x)
        b = ReduceSum(a, axes)
        y = Neg(b)
    }""")
    assert placed(model, {"x": X, "axes": np.int64([1])}) == ["Tenon", "ReduceSum", "Tenon"]
    assert re.search(r"\(ReduceSum\): the value of 'axes' is needed before the run", capfd.readouterr().err)


def test_strings_and_sequences_stay_outside(placed):
    model = parsed("""g (float[3, 4] x) => (float[3, 4] y, seq(float[1, 4]) rows) {
        a = Abs(x)
        text = Cast<to = 8>(a)
        b = Cast<to = 1>(text)
        y = Neg(b)
        rows = SplitToSequence(a)
    }""")
    ran = placed(model, {"x": X})
    assert (ran.count("Tenon"), set(ran)) == (2, {"Tenon", "Cast", "SplitToSequence"})


def test_a_function_is_taken_with_no_notice(placed, capfd):
    model = parsed("""g (float[3, 4] x) => (float[3, 4] y) { a = local.Twice(x) y = Relu(a) }
        <domain: "local", opset_import: ["": 18]> Twice (p) => (q) { q = Add(p, p) }""")
    assert placed(model, {"x": X}) == ["Tenon"]
    assert "left to" not in capfd.readouterr().err


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("inner", ["Relu", "ai.onnx.ml.Binarizer"])
def test_a_branch_is_taken_whole_or_in_parts(placed, flag, inner):
    model = parsed(f"""g (float[3, 4] x, bool flag) => (float[3, 4] y) <float two = {{2}}> {{
        a = Neg(x)
        y = If(flag) <then_branch = yes () => (float[3, 4] c) {{ b = Mul(a, two) c = {inner}(b) }},
                      else_branch = no () => (float[3, 4] d) {{ d = Abs(a) }}>
    }}""")
    expected = ["Tenon"] if inner == "Relu" else ["Tenon", *(["Tenon", "Binarizer"] if flag else ["Abs"]), "If"]
    assert sorted(placed(model, {"x": X, "flag": np.array(flag)})) == sorted(expected)


def test_a_weight_that_is_also_an_input_can_be_given(open_session):
    session = open_session(parsed("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"))
    x = np.float32([3, 4])
    assert session.run(None, {"x": x})[0].tolist() == [3, 8]
    assert session.run(None, {"x": x, "w": x})[0].tolist() == [9, 16]


def test_sizes_of_one_name_may_differ_as_onnx_runtime_allows(open_session):
    session = open_session(parsed("g (float[n, n] x) => (float[n, n] y) { y = Neg(x) }"))
    for x in (X[:, :3], X, X[:2, :2]):
        assert_array_equal(session.run(None, {"x": np.ascontiguousarray(x)})[0], -x)


def test_sizes_that_come_from_data(open_session):
    assert open_session(WHERE_NOT_ZERO).run(None, {"x": np.float32([0, 3, 0, 1])})[0].tolist() == [[1, 3]]
    session = open_session(COUNT_UP)
    for count in (3, 3000, 0):
        assert_array_equal(session.run(None, {"n": np.array(count)})[0], np.arange(count))


@pytest.mark.parametrize("shapes", ["x=1..3x4", "batch=1..3"])
def test_shapes_reach_every_part_and_a_call_past_them_fails_alone(open_session, capfd, shapes):
    session = open_session(SPLIT_IN_TWO, shares=True, shapes=shapes)
    with pytest.raises(InvalidArgument, match="is at most 3"):
        session.run(None, {"x": np.zeros((4, 4), "f4")})
    for rows in (1, 3):
        assert_array_equal(session.run(None, {"x": X[:rows]})[0], -2 * np.maximum(X[:rows], 0))
    assert "being built" not in capfd.readouterr().err


def test_a_bad_index_fails_its_own_call(open_session):
    session = open_session(LOOKUP, shapes="ids=1x2")

    def total(index):
        try:
            return session.run(["total"], {"ids": np.int64([[0, index]])})[0].item()
        except InvalidArgument as error:
            return "out of range" in str(error)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, [1, 9, 2, 3] * 20)) == [11, True, 101, 1001] * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "no option 'precison'. Its options are device, precision"),
        ({"precision": "fp12"}, "the option precision: .*fp12"),
        ({"check": "maybe"}, "the option check"),
        ({"shapes": "y=3"}, "names 'y', and the model's inputs and open sizes are 'batch', 'x'"),
        ({"shapes": "3x4"}, "NAME=SHAPE"),
        ({"input_types": "uint8"}, "the model's own types"),
        ({"device": "tpu"}, "tpu"),
        ({"device": "cpu", "allow_cpu": False}, "allow_cpu forbids"),
    ],
)
def test_a_wrong_option_is_refused(open_session, model, options, message):
    with pytest.raises(Exception, match=message):
        open_session(model, **options)


def compile_model(usual, source, target, embeds, **options):
    settings = onnxruntime.SessionOptions()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]
    settings.add_provider_for_devices(devices[:1], usual | options)
    onnxruntime.ModelCompiler(settings, source, embed_compiled_data_into_model=embeds).compile_to_file(str(target))
    return onnx.load(target)


@pytest.mark.parametrize("embeds", [True, False])
@pytest.mark.parametrize("options", [{}, {"shapes": "batch=1..4"}], ids=["open", "ranged"])
def test_a_compiled_model_saves_and_loads(open_session, usual, tmp_path, embeds, options):
    (tmp_path / "a").mkdir()
    saved = compile_model(usual, SPLIT_IN_TWO.SerializeToString(), tmp_path / "a" / "m.onnx", embeds, **options)
    assert [node.op_type for node in saved.graph.node] == ["EPContext", "Binarizer", "EPContext"]
    assert len(list(tmp_path.glob("a/*.engine"))) == (0 if embeds else 2)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    for given in ({"precision": None}, options):
        session = open_session(moved / "m.onnx", shares=True, **given)
        for rows in (3, 1):
            assert_array_equal(session.run(None, {"x": X[:rows]})[0], -2 * np.maximum(X[:rows], 0))


def test_a_compiled_model_can_be_for_another_gpu(usual, model, tmp_path, tenon):
    compile_model(usual, model, tmp_path / "m.onnx", False, shapes="x=2x4", architectures="sm_86", kernels="generic")
    (engine,) = tmp_path.glob("*.engine")
    assert [plan["arch"] for plan in json.loads(tenon("inspect", engine, "--json").stdout)["plans"]] == ["sm_86"]


@pytest.mark.parametrize(("content", "message"), [("../model.onnx", "outside"), ("gone", "gone"), ("m.onnx", "engine")])
def test_a_compiled_model_with_a_wrong_file_is_refused(open_session, usual, model, tmp_path, content, message):
    saved = compile_model(usual, model, tmp_path / "m.onnx", False)
    next(each for each in saved.graph.node[0].attribute if each.name == "ep_cache_context").s = content.encode()
    onnx.save(saved, tmp_path / "m.onnx")
    with pytest.raises(Exception, match=message):
        open_session(tmp_path / "m.onnx")


def test_the_gpu_paths(package, build_folder, gpu, tmp_path):
    variables = {**os.environ, **gpu, "TENON_PROGRAM": build_folder / "tenon", "TENON_STAND_IN_GPUS": 2}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        Path(__file__).with_name("gpu_cases.py"),
        "--basetemp",
        tmp_path / "cases",
    ]
    result = subprocess.run(
        command, env={key: str(value) for key, value in variables.items()}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_from_cpp(package, build_folder, model):
    (library,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
    command = [build_folder / "onnxruntime_client", library, package.onnxruntime.library_path(), model]
    assert subprocess.check_output(command, text=True).split() == [
        f"{value:g}" for value in np.maximum(WEIGHTS.sum(0), 0)
    ]
