"""examples/fine_tune.py."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from edited_models import initializers, load_checked, operators

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "fine_tune.py"


def test_fine_tuning_wins_back_the_accuracy_and_keeps_the_zeros(tenon, program, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, EXAMPLE, tmp_path, "--tenon", program, "--arch", "sm_80"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    accuracy = json.loads(result.stdout)
    assert accuracy["float"] > 0.9
    assert accuracy["pruned"] < accuracy["float"] - 0.01 < accuracy["tuned"]

    tuned = load_checked("tuned.onnx")
    assert operators(tuned).count("DequantizeLinear") == 4
    for name in ("conv2.weight", "fc.weight"):
        zeros = [initializers(model)[name] == 0 for model in (load_checked("pruned.onnx"), tuned)]
        np.testing.assert_array_equal(*zeros)
        assert zeros[1].mean() == 0.5
    assert json.loads(tenon("inspect", "tuned.engine", "--json").stdout)["plans"][0]["arch"] == "sm_80"
