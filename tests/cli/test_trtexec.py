"""`tenon trtexec`, read as scripts written for trtexec read it."""

import json
import math
import re
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from small_models import WEIGHTS, colour_classifier, save_model

QUICK = ("--warmUp=0", "--duration=0")
LINE = re.compile(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[VIWE]\] ")
NUMBER = r"([-+.e\d]+)"


@pytest.fixture
def trtexec(tenon, device, stand_in):
    """On the GPU under test, or else on the stand-in driver."""
    gpu = (stand_in(capability=80) if device == "cpu" else {}) | {"TENON_TUNE_SHORTLIST": 1}
    return lambda *flags, env=None, **options: tenon("trtexec", *QUICK, *flags, env=env or gpu, **options)


@pytest.fixture
def network():
    nodes = [helper.make_node("Conv", ["in:0", "w"], ["c"], "conv[0]"), helper.make_node("Relu", ["c"], ["r"], "relu")]
    nodes.append(helper.make_node("Conv", ["r", "w"], ["y"], "last"))
    weights = {"w": np.random.default_rng(0).normal(size=(64, 64, 1, 1)).astype(np.float32)}
    ports = [{name: ("f4", ["batch", 64, "side", "side"])} for name in ("in:0", "y")]
    return "--onnx=" + save_model("net.onnx", nodes, *ports, weights)


def read(path):
    return json.loads(Path(path).read_text())


def inspect(tenon, engine="e.plan"):
    return json.loads(tenon("inspect", engine, "--layers", "--json").stdout)


