"""Model files as people really have them: with external data, damaged, or not models at all."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import make_model, node, random_floats, run_file

X, W = random_floats(2, 3), random_floats(2, 3, seed=1)
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def adding_model():
    return make_model([node("Add", ["x", "w"], ["y"])], {"x": X}, constants={"w": W})


def save_with_external(path, location, **entries):
    model = adding_model()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def run(tenon, device):
    return lambda path: run_file(tenon, device, path, {"x": X})["y"]


def zip_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return content.getvalue()


def after_length(code, header):
    text = json.dumps(header).encode()
    return struct.pack(code, len(text)) + text + bytes(16)


OTHER_FILES = {
    "empty": (b"", "is empty"),
    "lfs": (LFS_POINTER.encode(), "git lfs pull"),
    "lfs-bom-crlf": (LFS_POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "git lfs pull"),
    "lfs-utf16": (LFS_POINTER.encode("utf-16"), "git lfs pull"),
    "html": (b"\n\n  <!DOCTYPE html>\n<html></html>", "HTML page"),
    "checkpoint": (zip_archive(), "PyTorch checkpoint.*torch.onnx.export"),
    "old-checkpoint": (pickle.dumps({}, protocol=2), "PyTorch checkpoint"),
    "safetensors": (after_length("<Q", {"w": {"dtype": "F32"}}), "safetensors"),
    "tensorrt": (b"ftrt" + bytes(60), "TensorRT plan"),
    "ultralytics": (after_length("<I", {"task": "detect"}), "TensorRT plan"),
    "text": (b"hello, this is not a model\n", "not an ONNX model"),
    "zeros": (bytes(4096), "not an ONNX model"),
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_other_files_are_named(run, tmp_path, kind):
    content, message = OTHER_FILES[kind]
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(RuntimeError, match=rf"m\.onnx.*{message}"):
        run(tmp_path / "m.onnx")


def test_missing_model(run, tmp_path):
    with pytest.raises(RuntimeError, match=r"absent\.onnx"):
        run(tmp_path / "absent.onnx")


@pytest.mark.parametrize("offset", [0, 8, 3])
def test_external_data(run, tmp_path, offset):
    (tmp_path / "sub folder").mkdir()
    (tmp_path / "sub folder" / "w..bin").write_bytes(bytes(offset) + W.tobytes() + bytes(5))
    for entries in ({"offset": offset}, {"offset": offset, "length": W.nbytes}):
        path = save_with_external(tmp_path / "m.onnx", "./sub folder/w..bin", **entries)
        np.testing.assert_array_equal(run(path), X + W)


def test_weights_past_4_gb(tenon, device, tmp_path):
    """The file is sparse, and only the pages that are read take any room or time."""
    rows, width, offset = 600_000, 1024, 2**31 + 4096
    picked = np.array([0, 2**19 + 1, rows - 1])
    values = random_floats(len(picked), width)
    with open(tmp_path / "w.bin", "wb") as file:
        for row, numbers in zip(picked, values, strict=True):
            file.seek(offset + int(row) * numbers.nbytes)
            file.write(numbers.tobytes())
    model = make_model([node("Gather", ["w", "x"], ["y"])], {"x": picked})
    table = model.graph.initializer.add(name="w", dims=[rows, width], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "w.bin", "offset": offset, "length": 4 * rows * width}.items():
        table.external_data.add(key=key, value=str(value))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_array_equal(run_file(tenon, device, tmp_path / "m.onnx", {"x": picked})["y"], values)


def test_hugging_face_cache(run, tmp_path):
    save_with_external(tmp_path / "blobs" / "a1", "model.onnx_data")
    (tmp_path / "blobs" / "b2").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/a1")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/b2")
    np.testing.assert_array_equal(run(snapshot / "model.onnx"), X + W)


def test_folder_reached_through_a_link(run, tmp_path):
    save_with_external(tmp_path / "real" / "m.onnx", "w.bin")
    (tmp_path / "real" / "w.bin").write_bytes(W.tobytes())
    (tmp_path / "link").symlink_to("real")
    np.testing.assert_array_equal(run(tmp_path / "link" / "m.onnx"), X + W)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../model2/w.bin", "goes up a folder"),
        ("sub/../../model2/w.bin", "goes up a folder"),
        ("{outside}/w.bin", "absolute path"),
        ("file-link", "leads out"),
        ("folder-link/w.bin", "leads out"),
        ("", "not a file name"),
        ("w.bin\0.txt", "not a file name"),
        ("absent.bin", r"absent\.bin.*Put that file beside it"),
    ],
)
def test_external_data_stays_in_the_folder(run, tmp_path, location, message):
    outside = tmp_path / "model2"
    outside.mkdir()
    (outside / "w.bin").write_bytes(W.tobytes())
    path = save_with_external(tmp_path / "model" / "m.onnx", location.format(outside=outside))
    (path.parent / "file-link").symlink_to(outside / "w.bin")
    (path.parent / "folder-link").symlink_to(outside)
    with pytest.raises(RuntimeError, match=message):
        run(path)


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (W.tobytes()[:-1], {}, "cut short"),
        (b"", {}, "cut short"),
        (W.tobytes(), {"offset": 4}, "cut short"),
        (W.tobytes(), {"offset": 2**64 - 4, "length": 24}, "cut short"),
        (W.tobytes(), {"offset": -4}, "not a count of bytes"),
        (W.tobytes(), {"length": "many"}, "not a count of bytes"),
        (W.tobytes(), {"length": 20}, "takes 24 bytes, but it has 20"),
        (LFS_POINTER.encode(), {}, r"w\.bin.*git lfs pull"),
    ],
    ids=range(8),
)
def test_bad_external_data(run, tmp_path, content, entries, message):
    (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(RuntimeError, match=message):
        run(save_with_external(tmp_path / "m.onnx", "w.bin", **entries))


@pytest.mark.parametrize("shape", [[2**40], [2**62, 2**62], [-2, -3], [2, 4]])
def test_a_shape_that_the_data_does_not_fill(run, tmp_path, shape):
    model = adding_model()
    model.graph.initializer[0].dims[:] = shape
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(RuntimeError, match="tensor 'w'"):
        run(tmp_path / "m.onnx")


@pytest.mark.parametrize("code", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_weights_in_typed_fields(run, tmp_path, code):
    dtype = np.dtype(code)
    ends = {"b": lambda: [0, 1], "f": lambda: [-1.5, 1e-3]}
    values = np.array(ends.get(dtype.kind, lambda: [np.iinfo(dtype).min, np.iinfo(dtype).max])(), dtype)
    stored = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(dtype), [2], values)
    assert not stored.raw_data
    onnx.save(make_model([node("Constant", [], ["y"], value=stored)], {"x": X}), tmp_path / "m.onnx")
    np.testing.assert_array_equal(run(tmp_path / "m.onnx"), values, strict=True)


@pytest.mark.parametrize("positions", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(run, tmp_path, positions):
    model = make_model([node("Add", ["x", "w"], ["y"])], {"x": X})
    values = numpy_helper.from_array(np.float32([2, 3]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(positions)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, tmp_path / "m.onnx")
    np.testing.assert_array_equal(run(tmp_path / "m.onnx"), X + np.float32([[0, 2, 0], [0, 0, 3]]))
