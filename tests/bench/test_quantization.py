import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from quantizable_models import convolutional

from bench.programs import ROOT


def save_classifier(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (25, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{index:02}.png")
    settings = {
        "input_size": [3, 16, 16],
        "crop_pct": 1,
        "interpolation": "bilinear",
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
    }
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    return convolutional().save(tmp_path / "model.onnx")


def test_throughput_comes_with_the_agreement_of_the_timed_engine(program, tmp_path):
    command = [sys.executable, "-m", "bench.quantization", save_classifier(tmp_path), tmp_path, "--tenon", program]
    command += ["--preprocess", tmp_path / "config.json", "--keep", tmp_path / "kept", "--batches=8", "--iterations=2"]

    def run(*flags):
        return subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True, check=False)

    assert "run the stage `accuracy` first" in run("--stages=throughput").stderr
    same = run("--stages=accuracy").stdout.splitlines()[-1].split(" | ")[2]
    result = run("--stages=throughput", "--arch=sm_80")
    assert result.returncode == 0, result.stderr
    method, batch, ms, rate, agreement = result.stdout.splitlines()[2].strip("| ").split(" | ")
    assert (method, batch, agreement) == ("int8", "8", same)
    assert float(rate.replace(",", "")) == pytest.approx(8000 / float(ms), rel=0.02, abs=1)


def test_both_quantisers_are_measured_on_the_photographs_left_over(program, tmp_path):
    model = save_classifier(tmp_path)
    flags = [
        "--preprocess",
        tmp_path / "config.json",
        "--methods",
        "int8,fp8,2:4",
        "--stages=accuracy,peer,steps",
        "--peer-images=10",
        "--peers",
        "minmax,percentile,distribution",
    ]
    command = [
        sys.executable,
        "-m",
        "bench.quantization",
        model,
        tmp_path,
        "--tenon",
        program,
        *flags,
        "--",
        "--no-smoothing",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stdout.splitlines() if line.startswith("| model")]
    assert "differ by at most 0 steps" in result.stdout
    rows = {cells[2]: cells[3:] for line in lines if (cells := [cell.strip() for cell in line.split("|")])}
    assert list(rows)[:3] == ["int8", "fp8", "2:4"] and len(rows) == 6
    for title, (same, error, *_) in rows.items():
        assert (" of 10 " if "ONNX" in title else " of 20 ") in same
        assert "int8" not in title or 0 < float(error) < 0.05
    assert "Tenon's int8 on these" in rows["ONNX Runtime int8, minmax"][-2]
