"""--input-type, --output-type and --read-only-cache."""

import json
from pathlib import Path

import numpy as np
import pytest
from small_models import WEIGHTS, assert_refused, identity


def test_an_engine_converts_at_its_ports_and_remembers_to(tenon, build, device):
    engine = build("--input-type", "uint8", "--output-type", "y=fp16")
    described = json.loads(tenon("inspect", engine, "--json").stdout)
    assert (described["inputs"][0]["dtype"], described["outputs"][0]["dtype"]) == ("uint8", "float16")
    x = np.uint8([[0, 1, 200, 255]])
    np.savez("bytes.npz", x=x)
    tenon("run", engine, "--inputs", "bytes.npz", "--outputs", "out.npz", "--device", device)
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.float16(np.maximum(x @ WEIGHTS, 0)), strict=True)
    assert_refused(tenon("run", engine, "--input-type", "fp32", check=False), "settled", status=2)


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (("--input-type", "int8"), "uint8, fp16, bf16 or fp32", 2),
        (("--input-type", "z=fp16"), "inputs are 'x'", 1),
        (("--output-type", "y=uint8"), "is int64", 1),
    ],
)
def test_a_wrong_type_or_name_is_refused(tenon, flags, words, status):
    result = tenon("build", identity("whole.onnx", "i8", [2]), "-o", "a.engine", "--arch", "sm_80", *flags, check=False)
    assert_refused(result, words, status=status)


def test_a_read_only_cache_is_left_as_it_was(build):
    build("--cache-dir", "cache", "--read-only-cache")
    assert not Path("cache").exists()
