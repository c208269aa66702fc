"""build, run, bench and inspect, when all goes well."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from small_models import WEIGHTS, assert_refused, identity, save_model


def report(tenon, *arguments, **options):
    return json.loads(tenon(*arguments, "--json", **options).stdout)


def assert_linear_result():
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.maximum(np.load("in.npz")["x"] @ WEIGHTS, 0))


def test_version_and_help(tenon):
    assert tenon("--version").stdout.startswith("tenon 0.")
    assert "classify" in tenon("--help").stdout
    assert "--iterations" in tenon("bench", "--help").stdout


def test_a_model_takes_its_shapes_from_its_inputs(tenon, model, device):
    result = report(tenon, "run", model, "--inputs", "in.npz", "--outputs", "out.npz", "--device", device)
    assert result == {"outputs": [{"name": "y", "dtype": "float32", "shape": [2, 3]}]}
    assert_linear_result()


def test_a_single_array_replaces_the_archives(tenon, model, device):
    np.save("a=b.npy", np.ones((1, 4), np.float32))
    result = tenon("run", "--input", "x=a=b.npy", model, "--inputs", "in.npz", "--device", device)
    assert result.stdout == "y  float32[1, 3]  0 2 6\n"


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "?", "i1", ">i2", "i4", ">i8", "u1", "u2", "u4", "u8"])
@pytest.mark.parametrize(("order", "save"), [("C", np.savez), ("F", np.savez_compressed)])
def test_arrays_come_back_as_they_went(tenon, dtype, order, save):
    x = np.asarray((np.arange(24).reshape(2, 3, 4) % 7).astype(dtype), order=order)
    save("in.npz", x=x)
    path = identity("m.onnx", x.dtype.name, x.shape)
    tenon("run", path, "--inputs", "in.npz", "--outputs", "out.npz", "--device", "cpu")
    y = np.load("out.npz")["y"]
    assert y.dtype.name == x.dtype.name
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0, 3)])
def test_scalars_and_empty_arrays(tenon, shape):
    np.savez_compressed("in.npz", x=np.full(shape, 3, np.float32))
    tenon("run", identity("m.onnx", "f4", shape), "--inputs", "in.npz", "--outputs", "out.npz", "--device", "cpu")
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.load("in.npz")["x"], strict=True)


def test_names_stay_text(tenon):
    name = "/héad:0\x1b[2J"
    nodes = [helper.make_node("Relu", ["x"], [name])]
    path = save_model("m.onnx", nodes, {"x": ("f4", [1])}, {name: ("f4", [1])})
    np.savez("in.npz", x=np.ones(1, np.float32))
    assert "\x1b" not in tenon("run", path, "--inputs", "in.npz", "--outputs", "out.npz", "--device", "cpu").stdout
    assert list(np.load("out.npz")) == [name]
    assert "\x1b" not in tenon("inspect", path, "--layers").stdout
    assert report(tenon, "inspect", path)["outputs"][0]["name"] == name


def test_without_a_gpu_the_cpu_runs_it_and_says_so(tenon, model, no_driver):
    result = tenon("run", model, "--inputs", "in.npz", "--outputs", "out.npz", env=no_driver)
    assert len(result.stderr.splitlines()) == 1
    assert "CPU" in result.stderr
    assert_linear_result()


def test_build_reports_what_inspect_finds(tenon, model):
    flags = ["--arch", "sm_80,sm_90a", "--precision", "fp16", "--shape", "x=1..2..8x4", "--device", "cpu"]
    built = report(tenon, "build", model, "-o", "m.engine", *flags)
    assert built["size_bytes"] == Path("m.engine").stat().st_size
    assert built["seconds"] > 0
    found = report(tenon, "inspect", "m.engine", "--layers")
    assert found["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [2, 4], "min_shape": [1, 4], "max_shape": [8, 4]}
    ]
    assert [plan["arch"] for plan in found["plans"]] == ["sm_80", "sm_90a"]
    assert [{"arch": plan["arch"], "kernels": len(plan["layers"])} for plan in found["plans"]] == built["plans"]
    assert found["options"] == {"precision": "fp16", "kernels": "best", "shapes": {"x": "1..2..8x4"}}
    assert "sm_90a" in tenon("inspect", "m.engine", "--layers").stdout


def test_inspect_reads_a_model(tenon, model):
    found = report(tenon, "inspect", model, "--shape", "x=5x4", "--layers")
    assert (found["outputs"][0]["shape"], found["plans"], found["weight_bytes"]) == ([5, 3], [], WEIGHTS.nbytes)
    assert [layer["nodes"] for layer in found["layers"]] == [["product"], ["relu"]]


def test_builds_give_the_same_bytes_and_use_the_cache_named(build):
    first = build("--cache-dir", "cache", name="a.engine")
    second = build("--no-cache", name="b.engine", env={"TENON_CACHE_DIR": "unused"})
    assert Path(first).read_bytes() == Path(second).read_bytes()
    assert any(Path("cache").iterdir())
    assert not Path("unused").exists()


def test_an_engine_runs_anywhere(tenon, build, device):
    tenon("run", build(), "--inputs", "in.npz", "--outputs", "out.npz", "--device", device)
    assert_linear_result()


def test_an_engine_builds_again_with_its_saved_options(tenon, build):
    tenon("build", build("--precision", "fp16"), "-o", "new.engine", "--arch", "sm_86", "--device", "cpu")
    found = report(tenon, "inspect", "new.engine")
    assert (found["plans"][0]["arch"], found["options"]["precision"]) == ("sm_86", "fp16")
    assert found["inputs"][0]["max_shape"] == [8, 4]


def test_an_engine_rebuilds_itself_only_where_no_plan_fits(tenon, build, stand_in):
    engine = build()
    assert tenon("bench", engine, env=stand_in(capability=86) | {"TENON_NVRTC": "none"}).stderr == ""
    result = tenon("bench", engine, "--json", "--shape", "x=7x4", env=stand_in(capability=90))
    assert "rebuilt" in result.stderr
    timing = json.loads(result.stdout)
    assert (timing["arch"], timing["batch"]) == ("sm_90a", 7)


def test_a_stripped_engine_runs_only_where_its_plan_fits(tenon, build, stand_in):
    engine = build("--strip")
    assert report(tenon, "inspect", engine)["stripped"]
    run = ["run", engine, "--inputs", "in.npz"]
    assert "float32[2, 3]" in tenon(*run, env=stand_in(capability=80)).stdout
    assert_refused(tenon(*run, env=stand_in(capability=90), check=False), "--strip", "sm_80", "--arch sm_90")
    assert_refused(tenon(*run, "--device", "cpu", check=False), "--strip", "ONNX")


def test_bench_reports(tenon, model, device):
    timing = report(tenon, "bench", model, "--inputs", "in.npz", "--iterations", 7, "--layers", "--device", device)
    assert (timing["iterations"], timing["batch"], len(timing["layers"])) == (7, 2, timing["kernels"])
    assert 0 < timing["min_ms"] <= timing["median_ms"] <= timing["p90_ms"] <= timing["p99_ms"] <= timing["max_ms"]
    assert timing["throughput"] == pytest.approx(2000 / timing["mean_ms"], rel=1e-5)
    assert timing["weight_bytes"] >= WEIGHTS.nbytes
    assert "median" in tenon("bench", model, "--layers", "--device", device).stdout


@pytest.mark.parametrize("switch", ["--copies", "--no-graphs", "--no-dependent-launch", "--no-branches"])
def test_bench_on_a_gpu(tenon, build, stand_in, switch):
    engine = build()
    timing = report(tenon, "bench", engine, "--iterations", 300, "--layers", switch, env=stand_in(capability=80))
    plan = report(tenon, "inspect", engine)["plans"][0]
    assert (timing["iterations"], timing["kernels"]) == (300, plan["kernels"])
    assert timing["copies"] == (switch == "--copies")
    assert timing["device"].startswith("Stand-in")
    assert timing["load_ms"] > 0
    assert timing["gpu_memory_bytes"] >= timing["weight_bytes"] == plan["weight_bytes"]


def test_gpu_memory_leaves_out_the_callers_buffers(tenon, stand_in):
    timing = report(tenon, "bench", identity("m.onnx", "f4", [1 << 20]), "--iterations", 1, env=stand_in())
    assert timing["gpu_memory_bytes"] < 1 << 20


def test_the_bar_shows_only_on_a_terminal(tenon, program, model):
    arguments = ["build", model, "-o", "m.engine", "--arch", "sm_80", "--device", "cpu", "--no-cache"]
    assert "\x1b" not in tenon(*arguments).stderr
    screen, terminal = pty.openpty()
    subprocess.run([program, *arguments], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True, timeout=120)
    assert b"\x1b[K" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
