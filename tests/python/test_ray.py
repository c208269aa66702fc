import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(find_spec("ray") is None, reason="needs ray[data]")
def test_a_local_cluster(build_folder, tmp_path):
    # Without this file in its home, Ray asks the clouds' metadata servers where it runs, even with reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = {
        "HOME": tmp_path,
        "RAY_USAGE_STATS_ENABLED": 0,
        # On Linux too, this keeps the cluster on the loopback address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
        "TENON_PROGRAM": build_folder / "tenon",
    }
    cases = Path(__file__).with_name("ray_cases.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", cases, "--basetemp", tmp_path / "cases"],
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
