import numpy as np
import pytest
from small_models import linear


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    """model.onnx, with its input in in.npz."""
    np.savez("in.npz", x=np.arange(8, dtype=np.float32).reshape(2, 4))
    return linear("model.onnx")


@pytest.fixture
def no_driver(tmp_path):
    return {"TENON_CUDA_DRIVER": tmp_path / "no-such-driver.so"}


@pytest.fixture
def stand_in(build_folder):
    """The environment for a driver whose kernels load and do nothing, as in `stand_in(capability=80)`."""
    library = build_folder / "libtenon_stand_in_driver.so"
    assert library.is_file(), "run `make test`, which builds the stand-in driver"

    def environment(**settings):
        return {"TENON_CUDA_DRIVER": library} | {f"TENON_STAND_IN_{key.upper()}": n for key, n in settings.items()}

    return environment


@pytest.fixture
def build(tenon, model):
    """Builds the model for sm_80 with a batch from 1 to 8, and gives the engine's path."""

    def call(*flags, name="model.engine", **options):
        shape = ["--shape", "x=1..2..8x4"]
        tenon("build", model, "-o", name, "--device", "cpu", "--arch", "sm_80", *shape, *flags, **options)
        return name

    return call
