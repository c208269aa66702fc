"""Makes `import tenon` find the package that was built beside the program."""

import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("TENON_PROGRAM") or Path(__file__).parents[2] / "build" / "tenon").resolve().parent
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "python-cache"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(BUILD / "python"), os.environ.get("PYTHONPATH", "")]))
