"""Every stage against our PyTorch BEVFusion, at its tiny size."""

import pytest

from bench.programs import output_of_module

pytest.importorskip("torch")


def test_every_stage_matches_pytorch(program, device, tmp_path):
    flags = ["--size=tiny", f"--tenon={program}", f"--device={device}", "--skip=peer"]
    text = output_of_module("bench.bevfusion", *flags, env={"TENON_CACHE_DIR": str(tmp_path)}, timeout=600)
    assert "| middle | cosine" in text
    assert "the same bits" in text
    assert "| NO |" not in text
