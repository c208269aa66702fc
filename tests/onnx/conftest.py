import importlib
import sys

import pytest


@pytest.fixture(scope="session")
def load(build_folder, device, tmp_path_factory):
    """Opens a model through the Python package. Unlike `tenon run`, that takes no input's value as known."""
    sys.path.insert(0, str(build_folder / "python"))
    package = importlib.import_module("tenon")
    usual = {"device": device, "precision": "fp32", "cache_folder": tmp_path_factory.mktemp("cache")}
    return lambda model, **options: package.load(model, **{**usual, **options})
