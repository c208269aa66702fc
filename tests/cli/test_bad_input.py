"""Each fault gets its exit status and a message with the cause and the cure, and loses nothing."""

import io
import os
import random
import resource
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from small_models import assert_refused, linear, save_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
CROSS = ["--arch", "sm_80", "--device", "cpu"]
COMMANDS = [["inspect"], ["run", "--device=cpu"], ["bench", "--device=cpu"], ["build", "-o", "out.engine", *CROSS]]


def zipped(name, content, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def npy(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + bytes(32)


@pytest.fixture
def run(tenon):
    return lambda *arguments, **options: tenon("run", *arguments, "--device", "cpu", check=False, **options)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ([], "build"),
        (["frobnicate"], "frobnicate"),
        (["run"], "FILE"),
        (["classify", "m"], "INPUTS"),
        (["build", "m"], "-o"),
        (["run", "m", "--bogus"], "--bogus"),
        (["run", "m", "--precision", "fp12"], "fp16"),
        (["run", "m", "--kernels", "fast"], "portable"),
        (["run", "m", "--arch", "ampere"], "sm_80"),
        (["run", "m", "--shape", "1x4"], "name"),
        (["run", "m", "--shape", "x=8..1x4"], "8..1"),
        (["run", "m", "--shape", "x=-1x4"], "-1"),
        (["run", "m", "--shape", "x=1", "--shape", "x=2"], "twice"),
        (["run", "m", "--input", "x.npy"], "x=file.npy"),
        (["run", "model.onnx", "--device", "tpu"], "cuda"),
        (["bench", "m", "--iterations", "0"], "--iterations"),
        (["classify", "m", "i", "--std", "0"], "--std"),
        (["classify", "m", "i", "--mean", "0,485,0,456"], "three"),
        (["classify", "m", "i", "--resize", "99999999999"], "--resize"),
    ],
)
def test_wrong_usage(tenon, model, arguments, word):
    assert_refused(tenon(*arguments, check=False), word, "--help", status=2)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_eight_bits_need_scales(run, model, precision):
    assert_refused(run(model, "--precision", precision), precision, "--calibration", "--timing-only")


def test_an_engines_options_are_fixed(run, build):
    assert_refused(run(build(), "--precision", "fp16"), "tenon build", status=2)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("content", "word"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (LFS_POINTER, "git lfs pull"),
        (zipped("archive/data.pkl", b"\x80\x02}q\x00."), "PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"ftrt" + bytes(60), "TensorRT"),
        (b"\xff" * 100, "ONNX"),
    ],
    ids=["missing", "empty", "lfs", "checkpoint", "old checkpoint", "tensorrt", "noise"],
)
def test_files_that_are_no_model(tenon, command, content, word):
    if content is not None:
        Path("file.onnx").write_bytes(content)
    assert_refused(tenon(*command, "file.onnx", check=False), "file.onnx", word)
    assert not Path("out.engine").exists()


def test_folders_and_pipes_do_not_hang(run, model):
    os.mkfifo("pipe")
    for path in ("pipe", "."):
        assert_refused(run(path, timeout=20), path)
        assert_refused(run(model, "--inputs", path, timeout=20), path)


