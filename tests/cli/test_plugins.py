"""Plugins on the command line. Kernels run on the GPU under test or, compiled for the host, on the stand-in driver."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import make_model, node, random_floats, run_onnxruntime
from small_models import assert_refused

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "plugins" / "rms_norm.cu"
ARCH = ("--device", "cpu", "--arch", "sm_80")

ROLL = """#include <cuda_fp16.h>
// tenon: operator com.example.Roll
// tenon: input T x[rows..., n]
// tenon: input T gain[n]
// tenon: attribute int pads[] = {0, 0}
// tenon: attribute float bias = 0.25
// tenon: output T y[rows..., n + pads[0] + pads[1]]
// tenon: launch roll<T><<<ceil_div(rows * (n + pads[0] + pads[1]), 64), 64>>>(x, gain, y, rows, n, pads, bias)
template <class T>
__global__ void __launch_bounds__(64) roll(const T* __restrict__ x, const T* gain, T* y, int rows, int n,
                                           const int64_t* pads, float bias) {
  const int width = n + pads[0] + pads[1], at = blockIdx.x * blockDim.x + threadIdx.x;
  const int column = (at % width - pads[0] + n) % n;
  if (at < rows * width) y[at] = __ldg(x + at / width * n + column) * gain[column] + bias;
}
"""
TALLY = """// tenon: operator com.example.Tally
// tenon: input float x[n...]
// tenon: output int32 counts[3] = 0
// tenon: output float doubled[n...]
// tenon: launch tally<<<ceil_div(n, 32), 32>>>(x, counts, doubled, n)
extern "C" __global__ void tally(const float* x, int* counts, float* doubled, int n) {
  const int at = blockIdx.x * 32 + threadIdx.x;
  if (at < n) atomicAdd(counts + (x[at] > 0) + (x[at] > 0.5f), 1), doubled[at] = 2 * x[at];
}
"""


def custom(op, inputs, outputs, **attributes):
    return node(op, inputs, outputs, name=op.lower(), domain="com.example", **attributes)


def save(path, nodes, inputs, outputs=("y",), **options):
    model = make_model(nodes, inputs, outputs, **options)
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    onnx.save(model, path)
    if path == "model.onnx":
        np.savez("in.npz", **inputs)
    return path


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def outputs_of(call, file, *flags):
    call("run", file, "--inputs", "in.npz", "--outputs", "out.npz", *flags)
    return dict(np.load("out.npz"))


@pytest.fixture
def on_gpu(tenon, device, stand_in, build_folder, tmp_path):
    env = stand_in(kernels=tmp_path) | {"TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so"}
    flags, env = (("--device", device), {}) if device != "cpu" else (("--device", "cuda:0", "--no-cache"), env)
    return lambda *arguments, **options: tenon(*arguments, *flags, env=env, **options)


@pytest.fixture
def norm():
    """model.onnx with an RmsNorm and its input, norm.onnx with the composition, and the right output."""
    x, weight = random_floats(3, 5, 40), random_floats(40)
    nodes = [node("Relu", ["x"], ["r"]), custom("RmsNorm", ["r", "w"], ["n"], epsilon=0.5), node("Neg", ["n"], ["y"])]
    save("model.onnx", nodes, {"x": x}, constants={"w": weight})
    parts = [
        node("Mul", ["a", "a"], ["squares"]),
        node("ReduceMean", ["squares", "last"], ["mean"]),
        node("Add", ["mean", "epsilon"], ["sum"]),
        node("Sqrt", ["sum"], ["root"]),
        node("Div", ["a", "root"], ["unit"]),
        node("Mul", ["unit", "b"], ["y"]),
    ]
    save("norm.onnx", parts, {"a": x, "b": weight, "epsilon": np.float32(0)}, constants={"last": np.int64([-1])})
    r = np.maximum(x, 0)
    return -r / np.sqrt((r * r).mean(-1, keepdims=True) + 0.5) * weight


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-6), ("fp16", 3e-3)])
def test_a_kernel_between_views_with_a_dynamic_batch(on_gpu, precision, tolerance):
    x, gain = random_floats(3, 7, 5), random_floats(7)
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[0, 2, 1]),
        custom("Roll", ["t", "gain"], ["r"], pads=[2, 1]),
        node("Concat", ["r", "t"], ["c"], axis=2),
        node("Neg", ["c"], ["y"]),
    ]
    save("model.onnx", nodes, {"x": x}, constants={"gain": gain}, shapes={"x": ["batch", 7, 5]})
    flags = ["--plugin", write("roll.cu", ROLL), "--shape", "x=1..2..9x7x5", "--precision", precision]
    on_gpu("build", "model.onnx", "-o", "model.engine", "--kernels", "generic", *flags)
    Path("roll.cu").unlink()
    t = x.transpose(0, 2, 1)
    expected = -np.concatenate([np.pad(t * gain, [(0, 0), (0, 0), (2, 1)], "wrap") + 0.25, t], 2)
    np.testing.assert_allclose(outputs_of(on_gpu, "model.engine")["y"], expected, atol=tolerance)


def test_outputs_of_two_types_that_start_from_zeros(on_gpu):
    x = random_floats(9, 11)
    nodes = [custom("Tally", ["x"], ["counts", "d"]), node("Abs", ["d"], ["y"])]
    save("model.onnx", nodes, {"x": x}, ("counts", "y"))
    got = outputs_of(on_gpu, "model.onnx", "--plugin", write("tally.cu", TALLY), "--kernels", "generic")
    assert got["counts"].tolist() == np.bincount(((x > 0).astype(int) + (x > 0.5)).ravel()).tolist()
    np.testing.assert_array_equal(got["y"], np.abs(2 * x))


def test_a_composition_fuses_and_other_runtimes_run_it(tenon, device, norm):
    model = onnx.load("model.onnx")
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    onnx.save(model, "model.onnx")
    tenon("edit", "model.onnx", "--plugin", "com.example.RmsNorm=norm.onnx", "-o", "whole.onnx")
    onnx.checker.check_model("whole.onnx")
    np.testing.assert_allclose(run_onnxruntime(onnx.load("whole.onnx"), dict(np.load("in.npz")))["y"], norm, atol=1e-6)
    for file, *flags in [("whole.onnx",), ("model.onnx", "--plugin", "whole.onnx")]:
        np.testing.assert_allclose(outputs_of(tenon, file, "--device", device, *flags)["y"], norm, atol=1e-6)
    assert json.loads(tenon("build", "whole.onnx", "-o", "e", *ARCH, "--json").stdout)["kernels"] <= 2


@pytest.mark.usefixtures("norm")
def test_a_quantised_model_keeps_its_plugin(tenon):
    nodes = [custom("RmsNorm", ["x", "w"], ["n"], epsilon=0.5), node("MatMul", ["n", "m"], ["y"])]
    save(
        "model.onnx",
        nodes,
        {"x": random_floats(3, 5, 40)},
        constants={"w": random_floats(40), "m": random_floats(40, 32)},
    )
    flags = ("--plugin", "com.example.RmsNorm=norm.onnx", "--device", "cpu", "--read-only-cache")
    result = tenon(
        "quantize", "model.onnx", "--calibration", "in.npz", "--no-analysis", "-o", "q.onnx", "--json", *flags
    )
    assert [(layer["operator"], layer["quantized"]) for layer in json.loads(result.stdout)["layers"]] == [
        ("MatMul", True)
    ]
    expected = outputs_of(tenon, "model.onnx", *flags)["y"]
    error = outputs_of(tenon, "q.onnx", "--device", "cpu")["y"] - expected
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(expected)


def test_an_engine_keeps_both_forms_and_rebuilds(tenon, device, norm):
    both = ["--plugin", "com.example.RmsNorm=norm.onnx", "--plugin", EXAMPLE]
    tenon("build", "model.onnx", "-o", "a.engine", *both, "--device", "cpu", "--arch", "sm_75", "--precision", "fp16")
    tenon("build", "a.engine", "-o", "b.engine", "--device", "cpu", "--arch", "sm_90a", "--precision", "fp32")
    for engine, precision in [("a.engine", "fp16"), ("b.engine", "fp32")]:
        layers = json.loads(tenon("inspect", engine, "--layers", "--json").stdout)["plans"][0]["layers"]
        assert [(layer["name"].split()[0], layer["precision"]) for layer in layers][1] == ("plugin", precision)
        assert len(layers) == 3
    np.testing.assert_allclose(outputs_of(tenon, "b.engine", "--device", device)["y"], norm, atol=1e-5)
    tenon("verify", "model.onnx", *both, "--device", device, "--precision", "fp16")


@pytest.mark.usefixtures("norm")
def test_what_is_missing_is_named(tenon):
    run = ("run", "model.onnx", "--inputs", "in.npz", "--device", "cpu")
    assert_refused(tenon(*run, check=False), "com.example.RmsNorm", "--plugin")
    assert_refused(tenon(*run, "--plugin", EXAMPLE, check=False), "CPU cannot run", "com.example.RmsNorm=FILE.onnx")
    assert_refused(tenon(*run, "--plugin", "norm.onnx", check=False), "defines no operator")
    assert_refused(tenon(*run, "--plugin", "absent.cu", check=False), "absent.cu")
    save("plain.onnx", [node("Mul", ["a", "b"], ["y"])], {"a": np.float32(0), "b": np.float32(0)})
    assert_refused(tenon(*run, "--plugin", "com.example.RmsNorm=plain.onnx", check=False), "attribute 'epsilon'")


@pytest.mark.usefixtures("norm")
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("float sum = 0;", "float sum = nought;", ["op.cu(13): error", "nought"]),
        ("y, n, epsilon)\n", "y, n)\n", ["op.cu(8): error"]),
        ("T weight[n]", "T weight[n + 1]", ["op.cu(5)", "float32[40]", "[41]"]),
        ("T weight[n]", "int64 weight[n]", ["op.cu(5)", "int64"]),
        ("// tenon: attribute float epsilon = 1e-6", "", ["does not declare the attribute 'epsilon'"]),
        ("rows, 32>>>", "rows, 2048>>>", ["op.cu(8)", "from 1 to 1024"]),
        ("rows, 32>>>", "rows / 100, 32>>>", ["op.cu(8)", "grid"]),
        ("rows, 32>>>", "rows, 32, 200000>>>", ["200000 bytes of shared memory"]),
        ("T y[rows..., n]", "T y[rows, n]", ["its composition gives float32[3, 5, 40]", "op.cu(7)"]),
    ],
)
def test_faults_are_given_at_the_users_line(tenon, old, new, words):
    plugins = ["--plugin", write("op.cu", EXAMPLE.read_text().replace(old, new))]
    plugins += ["--plugin", "com.example.RmsNorm=norm.onnx"]
    result = tenon("build", "model.onnx", "-o", "e", *ARCH, *plugins, check=False)
    assert_refused(result, *words)
    assert "bug in Tenon" not in result.stderr
    assert not Path("e").exists()


@pytest.mark.usefixtures("norm")
@pytest.mark.parametrize(("card", "kib"), [("a100", 163), ("l4", 99), ("b200", 227)])
def test_a_plugin_may_have_all_the_shared_memory_of_the_card(tenon, card, kib):
    for size in (1024 * kib, 1024 * kib + 1):
        source = write("op.cu", EXAMPLE.read_text().replace("rows, 32>>>", f"rows, 32, {size}>>>"))
        result = tenon("build", "model.onnx", "-o", "e", "--device=cpu", "--gpu", card, "--plugin", source, check=False)
        assert (f"may have {1024 * kib}." in result.stderr) == (result.returncode != 0) == (size > 1024 * kib)


@pytest.mark.usefixtures("norm")
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_source_as_editors_save_it(tenon, encoding, ending):
    Path("op.cu").write_bytes((EXAMPLE.read_text() + "// \xe9").replace("\n", ending).encode(encoding))
    assert "3 kernels" in tenon("build", "model.onnx", "-o", "e", *ARCH, "--plugin", "op.cu").stdout
    assert_refused(tenon("build", "model.onnx", "-o", "op.cu", *ARCH, "--plugin", "op.cu", check=False), "overwrite")


def test_cuda_source_in_a_model_file_needs_the_users_word(tenon, norm):
    tenon("edit", "model.onnx", "--plugin", EXAMPLE, "-o", "whole.onnx")
    tenon("inspect", "whole.onnx")
    for words in (["build", "-o", "e", *ARCH], ["run", "--inputs", "in.npz"], ["verify"], ["bench"]):
        assert_refused(tenon(words[0], "whole.onnx", *words[1:], check=False), "com.example.RmsNorm", "--trust-plugins")
    trtexec = ("trtexec", "--onnx=whole.onnx", "--arch=sm_80", "--skipInference")
    assert "--trust-plugins" in tenon(*trtexec, check=False).stderr
    tenon(*trtexec, "--trustPlugins")
    tenon("build", "whole.onnx", "-o", "e", *ARCH, "--trust-plugins")
    tenon("build", "e", "-o", "again", *ARCH)
