"""The forms that samples come in, and those that are refused."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from quantizable_models import Net, convolutional, random_samples, save_samples
from small_models import assert_refused

QUICK = ("--no-analysis", "--method", "minmax")


def scales(report):
    return [layer["input"]["scale"] for layer in report["layers"].values() if layer["input"]]


def save_photos(count=10, size=(24, 16)):
    """In the folder `photos`. Gives their pixels, channels first."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    Path("photos/more").mkdir(parents=True)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"photos/more/{index:02}.PNG")
    Path("photos/README.txt").write_text("Not a sample")
    Path("photos/._00.png").write_text("Nor this")
    return pixels.transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    "save",
    [
        lambda x: np.savez("in/all.npz", x=x[:, 0], labels=np.arange(20)),
        lambda x: np.savez_compressed("in/all.npz", x),
        lambda x: np.save("in/all.npy", x[:, 0].astype(np.float64)),
        lambda x: [np.save(f"in/{index:02}.npy", sample[0]) for index, sample in enumerate(x)],
        lambda x: [np.savez(f"in/{index}.npz", x=part[:, 0]) for index, part in enumerate(np.split(x, 2))],
    ],
)
def test_arrays_give_one_result_however_they_are_saved(quantize, samples, save):
    Path("in").mkdir()
    save(samples)
    assert scales(quantize(*QUICK, source=("--calibration", "in"))) == scales(quantize(*QUICK))


def test_a_classifiers_images_are_cropped_and_normalised(quantize):
    convolutional().save("model.onnx", metadata={"mean": "0.5", "std": "0.25"})
    save_samples((save_photos()[:, None, :, :, 4:20] / 255 - 0.5) / 0.25)
    from_images = quantize(*QUICK, "--resize", "16", source=("--calibration", "photos"))
    assert scales(from_images) == pytest.approx(scales(quantize(*QUICK)), rel=1e-3)


def test_unreadable_metadata_never_becomes_the_default_preprocessing(attempt, quantize):
    net = Net([1, 3, 32, 32])
    net.conv("y", net.add("Relu", "relu", net.conv("stem", "x", 3, 16)), 16, 8)
    net.save("model.onnx", {"y": ("f4", 4)}, {"mean": "half", "std": "0.25"})
    save_photos()
    assert_refused(attempt(*QUICK, source=("--calibration", "photos")), "mean")
    quantize(*QUICK, "--mean", "0.5", source=("--calibration", "photos"))


def test_a_detectors_images_are_letterboxed(quantize):
    net = Net([1, 3, 32, 32])
    x = net.conv("head", net.add("Relu", "relu", net.conv("stem", "x", 3, 16)), 16, 6, stride=2)
    net.add("Reshape", "y", x, [1, 6, 256])
    net.save("model.onnx", {"y": ("f4", 3)}, {"task": "detect", "names": "{0: 'cat', 1: 'dog'}"})
    margins = [(0, 0), (0, 0), (8, 8), (0, 0)]
    save_samples(np.pad(save_photos(size=(32, 16)), margins, constant_values=114)[:, None] / 255)
    from_images = quantize(*QUICK, source=("--calibration", "photos"))
    assert scales(from_images) == pytest.approx(scales(quantize(*QUICK)), rel=1e-3)


def test_a_fixed_batch_is_filled_and_few_samples_are_enough(attempt, quantize):
    convolutional(batch=4).save("model.onnx")
    save_photos()
    photos = {"source": ("--calibration", "photos")}
    assert quantize(*QUICK, **photos)["samples"] == {"calibration": 2, "analysis": 0, "held_out": 1}
    result = attempt("--samples", "3", check=True, **photos)
    assert "taking 3 of the 10" in result.stderr and "none is held out" in result.stderr


