import sys

import pytest
from detectors import columns, fixed_detector, metadata_of
from PIL import Image

from bench import detect


@pytest.fixture
def measure(program, tmp_path, monkeypatch, capsys):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    (tmp_path / "a.txt").write_text("1 0.5 0.5 0.25 0.25\n0 0.5 0.5 0.25 0.25")
    model = fixed_detector(tmp_path / "m.onnx", columns([[32, 32, 16, 16, 0, 0.9, 0]]), metadata=metadata_of())
    monkeypatch.setattr(detect, "LATENCY_RUNS", 3)

    def call(*flags):
        words = [model, tmp_path, "--tenon", program, "--device", "cpu", *flags]
        monkeypatch.setattr(sys, "argv", ["detect", *map(str, words)])
        return detect.main(), *capsys.readouterr()

    return call


def test_map_and_latency(measure, tmp_path):
    status, output, _ = measure("--parts", "map,latency", "--truth", tmp_path)
    assert status == 0
    assert "mAP50-95 50.00" in output and "1080p frame to boxes" in output and "decode" in output


def test_map_needs_the_truth(measure):
    assert measure("--parts", "map") == (1, "", "error: mAP needs --truth\n")
