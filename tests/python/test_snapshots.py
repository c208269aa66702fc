"""What was loaded stays as it was, whatever becomes of its files."""

import subprocess
import sys

import pytest
from small_models import linear

PROGRAM = """if True:
    import sys, numpy as np, tenon
    from pathlib import Path
    kind, change, device = sys.argv[1:]
    x = np.ones((3, 4), np.float32)
    untouched = tenon.load("model.onnx", device=device, **({"shapes": {"x": "1..4x4"}} if kind == "engine" else {}))
    expected = untouched(x)
    untouched.save("expected.engine")
    untouched.save("model.engine")
    loaded = tenon.OnnxModel.load("model.onnx") if kind == "edited" else tenon.load(f"model.{kind}", device=device)
    for path in (*Path().glob("model.*"), *Path().glob("weights")):
        with open(path, "r+b") as file:
            file.truncate(0) if change == "cut" else file.write(bytes(path.stat().st_size))
    engine = tenon.load(loaded, device=device) if kind == "edited" else loaded
    assert (engine(x) == expected).all()
    engine.save("saved.engine")
    assert (tenon.load("saved.engine", device=device)(x) == expected).all()
    assert kind == "edited" or Path("saved.engine").read_bytes() == Path("expected.engine").read_bytes()
"""


@pytest.mark.parametrize("change", ["cut", "rewritten"])
@pytest.mark.parametrize(("kind", "external"), [("onnx", False), ("onnx", True), ("edited", True), ("engine", True)])
def test_a_file_may_change_after_loading(device, kind, external, change):
    linear("model.onnx", save_as_external_data=external, size_threshold=0, location="weights")
    command = [sys.executable, "-c", PROGRAM, kind, change, device]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
