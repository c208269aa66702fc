import json

import pytest
from quantizable_models import convolutional, random_samples, save_samples


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def samples():
    """model.onnx is the convolutional network, and the folder `samples` holds these."""
    convolutional().save("model.onnx", metadata={"author": "Ada"})
    arrays = random_samples(20, 3, 16, 16)
    save_samples(arrays)
    return arrays


@pytest.fixture
def attempt(tenon, device):
    """Runs `tenon quantize` from model.onnx to out.onnx, and gives the finished process whatever its status."""

    def call(*flags, source=("--calibration", "samples"), model="model.onnx", check=False):
        return tenon("quantize", model, "-o", "out.onnx", *source, "--device", device, *flags, check=check)

    return call


@pytest.fixture
def quantize(attempt):
    """The same, giving the report with its layers by name."""

    def call(*flags, **options):
        report = json.loads(attempt("--json", *flags, check=True, **options).stdout)
        return report | {"layers": {layer["name"]: layer for layer in report["layers"]}}

    return call