def assert_failed(result, *words):
    __tracebackhide__ = True
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED TensorRT.trtexec [Tenon")
    for word in words:
        assert word in result.stderr[result.stderr.index("[E] ") :]


@pytest.mark.parametrize("flags", [(), ("--noDataTransfers", "--useCudaGraph"), ("--streams=2", "--threads")])
def test_the_summary_is_that_of_the_exported_times(trtexec, model, flags):
    result = trtexec(f"--onnx={model}", "--iterations=30", "--percentile=50,90,100", "--exportTimes=t.json", *flags)
    first, *lines, last = result.stdout.splitlines()
    assert re.match(r"&&&& RUNNING TensorRT\.trtexec \[Tenon v[\d.]+\] # .*--iterations=30", first)
    assert last == first.replace("RUNNING", "PASSED")
    assert all(LINE.match(line) for line in lines + result.stderr.splitlines())
    text = LINE.sub("", result.stdout)
    for label in ("Engine built in # sec.", "Created engine with size: # MiB", "Engine deserialized in # sec."):
        assert re.search(label.replace("#", NUMBER), text)

    runs = read("t.json")
    assert len(runs) == (60 if "--streams=2" in flags else 30)
    assert text.count("Average on 10 runs - GPU latency: ") == len(runs) // 10
    for run in runs:
        run["enqueueMs"] = run["endEnqMs"] - run["startEnqMs"]
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"])
        assert run["startH2dMs"] <= run["startComputeMs"] <= run["endD2hMs"]
        assert "--noDataTransfers" not in flags or run["h2dMs"] == run["d2hMs"] == 0
    summary = dict(line.split(": ", 1) for line in text.split("=== Performance summary ===\n")[1].splitlines()[:8])
    keys = {"Latency": "latencyMs", "Enqueue Time": "enqueueMs", "H2D Latency": "h2dMs"}
    keys |= {"GPU Compute Time": "computeMs", "D2H Latency": "d2hMs"}
    assert list(summary) == ["Throughput", *keys, "Total Host Walltime", "Total GPU Compute Time"]
    for label, key in keys.items():
        ms, n = sorted(run[key] for run in runs), len(runs)
        expected = {"min": ms[0], "max": ms[-1], "mean": statistics.mean(ms), "median": statistics.median(ms)}
        expected |= {f"percentile({p}%)": ms[n - 1 - math.floor((100 - p) * n / 100)] for p in (50, 90, 100)}
        shown = {name: float(value) for name, value in re.findall(rf"(\S+) = {NUMBER} ms", summary[label])}
        assert shown == pytest.approx(expected, rel=1e-5, abs=1e-9)
    seconds = (max(run["endD2hMs"] for run in runs) - runs[0]["startH2dMs"]) / 1000
    assert float(summary["Throughput"].removesuffix(" qps")) == pytest.approx(len(runs) / seconds, rel=1e-5)


def test_the_warm_up_is_in_milliseconds_and_the_duration_in_seconds(trtexec, model):
    trtexec(f"--onnx={model}", "--warmUp=50", "--duration=0.2", "--idleTime=5", "--exportTimes=t.json")
    runs = read("t.json")
    assert runs[0]["startEnqMs"] >= 50
    assert runs[-1]["startEnqMs"] >= 200
    assert len(runs) <= 41


def test_called_as_trtexec_it_gives_right_outputs_on_any_machine(program, model, tmp_path):
    (tmp_path / "trtexec").symlink_to(program)
    x = np.load("in.npz")["x"]
    x.tofile("x.bin")
    flags = [f"--onnx={model}", "--noTF32", "--shapes=*:2x4", "--loadInputs='x':x.bin", "--noBuilderCache"]
    flags += ["--exportOutput=o.json", "--dumpOutput", "--exportProfile=p.json", "--exportLayerInfo=l.json"]
    result = subprocess.run(["./trtexec", *QUICK, *flags], capture_output=True, text=True, check=True)
    assert "not TensorRT" in result.stdout
    assert "y: (2x3)" in result.stdout
    assert read("o.json") == [{"name": "y", "dimensions": "2x3", "values": np.maximum(x @ WEIGHTS, 0).ravel().tolist()}]
    assert [layer["name"] for layer in read("p.json")[1:]] == [layer["Name"] for layer in read("l.json")["Layers"]]


def test_an_engine_is_saved_loaded_and_profiled(tenon, trtexec, network):
    shapes = [f"--{name}Shapes=in:0:{n}x64x8x8" for name, n in [("min", 1), ("opt", 2), ("max", 4)]]
    second = ["--profile=1", "--optShapes='in:0':9x64x8x8"]
    built = trtexec(network, "--saveEngine=e.plan", "--fp16", "--buildOnly", "--workspace=1024", *shapes, *second)
    assert "--workspace has no effect" in built.stderr
    assert "Throughput" not in built.stdout
    (port,) = inspect(tenon)["inputs"]
    assert [port[key][0] for key in ("min_shape", "shape", "max_shape")] == [1, 2, 9]

    exports = ["--dumpProfile", "--exportProfile=p.json", "--exportLayerInfo=l.json"]
    text = trtexec("--loadEngine=e.plan", "--shapes=in*:3x64x8x8", *exports).stdout
    assert "float32[3, 64, 8, 8]" in text
    assert re.search(
        r"=== Profile \(10 iterations \) ===\n.*Time\(ms\) +Avg\.\(ms\) +Median\(ms\) +Time\(%\) +Layer", text
    )
    count, *layers = read("p.json")
    assert count == {"count": 10}
    assert "conv[0] + relu" in [layer["name"] for layer in layers]
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    assert all(layer["timeMs"] == pytest.approx(10 * layer["averageMs"]) for layer in layers)
    info = read("l.json")
    assert info["Bindings"] == ["in:0", "y"]
    assert "conv" in [layer["LayerType"] for layer in info["Layers"]]
    assert info["Layers"][0]["Inputs"][0]["Name"] == "in:0"
    assert info["Layers"][-1]["Outputs"][0]["Dimensions"] == [2, 64, 8, 8]
    assert_failed(trtexec("--loadEngine=e.plan", "--shapes=in:0:10x64x8x8", check=False), "1..9")


@pytest.mark.parametrize(
    ("flags", "precisions", "warning"),
    [
        ([], ["tf32", "tf32"], "taken as 1x64x1x1"),
        (["--noTF32"], ["fp32", "fp32"], ""),
        (["--bf16"], ["bf16", "bf16"], ""),
        (["--fp16", "--stronglyTyped"], ["tf32", "tf32"], "--fp16 has no effect"),
        (["--fp16", "--layerPrecisions=last:fp32"], ["fp16", "fp16"], "without --precisionConstraints"),
        (["--fp16", "--precisionConstraints=obey", "--layerPrecisions=conv[0]:fp32"], ["fp32", "fp16"], ""),
        (["--fp16", "--precisionConstraints=prefer", "--layerOutputTypes=l*:fp32,z:fp32"], ["fp16", "fp32"], "'z'"),
        (["--best"], ["int8", "int8"], "timing only"),
        (["--int8", "--calib=c.cache"], ["int8", "int8"], ""),
        (["--fp8", "--fp16"], ["fp16", "fp16"], "without Q/DQ"),
        (["--fp16", "--sparsity=force"], ["fp16", "fp16"], "changes the results"),
    ],
)
def test_precisions(tenon, trtexec, network, flags, precisions, warning):
    scales = "".join(f"{name}: 3c010204\r\n" for name in ("in:0", "c", "r", "y"))
    Path("c.cache").write_text("TRT-8602-EntropyCalibration2\r\n" + scales)
    result = trtexec(network, "--saveEngine=e.plan", "--skipInference", *flags)
    layers = inspect(tenon)["plans"][0]["layers"]
    assert [layer["precision"] for layer in layers for _ in re.findall("conv ", layer["name"])] == precisions
    assert warning in result.stderr
    assert ("timing only" in result.stderr) == ("--best" in flags)


def test_a_classifiers_engine_gets_its_preprocessing(tenon, trtexec):
    model = colour_classifier("colours.onnx", metadata={"mean": "0.25"})
    trtexec(f"--onnx={model}", "--saveEngine=e.plan", "--skipInference", "--arch=sm_100f")
    found = inspect(tenon)
    assert (found["preprocessing"]["mean"], found["plans"][0]["arch"]) == ([0.25] * 3, "sm_100f")


def test_io_formats_and_other_gpus(tenon, trtexec, model, no_driver):
    flags = [f"--onnx={model}", "--saveEngine=e.plan", "--inputIOFormats=uint8:chw", "--outputIOFormats=fp16:hwc+chw"]
    assert_failed(trtexec(*flags, env=no_driver, check=False), "--arch=")
    result = trtexec(*flags, "--arch=sm_86", "--hardwareCompatibilityLevel=ampere+", env=no_driver)
    assert "Running on the CPU" in result.stderr
    engine = inspect(tenon)
    assert [port["dtype"] for port in engine["inputs"] + engine["outputs"]] == ["uint8", "float16"]
    assert [plan["arch"] for plan in engine["plans"]] == ["sm_86", "compute_80"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--FP16"], ["Unknown option", "--fp16"]),
        (["--shapes", "x:1x4"], ["--shapes=SHAPES"]),
        (["--fp16=1"], ["takes no value"]),
        (["--shapes=z:1x4"], ["'z'", "'x'"]),
        (["--shapes=x:1,4"], ["--shapes", "name:value"]),
        (["--minShapes=x:1x4", "--optShapes=x:2x4"], ["--maxShapes"]),
        (["--minShapes=x:3x4", "--optShapes=x:2x4", "--maxShapes=x:4x4"], ["rise"]),
        (["--useProfile=2"], ["--profile=2"]),
        (["--percentile=101"], ["0 to 100"]),
        (["--loadInputs=x:in.npz"], ["in.npz", "takes 16"]),
        (["--int8", "--calib=absent.cache"], ["absent.cache"]),
        (["--precisionConstraints=obey", "--layerPrecisions=z:fp32"], ["'z'"]),
        (["--inputIOFormats=fp16:chw4"], ["chw"]),
        (["--inputIOFormats=int32:chw"], ["cannot become int32"]),
        (["--useDLACore=0"], ["cannot be honoured"]),
        (["--refit"], ["cannot be honoured"]),
        (["--batch=8"], ["--shapes"]),
        (["--plugins=libmine.so"], ["op.cu"]),
        (["--device=5"], ["cuda:0"]),
        (["--saveEngine=model.onnx"], ["overwrite"]),
        (["--saveEngine=new", "--exportTimes=./new"], ["overwrite"]),
        (["--loadEngine=model.onnx"], ["--onnx"]),
        (["--onnx=\x1b[2J"], ["\\x1b"]),
    ],
)
def test_refusals(trtexec, model, flags, words):
    before = Path(model).read_bytes()
    result = trtexec(f"--onnx={model}", *flags, "--exportOutput=o.json", check=False)
    assert_failed(result, *words)
    assert "\x1b" not in result.stdout + result.stderr
    assert Path(model).read_bytes() == before
    assert not Path("o.json").exists()


def test_a_size_from_data_takes_a_bound(tenon):
    nodes = [helper.make_node("ConstantOfShape", ["n"], ["y"], "table")]
    model = save_model("table.onnx", nodes, {"n": ("i8", [1])}, {"y": ("f4", [None])})
    words = ("trtexec", f"--onnx={model}", "--arch=sm_80", "--skipInference", "--saveEngine=table.engine")
    assert "--max-size" in tenon(*words, check=False).stderr
    tenon(*words, "--maxSize=300")
    assert json.loads(tenon("inspect", "table.engine", "--json").stdout)["outputs"][0]["max_shape"] == [300]
