import importlib
import os
import sys

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def package(build_folder):
    """`tenon`, with its provider registered."""
    pytest.importorskip("onnxruntime", minversion="1.30")
    sys.path.insert(0, str(build_folder / "python"))
    package = importlib.import_module("tenon")
    package.onnxruntime.register()
    return package


@pytest.fixture(scope="session")
def usual(package, device, tmp_path_factory):
    return {"device": device, "precision": "fp32", "cache_folder": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture
def open_session(usual):
    """Unless `shares`, ONNX Runtime refuses a model of which Tenon leaves a node."""
    import onnxruntime

    def call(model, shares=False, **options):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if shares else "1")
        given = {key: value for key, value in {**usual, **options}.items() if value is not None}
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        return onnxruntime.InferenceSession(source, settings, [("TenonExecutionProvider", given)], enable_fallback=0)

    return call
