import json
import re
import subprocess
import sys

import numpy as np
from PIL import Image
from quantizable_models import convolutional

from bench.programs import ROOT


def test_both_quantisers_are_measured_on_the_photographs_left_over(program, tmp_path):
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
    model = convolutional().save(tmp_path / "model.onnx")
    flags = [
        "--preprocess",
        tmp_path / "config.json",
        "--precisions",
        "int8,fp8",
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
    errors = dict(
        re.findall(r"^(.*): the same top class on \d+ of 20 .* logit error (\S+)$", result.stdout, re.MULTILINE)
    )
    assert [title.split()[0] for title in errors] == ["Tenon"] * 2 + ["ONNX"] * 3
    assert all(0 < float(error) < 0.05 for title, error in errors.items() if "int8" in title)