@pytest.mark.parametrize("kind", ["model", "engine", "tensor"])
def test_cut_files(run, model, build, kind):
    path = build() if kind == "engine" else {"model": model, "tensor": "in.npz"}[kind]
    whole = Path(path).read_bytes()
    for length in (3, 20, len(whole) // 2, len(whole) - 9):
        Path(path).write_bytes(whole[:length])
        assert_refused(run(model if kind == "tensor" else path, "--inputs", "in.npz"), path)


@pytest.mark.parametrize("kind", ["model", "engine", "tensor"])
def test_damage_is_refused_or_harmless(run, model, build, kind):
    path = build() if kind == "engine" else {"model": model, "tensor": "in.npz"}[kind]
    arguments = [model if kind == "tensor" else path, "--inputs", "in.npz"]
    whole, expected = Path(path).read_bytes(), run(*arguments).stdout
    chance = random.Random(1)
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= chance.randrange(1, 256)
        Path(path).write_bytes(damaged)
        result = run(*arguments)
        if result.returncode != 0:
            assert_refused(result)
        elif kind != "model":  # ONNX has no checksum.
            assert result.stdout == expected


def test_inspect_finds_damage_in_an_engine(tenon, build):
    engine = Path(build())
    content = engine.read_bytes()
    for mark in (b"\x7fELF", b"product"):
        engine.write_bytes(content.replace(mark, mark[::-1]))
        assert_refused(tenon("inspect", engine, check=False), engine, "damaged")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"input": np.zeros((1, 4), np.float32)}, ["'input'", "'x'"]),
        ({}, ["'x'"]),
        ({"x": np.zeros((1, 4))}, ["float64", "float32"]),
        ({"x": np.zeros((1, 5), np.float32)}, ["'x'", "5"]),
        ({"x": np.zeros(4, np.float32)}, ["'x'"]),
        ({"x": np.array([{}], object)}, ["pickled"]),
        ({"x": np.array(["text"])}, ["astype"]),
        ({"x": np.zeros(4, [("a", "f4")])}, ["records"]),
    ],
)
@pytest.mark.parametrize("kind", ["model", "engine"])
def test_wrong_inputs(tenon, model, build, stand_in, kind, arrays, words):
    np.savez("wrong.npz", **arrays)
    Path("out.npz").write_text("old")
    file = [model, "--device", "cpu"] if kind == "model" else [build()]
    flags = ["--inputs", "wrong.npz", "--outputs", "out.npz"]
    assert_refused(tenon("run", *file, *flags, env=stand_in(capability=80), check=False), *words)
    assert Path("out.npz").read_text() == "old"


def test_a_shape_outside_the_engines_range(tenon, build, stand_in):
    np.savez("wrong.npz", x=np.zeros((9, 4), np.float32))
    for command in (["run", "--inputs", "wrong.npz"], ["bench", "--shape", "x=9x4"]):
        for device in ("cpu", "cuda"):
            result = tenon(*command, build(), "--device", device, env=stand_in(capability=80), check=False)
            assert_refused(result, "'x'", "1..8")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (LFS_POINTER, "git lfs pull"),
        (b"1,2,3,4\n", "numpy.save"),
        (zipped("x.npy", b""), "--inputs"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (250000000000, 4), }"), "4000000000000 bytes"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (9000000000000000000, 4), }"), "large"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, 4), }"), "-1"),
        (npy("{'descr':"), "element type"),
    ],
)
def test_files_that_are_no_array(run, model, content, word):
    Path("x.npy").write_bytes(content)
    assert_refused(run(model, "--input", "x=x.npy"), "x.npy", word)


def test_an_archive_that_claims_too_much(run, model):
    content = bytearray(zipped("x.npy", bytes(100), zipfile.ZIP_DEFLATED))
    size_field = content.index(b"PK\1\2") + 24
    content[size_field : size_field + 4] = (4_000_000_000).to_bytes(4, "little")
    Path("in.npz").write_bytes(content)
    assert_refused(run(model, "--inputs", "in.npz"), "claims")


def test_a_shape_too_large_for_memory(tenon, model):
    assert_refused(tenon("bench", model, "--device", "cpu", "--shape", "x=1000000000000x4", check=False), "memory")


def test_unsupported_operators_are_listed_together(run):
    nodes = [helper.make_node("Frob", ["x"], ["t"], "first"), helper.make_node("Twiddle", ["t"], ["y"], "second")]
    path = save_model("m.onnx", nodes, {"x": ("f4", [1])}, {"y": ("f4", [1])})
    assert_refused(run(path), "Frob", "first", "Twiddle", "second")


