"""An engine of format 2, which every later release must run. It is never built again.

Its model picks rows of `x` by `ids`, and multiplies them by a thousand, by a thousand and by a millionth, in the nodes
pick, up, further and down. It was built with --arch sm_80,sm_90a --precision fp16, so it has records of faults, of a
check, and of widened nodes.
"""

import json
from pathlib import Path

import numpy as np
from small_models import assert_refused

ENGINE = Path(__file__).with_name("format_2.engine")
X = np.arange(32, dtype=np.float32).reshape(4, 8) / 32


def test_it_runs_and_names_a_bad_index(tenon, device):
    np.savez("in.npz", x=X, ids=np.int64([3, 0]))
    tenon("run", ENGINE, "--inputs", "in.npz", "--outputs", "out.npz", "--device", device)
    np.testing.assert_allclose(np.load("out.npz")["y"], X[[3, 0]], rtol=3e-3)
    np.savez("in.npz", x=X, ids=np.int64([3, 4]))
    assert_refused(tenon("run", ENGINE, "--inputs", "in.npz", "--device", device, check=False), "'pick'")


def test_its_plans_launch_with_no_compiler(tenon, stand_in):
    for capability, arch in [(86, "sm_80"), (90, "sm_90a")]:
        environment = stand_in(capability=capability) | {"TENON_NVRTC": "none"}
        assert json.loads(tenon("bench", ENGINE, "--iterations", 1, "--json", env=environment).stdout)["arch"] == arch


def test_a_rebuild_keeps_what_it_widened(tenon):
    tenon("build", ENGINE, "-o", "new.engine", "--device", "cpu", "--arch", "sm_75", "--no-check")
    for path in (ENGINE, "new.engine"):
        assert json.loads(tenon("inspect", path, "--json").stdout)["check"]["widened"] == ["down", "further"]
