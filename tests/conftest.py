"""Fixtures for the tests that drive the `tenon` program."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tools.json_keys import undocumented

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300

# A shell starts a background job with Ctrl-C ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def program():
    """The program under test: TENON_PROGRAM, or build/tenon."""
    path = Path(os.environ.get("TENON_PROGRAM") or ROOT / "build" / "tenon").resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist; run `make`, or set TENON_PROGRAM", pytrace=False)
    return path


@pytest.fixture(scope="session")
def build_folder(program):
    """The folder that holds the program and the libraries built with it."""
    return program.parent


@pytest.fixture(scope="session")
def device():
    """The value for `--device`: TENON_TEST_DEVICE, or the CPU."""
    return os.environ.get("TENON_TEST_DEVICE") or "cpu"


@pytest.fixture(scope="session")
def gpu(build_folder, device, tmp_path_factory):
    """The environment of a GPU on which kernels really run."""
    if device != "cpu":
        return {}
    return {
        "TENON_CUDA_DRIVER": build_folder / "libtenon_stand_in_driver.so",
        "TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so",
        "TENON_STAND_IN_KERNELS": tmp_path_factory.mktemp("kernels"),
    }


@pytest.fixture(scope="session")
def tenon(program, tmp_path_factory):
    """Calls the program, as in `tenon("run", path, "--device", device)`, and returns the CompletedProcess.

    The test fails on any exit status but 0 unless `check=False`, and always if a signal ends the program. `env` adds to
    the environment; a value of None removes a variable. Other keywords go to `subprocess.run`. The calls of one pytest
    run share a cache that is not the user's; a test that needs a cold one sets TENON_CACHE_DIR itself.
    """
    cache = tmp_path_factory.mktemp("cache")

    def call(*arguments, check=True, env=None, timeout=TIMEOUT_SECONDS, **options):
        __tracebackhide__ = True
        command = [str(word) for word in (program, *arguments)]
        variables = {**os.environ, "TENON_CACHE_DIR": cache, **(env or {})}
        result = subprocess.run(
            command,
            env={name: str(value) for name, value in variables.items() if value is not None},
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            timeout=timeout,
            check=False,
            **options,
        )
        if result.returncode < 0 or (check and result.returncode != 0):
            pytest.fail(f"{' '.join(command)} ended with status {result.returncode}:\n{result.stderr}")
        is_json = "--json" in command and result.stdout.startswith("{")
        if is_json and (keys := undocumented(command[1], result.stdout)):
            pytest.fail(f"Describe {sorted(keys)} of `{command[1]}` in tools/json_keys.py, and run `make reference`")
        return result

    return call