def test_external_data_stays_in_the_models_folder(run, model, tmp_path):
    Path("inner").mkdir()
    linear("outer.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert run("outer.onnx", "--inputs", "in.npz").returncode == 0
    Path("inner/link").symlink_to(tmp_path / "weights")
    proto = onnx.load("outer.onnx", load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights"), "link"):
        proto.graph.initializer[0].external_data[0].value = location
        Path("inner/m.onnx").write_bytes(proto.SerializeToString())
        assert_refused(run("inner/m.onnx", "--inputs", "in.npz"), "folder")


def test_inputs_are_never_overwritten(tenon, run, model):
    linear("outer.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("link").symlink_to("outer.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for target in ("outer.onnx", "./link", "weights"):
        assert_refused(tenon("build", "outer.onnx", "-o", target, *CROSS, check=False), "overwrite")
    assert_refused(run(model, "--inputs", "in.npz", "--outputs", "in.npz"), "overwrite")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_no_driver(tenon, model, no_driver):
    assert_refused(tenon("bench", model, "--device", "cuda:0", env=no_driver, check=False), "driver")
    assert_refused(tenon("build", model, "-o", "m.engine", env=no_driver, check=False), "--arch", "driver")
    tenon("build", model, "-o", "m.engine", "--arch", "sm_80", env=no_driver)


def test_an_old_driver(tenon, model, stand_in):
    assert_refused(tenon("bench", model, "--device", "cuda", env=stand_in(version=11020), check=False), "11.2")


def test_no_such_gpu(tenon, model, stand_in):
    assert_refused(tenon("bench", model, "--device", "cuda:3", env=stand_in(), check=False), "cuda:0")


def test_no_nvrtc(tenon, model):
    result = tenon("build", model, "-o", "m.engine", *CROSS, env={"TENON_NVRTC": "./none.so"}, check=False)
    assert_refused(result, "NVRTC", "nstall")


def test_a_full_gpu(tenon, model, build, stand_in):
    for command in (["bench", build()], ["build", model, "-o", "m.engine", "--no-cache"]):
        assert_refused(tenon(*command, env=stand_in(capability=80, memory=16), check=False), "GPU memory", "nvidia-smi")


def test_a_full_disk_leaves_the_old_files(tenon, model, build):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    old = Path(build()).read_bytes()
    before = set(os.listdir())
    for command in (["build", model, *CROSS, "-o"], ["run", model, "--device=cpu", "--inputs=in.npz", "--outputs"]):
        result = tenon(*command, "model.engine", check=False, preexec_fn=limit_file_size)
        assert_refused(result, "model.engine", "space")
        assert (Path("model.engine").read_bytes(), set(os.listdir())) == (old, before)


def test_an_output_folder_that_is_missing(tenon, model):
    assert_refused(tenon("build", model, "-o", "nowhere/m.engine", *CROSS, check=False), "nowhere/m.engine")


def test_an_interrupted_build_leaves_the_old_engine(program, model, build):
    old = Path(build()).read_bytes()
    before = set(os.listdir())
    command = [program, "build", model, "-o", "model.engine", "--no-cache", "--device=cpu", "--arch=sm_80,sm_86,sm_89"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert any(b"compiling" in line for line in process.stderr)
        time.sleep(0.01)
        process.kill()
    assert (Path("model.engine").read_bytes(), set(os.listdir())) == (old, before)


def test_two_builds_share_a_cache(build):
    with ThreadPoolExecutor() as pool:
        engines = list(pool.map(lambda name: build("--cache-dir", "cache", name=name), ["a.engine", "b.engine"]))
    engines.append(build("--cache-dir", "cache", name="c.engine"))
    assert len({Path(engine).read_bytes() for engine in engines}) == 1


def test_standard_output_that_takes_nothing(program, model):
    def run(**options):
        command = [program, "run", model, "--device=cpu", "--inputs=in.npz", "--outputs=out.npz"]
        result = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=60, check=False, **options)
        assert result.returncode == 1
        assert np.load("out.npz")["y"].shape == (2, 3)
        return result.stderr

    with Path("/dev/full").open("w") as full:
        assert "No space" in run(stdout=full)
    assert "closed" in run(preexec_fn=lambda: os.close(1))
    reader, writer = os.pipe()
    os.close(reader)
    assert run(stdout=writer) == ""
    os.close(writer)
