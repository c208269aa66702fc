"""An engine of the first release, which every later one must run. It is never built again.

It is `colour_classifier()`, built with --arch sm_80,sm_90a --precision fp16 --shape x=1..2..4x3x32x32 --resize 40
--interpolation bicubic --channel-order bgr --scale 1/255 --mean 0.5 --std 1, and the labels blue, lime and red. The
other is the same with --strip.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_models import json_lines

ENGINE = Path(__file__).with_name("format_1.engine")
STRIPPED = Path(__file__).with_name("format_1_stripped.engine")
COLOURS = ["red", "lime", "blue"]


@pytest.fixture
def images():
    for colour in COLOURS:
        Image.new("RGB", (50, 40), colour).save(f"{colour}.png")
    return [f"{colour}.png" for colour in COLOURS]


def test_it_classifies(tenon, device, images):
    """On a GPU that one of its plans fits, that plan runs. Elsewhere the model inside it does."""
    best = [line["top"][0] for line in json_lines(tenon("classify", ENGINE, *images, "--json", "--device", device))]
    assert [entry["label"] for entry in best] == COLOURS
    assert [entry["score"] for entry in best] == pytest.approx([np.e / (np.e + 2)] * 3, abs=1e-3)


@pytest.mark.parametrize(("capability", "arch"), [(86, "sm_80"), (90, "sm_90a")])
@pytest.mark.parametrize("engine", [ENGINE, STRIPPED])
def test_its_plans_load_and_launch_with_no_compiler(tenon, stand_in, engine, capability, arch):
    environment = stand_in(capability=capability) | {"TENON_NVRTC": "none"}
    assert json.loads(tenon("bench", engine, "--iterations", 1, "--json", env=environment).stdout)["arch"] == arch
    tenon("bench", engine, "--iterations", 1, "--frame", "40x50", env=environment)
    np.savez("in.npz", x=np.zeros((3, 3, 32, 32), np.float32))
    result = tenon("run", engine, "--inputs", "in.npz", "--json", env=environment)
    assert json.loads(result.stdout)["outputs"][0]["shape"] == [3, 3]
    assert "notice no overflow" in result.stderr


def test_where_the_compiler_is_at_hand_it_is_rebuilt_so_that_an_overflow_is_no_result(tenon, gpu):
    np.savez("in.npz", x=np.full((1, 3, 32, 32), 1e5, np.float32))
    machine = gpu | ({"TENON_STAND_IN_CAPABILITY": 80} if gpu else {})
    result = tenon("run", ENGINE, "--inputs", "in.npz", "--outputs", "out.npz", env=machine)
    assert "is being rebuilt" in result.stderr
    tenon("run", ENGINE, "--inputs", "in.npz", "--outputs", "true.npz", "--device", "cpu")
    np.testing.assert_allclose(np.load("out.npz")["y"], np.load("true.npz")["y"], rtol=1e-3)


def test_the_stripped_one_classifies_on_a_gpu(tenon, device, images):
    if device == "cpu":
        pytest.skip("needs a GPU")
    result = tenon("classify", STRIPPED, *images, "--json", "--device", device)
    assert [line["top"][0]["label"] for line in json_lines(result)] == COLOURS


def test_a_rebuild_keeps_what_it_saved(tenon):
    tenon("build", ENGINE, "-o", "new.engine", "--device", "cpu", "--arch", "sm_75")
    for path in (ENGINE, "new.engine"):
        found = json.loads(tenon("inspect", path, "--json").stdout)
        assert (found["options"]["precision"], found["inputs"][0]["max_shape"]) == ("fp16", [4, 3, 32, 32])
        assert (found["preprocessing"]["resize"], found["preprocessing"]["channel_order"]) == (40, "bgr")
        assert found["labels"] == 3
