"""What was loaded stays as it was, whatever becomes of its files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tenon as library
from small_models import colour_classifier, linear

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


def test_a_file_of_preprocessing_may_change_between_builds(tenon, device):
    def write(mean):
        Path("p.json").write_text(json.dumps({"size": 32, "image_mean": [mean] * 3, "image_std": [0.5] * 3}))

    write(0.5)
    engine = library.load(colour_classifier("m.onnx"), device=device, preprocess="p.json")
    write(0.1)
    engine(np.ones((1, 3, 32, 32), np.float32))
    Path("p.json").unlink()
    engine(np.ones((4, 3, 32, 32), np.float32))
    engine.save("m.engine")
    assert json.loads(tenon("inspect", "m.engine", "--json").stdout)["preprocessing"]["mean"] == [0.5] * 3
