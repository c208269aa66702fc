"""An engine with made-up 8-bit scales says so, and gives no results unless it is told that they do not matter."""

import json
from pathlib import Path

import numpy as np
import pytest
from small_models import assert_refused

# One product of [8, 32] by [32, 32], built by the first release with --precision int8 --timing-only --arch sm_90a.
RELEASED = Path(__file__).with_name("format_1_timing_only.engine")


@pytest.fixture(params=["released", "rebuilt", "stripped"])
def engine(request, tenon):
    np.savez("in.npz", x=np.ones((8, 32), np.float32))
    if request.param == "released":
        return RELEASED
    flags = ["--strip"] if request.param == "stripped" else []
    tenon("build", RELEASED, "-o", "model.engine", "--device", "cpu", "--arch", "sm_90a", *flags)
    return "model.engine"


def test_inspect_says_so(tenon, engine):
    assert "timing only" in tenon("inspect", engine).stdout
    assert json.loads(tenon("inspect", engine, "--json").stdout)["timing_only"] is True


def test_results_are_refused(tenon, engine, stand_in):
    for command in (["run", "--inputs", "in.npz"], ["classify", "in.npz"], ["detect", "in.npz"]):
        assert_refused(
            tenon(command[0], engine, *command[1:], env=stand_in(), check=False), "timing only", "--calibration"
        )
    result = tenon("trtexec", f"--loadEngine={engine}", "--exportOutput=out.json", env=stand_in(), check=False)
    assert (result.returncode, "timing only" in result.stderr, Path("out.json").exists()) == (1, True, False)


def test_it_can_be_timed(tenon, engine, stand_in):
    tenon("run", engine, "--inputs", "in.npz", "--timing-only", env=stand_in())
    tenon("bench", engine, "--iterations", 1, env=stand_in())
    tenon("explore", engine, "-o", "page.html", "--iterations", 1, env=stand_in())
    timed = tenon("trtexec", f"--loadEngine={engine}", "--duration=0", "--warmUp=0", env=stand_in())
    assert "timing only" in timed.stderr


def test_real_scales_are_not_doubted(tenon, build):
    assert json.loads(tenon("inspect", build("--strip"), "--json").stdout)["timing_only"] is False
