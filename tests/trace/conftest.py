import sys
from pathlib import Path

import pytest

TRACED_PROGRAM = Path(__file__).parent.parent / "support" / "traced_program.py"


@pytest.fixture(autouse=True)
def stand_ins(build_folder, tmp_path, monkeypatch):
    """Each test has folders of its own, and the stand-ins for the driver and CUPTI."""
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("TENON_CUDA_DRIVER", str(build_folder / "libtenon_stand_in_driver.so"))
    for name in ("TENON_CUPTI", "STAND_IN_CUPTI"):
        monkeypatch.setenv(name, str(build_folder / "libtenon_stand_in_cupti.so"))
    yield
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.fixture
def cuda_program():
    """The command for a program that does what a script says: see traced_program.py."""
    return lambda script: [sys.executable, "-S", str(TRACED_PROGRAM), script]