def test_memory_does_not_grow_with_the_samples(program):
    net = Net([1, 8, 96, 96])
    net.conv("y", "x", 8, 8, size=1)
    net.save("model.onnx", {"y": ("f4", 4)})
    sample = random_samples(1, 8, 96, 96)[0]

    def peak_megabytes(count):
        folder = save_samples([sample] * count, f"samples{count}")
        command = [program, "quantize", "model.onnx", "-o", "out.onnx", "--calibration", folder, "--device", "cpu"]
        # A child that was forked from this process would start with its peak.
        script = '"$@" >/dev/null 2>&1 & while grep VmHWM /proc/$!/status 2>/dev/null; do sleep 0.01; done; wait $!'
        lines = subprocess.run(
            ["sh", "-c", script, "sh", *command], capture_output=True, check=True, env=os.environ
        ).stdout
        return int(lines.split()[-2]) / 1024

    # The further samples take 50 MB.
    assert peak_megabytes(200) < peak_megabytes(20) + 10


def with_value(value):
    sample = np.ones((1, 3, 16, 16), np.float32)
    sample[0, 1, 2, 3] = value
    return {"x": sample}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.ones((1, 16, 16, 3), np.float32)}, ["float32[1, 16, 16, 3]", "float32[batch, 3, 16, 16]"]),
        ({"x": np.ones((1, 3, 16, 16), np.uint8)}, ["uint8"]),
        ({"x": np.ones((0, 3, 16, 16), np.float32)}, ["[0, 3, 16, 16]"]),
        ({"a": np.ones(1), "b": np.ones(1)}, ["no array named 'x'"]),
        (with_value(np.nan), ["NaN", "'x'"]),
        (with_value(np.inf), ["infinity", "'x'"]),
        (with_value(-np.inf), ["NaN or an infinity", "'stem.relu'"]),
    ],
)
def test_a_bad_sample_is_named_and_nothing_is_written(attempt, samples, arrays, words):
    np.savez("samples/007.npz", **arrays)
    Path("out.onnx").write_text("an earlier result")
    assert_refused(attempt("--plot", "plot.svg", "--write-calibration-cache", "cache"), "007.npz", *words)
    assert Path("out.onnx").read_text() == "an earlier result"
    assert sorted(os.listdir()) == ["model.onnx", "out.onnx", "samples"]


def test_folders_without_usable_samples(attempt, samples):
    Path("empty").mkdir()
    assert_refused(attempt(source=("--calibration", "empty")), "no samples in 'empty'")
    assert_refused(attempt(source=("--calibration", "missing")), "'missing'", "No such file")
    assert_refused(attempt(source=("--calibration", save_samples(0 * samples, "zeros"))), "'x' is always zero")
    save_photos()
    Path("photos/cut.jpg").write_bytes(b"\xff\xd8\xff")
    assert_refused(attempt(source=("--calibration", "photos")), "cut.jpg")
    assert_refused(attempt(source=("--calibration", ".")), "both images", "arrays")
    assert not Path("out.onnx").exists()


def test_a_tensor_that_is_always_zero(attempt, quantize, samples):
    net = convolutional()
    net.constants["norm.2"][:] = -1000
    net.save("model.onnx")
    assert_refused(attempt(), "'a.relu' is always zero", "--keep-float", "'b'")
    assert not Path("out.onnx").exists()
    assert not quantize("--keep-float", "b")["layers"]["b"]["quantized"]


def test_models_that_cannot_be_quantised(attempt, samples):
    assert_refused(attempt("--max-error", "0"), "no layer can be quantised", "--max-error")
    assert_refused(attempt("--keep-float", "*"), "nothing to quantise")
    assert_refused(attempt("--keep-float", "nowhere"), "'nowhere' matches no node")
    net = convolutional()
    net.constants["e.1"][0, 0] = np.nan
    assert_refused(attempt(model=net.save("broken.onnx")), "weights of 'e'", "NaN")
    assert not Path("out.onnx").exists()
    attempt(*QUICK, check=True)
    assert_refused(attempt(model="out.onnx"), "would overwrite")
    assert_refused(attempt(model=Path("out.onnx").rename("done.onnx")), "quantised already")


@pytest.mark.parametrize(
    "flags",
    [
        "--method best",
        "--precision fp16",
        "--max-error 5%",
        "--percentile 0.9999",
        "--samples 0",
        "--timing-only",
        "--precision fp8 --activations zero-point",
        "--no-analysis --max-error 0.1",
        "--plot ./out.onnx",
    ],
)
def test_wrong_usage(attempt, samples, flags):
    assert_refused(attempt(*flags.split()), status=2)
