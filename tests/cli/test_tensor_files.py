import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from bench.sparse_models import load_tensor

X = np.arange(8, dtype=np.float32).reshape(2, 4)
WHOLE = struct.pack("<5i", 0x33FF1101, 2, 3, 2, 4) + X.tobytes()


def test_tensor_files_give_what_numpy_files_give(tenon, model):
    Path("x.anything").write_bytes(WHOLE)
    tenon("run", model, "--inputs", "in.npz", "--outputs", "out.npz")
    ((name, expected),) = np.load("out.npz").items()
    tenon("run", model, "--input", "x=x.anything", "--output", f"{name}=y.tensor")
    np.testing.assert_array_equal(load_tensor(Path("y.tensor")), expected, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:-1], "takes 32 bytes, and it holds 31"),
        (WHOLE + b"\0", "takes 32 bytes, and it holds 33"),
        (WHOLE[:14], "ends inside its header"),
        (b"version https://git-lfs", "does not begin as one does"),
        (struct.pack("<3i", 0x33FF1101, 17, 3), "17 axes"),
        (struct.pack("<3i", 0x33FF1101, 0, 11), "type code is 11"),
        (struct.pack("<4i", 0x33FF1101, 1, 3, -1), "negative size"),
        (struct.pack("<6i", 0x33FF1101, 3, 3, *[2**31 - 1] * 3), "and it holds 0"),
    ],
)
def test_damage_is_named(tenon, model, content, message):
    Path("x.tensor").write_bytes(content)
    result = tenon("run", model, "--input", "x=x.tensor", check=False)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("output", "message"),
    [("z=z.tensor", "no output 'z'"), ("y=x.tensor", "would overwrite"), ("y=y.npy", "writes .tensor")],
)
def test_a_wrong_output_writes_nothing(tenon, model, output, message):
    Path("x.tensor").write_bytes(WHOLE)
    assert message in tenon("run", model, "--input", "x=x.tensor", "--output", output, check=False).stderr
    assert {path.name: path.read_bytes() for path in Path().glob("*.tensor")} == {"x.tensor": WHOLE}


def test_two_outputs_may_not_share_a_file_under_two_names(tenon, model):
    result = tenon("run", model, "--outputs", "y.tensor", "--output", "y=./y.tensor", check=False)
    assert (result.returncode, "two outputs" in result.stderr) == (2, True)


def test_verify_reads_and_writes_them_too(tenon, model):
    Path("x.tensor").write_bytes(WHOLE)
    tenon("run", model, "--inputs", "in.npz", "--outputs", "out.npz", "--device", "cpu")
    tenon("verify", model, "--input", "x=x.tensor", "--output", "y=y.tensor", "--device", "cpu")
    np.testing.assert_allclose(load_tensor(Path("y.tensor")), np.load("out.npz")["y"], rtol=1e-6)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_with_64_bit_fields(tenon, model, monkeypatch, save):
    """Python uses them from 2 GiB on."""
    tenon("run", model, "--inputs", "in.npz", "--outputs", "out.npz")
    inputs = dict(np.load("in.npz"))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save("wide.npz", **inputs)
    tenon("run", model, "--inputs", "wide.npz", "--outputs", "again.npz")
    assert Path("again.npz").read_bytes() == Path("out.npz").read_bytes()
