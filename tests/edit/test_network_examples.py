"""The programs in examples/networks, against networks that were not built with them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from edited_models import declared_shape, load_checked
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import random_floats, run_file, run_onnxruntime
from safetensors.numpy import load_file, save_file

from tools.resnet_onnx import resnet_model


@pytest.fixture
def example(build_folder):
    def call(name, weights, status=0):
        command = [build_folder / f"example_{name}", weights, "out.onnx"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (result.returncode, Path("out.onnx").exists()) == (status, status == 0), result.stderr
        return result.stderr

    return call


def convolve(x, filters):
    pad = filters.shape[-1] // 2
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), filters.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, filters)


def conv_and_norm(conv, norm, outputs, inputs, size):
    seed = sum(conv.encode())
    parts = ("weight", "bias", "running_mean", "running_var")
    weights = {f"{norm}.{part}": random_floats(outputs, seed=seed + i) / 2 + 1 for i, part in enumerate(parts)}
    return weights | {f"{conv}.weight": random_floats(outputs, inputs, size, size, seed=seed) / size / inputs**0.5}


def mnist_weights():
    shapes = {"conv1": (8, 1, 5, 5), "conv2": (16, 8, 5, 5), "fc": (10, 256)}
    weights = {f"{layer}.weight": random_floats(*shape) / 4 for layer, shape in shapes.items()}
    return weights | {f"{layer}.bias": random_floats(shape[0]) for layer, shape in shapes.items()}


def test_mnist_is_built_saved_loaded_and_run(example, tenon, device, tmp_path):
    weights = mnist_weights()
    np.savez("weights.npz", **weights)
    assert example("mnist", "weights.npz") == ""
    assert declared_shape(load_checked().graph.output[0]) == ["batch", 10]

    x = image = random_floats(3, 1, 28, 28)
    for layer, pool in (("conv1", 2), ("conv2", 3)):
        x = np.maximum(convolve(x, weights[f"{layer}.weight"]) + weights[f"{layer}.bias"][:, None, None], 0)
        x = sliding_window_view(x, (pool, pool), (2, 3))[:, :, ::pool, ::pool].max((4, 5))
    expected = x.reshape(3, -1) @ weights["fc.weight"].T + weights["fc.bias"]
    actual = run_file(tenon, device, tmp_path / "out.onnx", {"image": image})["logits"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    tenon("build", "out.onnx", "-o", "mnist.engine", "--device", "cpu", "--arch", "sm_80", "--kernels", "generic")


def narrow_resnet18():
    weights = conv_and_norm("conv1", "bn1", 4, 3, 7) | {
        "fc.weight": random_floats(10, 32),
        "fc.bias": random_floats(10),
    }
    for stage, (inputs, width) in enumerate([(4, 4), (4, 8), (8, 16), (16, 32)], 1):
        for block, depth in ((f"layer{stage}.0", inputs), (f"layer{stage}.1", width)):
            weights |= conv_and_norm(f"{block}.conv1", f"{block}.bn1", width, depth, 3)
            weights |= conv_and_norm(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if depth != width:
                weights |= conv_and_norm(f"{block}.downsample.0", f"{block}.downsample.1", width, depth, 1)
    save_file(weights, "weights.safetensors", {"format": "pt"})
    return "weights.safetensors"


def hub_resnet18():
    """Tests download nothing, so this one needs timm/resnet18.a1_in1k in the hub's cache."""
    path = pytest.importorskip("huggingface_hub").try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors")
    return path if isinstance(path, str) else pytest.skip("needs outside data: the checkpoint, in the hub's cache")


@pytest.mark.parametrize("checkpoint", [narrow_resnet18, hub_resnet18])
def test_resnet_equals_the_onnx_import(example, tenon, device, tmp_path, checkpoint):
    path = checkpoint()
    assert example("resnet", path) == ""
    load_checked()
    onnx.save(resnet_model(load_file(path)), "imported.onnx")
    inputs = {"image": random_floats(2, 3, 224, 224)}
    built, imported = (run_file(tenon, device, tmp_path / name, inputs) for name in ("out.onnx", "imported.onnx"))
    assert np.ptp(imported["logits"]) > 0
    np.testing.assert_allclose(built["logits"], imported["logits"], rtol=1e-5, atol=1e-5)


def test_c2f(example):
    shapes = {"cv1": (8, 6, 1), "m.0.cv1": (4, 4, 3), "m.0.cv2": (4, 4, 3), "cv2": (10, 12, 1)}
    weights = {}
    for name, shape in shapes.items():
        weights |= conv_and_norm(f"{name}.conv", f"{name}.bn", *shape)
    save_file(weights, "weights.safetensors")
    assert example("c2f", "weights.safetensors") == ""
    model = load_checked()
    assert declared_shape(model.graph.output[0]) == ["batch", 10, "height", "width"]

    def layer(x, name):
        scale, shift, mean, variance = (
            weights[f"{name}.bn.{part}"][:, None, None] for part in ("weight", "bias", "running_mean", "running_var")
        )
        y = (convolve(x, weights[f"{name}.conv.weight"]) - mean) / np.sqrt(variance + 1e-3) * scale + shift
        return y / (1 + np.exp(-y))

    x = random_floats(2, 6, 5, 7)
    first, second = np.split(layer(x, "cv1"), 2, axis=1)
    expected = layer(np.concatenate([first, second, second + layer(layer(second, "m.0.cv1"), "m.0.cv2")], 1), "cv2")
    np.testing.assert_allclose(run_onnxruntime(model, {"x": x})["y"], expected, atol=1e-5)


def test_c2f_equals_that_of_ultralytics(example, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", os.fspath(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    torch = pytest.importorskip("torch")
    block = pytest.importorskip("ultralytics.nn.modules").C2f(16, 32, n=2, shortcut=True)
    pytest.importorskip("ultralytics.utils.torch_utils").initialize_weights(block)
    x = torch.from_numpy(random_floats(2, 16, 9, 9))
    block(x)
    save_file({name: value.numpy() for name, value in block.eval().state_dict().items()}, "weights.safetensors")
    assert example("c2f", "weights.safetensors") == ""
    np.testing.assert_allclose(run_onnxruntime(load_checked(), {"x": x.numpy()})["y"], block(x).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "the file ends before"),
        (lambda data: data[:40], "cut short"),
        (lambda data: b"", "neither"),
        (lambda data: data.replace(b"[10]", b"[11]"), "do not span"),
        (lambda data: data.replace(b'"F32"', b'"C64"'), "'C64' is not supported"),
        (lambda data: data.replace(b"fc.weight", b"fc.wEight"), "no weight named 'fc.weight'"),
        (lambda data: data.replace(b"[10,256]", b"[20,128]"), "node 'fc/Gemm'"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"PK\3\4" + bytes(26) + b"archive/data.pkl", "PyTorch checkpoint"),
    ],
)
def test_bad_weights(example, damage, words):
    path = Path("weights.safetensors")
    save_file(mnist_weights(), path)
    path.write_bytes(damage(path.read_bytes()))
    assert words in example("mnist", path, status=1)
