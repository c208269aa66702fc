"""Sparse networks, against ONNX Runtime's dense convolution with the inactive sites masked."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from bench.sparse_models import SparseModel, bevfusion_backbone, load_tensor, save_tensor

GRID = (9, 8, 7)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tenon, device):
    def call(model, features, coordinates, *flags, fails=False):
        onnx.save(model, "model.onnx")
        np.savez("in.npz", **{"0": features, "coordinates": np.asarray(coordinates, np.int32)})
        result = tenon(
            "run", "model.onnx", "--inputs", "in.npz", "--outputs", "out.npz", "--device", device, *flags, check=False
        )
        assert result.returncode == int(fails), result.stderr
        if fails:
            assert not Path("out.npz").exists()
            return result.stderr
        return dict(np.load("out.npz"))

    return call


def voxels(count, channels, grid=GRID, batch=1, dtype=np.float32):
    random = np.random.default_rng(count)
    cells = random.permutation(batch * np.prod(grid))[:count]
    coordinates = np.stack(np.unravel_index(cells, (batch, *grid)), 1).astype(np.int32)
    return random.normal(size=(count, channels)).astype(dtype), coordinates


def to_dense(features, coordinates, batch=1):
    dense = np.zeros((batch, *GRID, features.shape[1]), np.float32)
    dense[tuple(coordinates.T)] = features
    return np.moveaxis(dense, -1, 1)


def dense_operator(kind, x, weight, **attributes):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xwy"]
    graph = helper.make_graph([helper.make_node(kind, ["x", "w"], ["y"], **attributes)], kind, ports[:2], ports[2:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "w": weight})[0]


def convolved(x, mask, layer, **window):
    """Before masking; and where the window covers a site."""
    weight = np.moveaxis(layer[0], -1, 1)
    covered = dense_operator("Conv", mask, np.ones_like(weight[:1, :1]), **window) > 0
    return dense_operator("Conv", x, weight, **window) + layer[1].reshape(-1, 1, 1, 1), covered


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation", "submanifold"),
    [
        ((3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1), 1),
        ((3, 1, 5), (1, 1, 1), (2, 0, 2), (2, 1, 1), 1),
        ((3, 3, 3), (2, 2, 2), (1, 1, 0), (1, 1, 1), 0),
        ((1, 1, 3), (1, 1, 2), (0, 0, 0), (1, 1, 1), 0),
        ((2, 3, 2), (3, 2, 1), (0, 2, 1), (1, 2, 3), 0),
    ],
)
def test_a_layer_equals_masked_dense_convolution(run, size, stride, padding, dilation, submanifold):
    features, coordinates = voxels(41, 3, batch=2)
    mask = to_dense(np.ones((41, 1)), coordinates, 2)
    model = SparseModel(GRID, 3, dtype=np.float32)
    y = model.conv(
        "0", 5, size, stride=stride, padding=0 if submanifold else padding, dilation=dilation, subm=submanifold
    )
    window = {"strides": stride, "pads": 2 * padding, "dilations": dilation}
    dense, covered = convolved(to_dense(features, coordinates, 2), mask, model.weights[0], **window)
    active = mask > 0 if submanifold else covered
    y = model.dense(y, dense.shape[2:], batch=2)
    outputs = run(model.to_onnx(y), features, coordinates, "--precision", "fp32")
    np.testing.assert_allclose(outputs[y], dense * active, atol=1e-5)
    assert outputs["active_sites"][-1] == active.sum()


def test_an_inverse_layer_returns_to_the_rows_that_were_given(run):
    features, coordinates = voxels(60, 4)
    model = SparseModel(GRID, 4, dtype=np.float32)
    down = model.conv("0", 6, stride=2, padding=1, rulebook="down")
    up = model.conv(down, 2, inverse=1, rulebook="down")
    outputs = run(model.to_onnx(down, up), features, coordinates, "--precision", "fp32")

    window = {"strides": [2] * 3, "pads": [1] * 6}
    low, active = convolved(
        to_dense(features, coordinates), to_dense(np.ones((60, 1)), coordinates), model.weights[0], **window
    )
    sites = np.argwhere(active[:, 0])
    np.testing.assert_array_equal(outputs[f"{down}_coordinates"][: len(sites)], sites)
    np.testing.assert_allclose(outputs[down][: len(sites)], np.moveaxis(low, 1, -1)[tuple(sites.T)], atol=1e-5)
    assert (outputs[f"{down}_coordinates"][len(sites) :] == -1).all()
    assert not outputs[down][len(sites) :].any()
    weight, bias = model.weights[1]
    high = dense_operator("ConvTranspose", low * active, np.moveaxis(weight, -1, 0), output_padding=[0, 1, 0], **window)
    np.testing.assert_allclose(outputs[up], np.moveaxis(high, 1, -1)[tuple(coordinates.T)] + bias, atol=1e-5)


def test_both_orders_of_axes_and_any_order_of_rows_agree(run):
    grid = (32, 24, 41)
    features, coordinates = voxels(300, 5, grid, dtype=np.float16)
    first = run(bevfusion_backbone("xyz", grid), features, coordinates)["40"]
    assert first.shape == (1, 256, 4, 3)
    assert first.max() > 1
    np.testing.assert_array_equal(run(bevfusion_backbone("xyz", grid), features[::-1], coordinates[::-1])["40"], first)
    turned = run(bevfusion_backbone("zyx", grid), features, coordinates[:, [0, 3, 2, 1]])["40"]
    np.testing.assert_allclose(turned, first, atol=first.max() / 256)


@pytest.mark.parametrize(("precision", "least", "most"), [("fp16", 0, 1e-2), ("int8", 1e-3, 8e-2)])
def test_verify_checks_each_precision(tenon, device, precision, least, most):
    model = SparseModel(GRID, 16)
    y = model.block(model.conv("0", 16, subm=1, activation="ReLU"), input_dynamic_range=6.0)
    onnx.save(model.to_onnx(model.dense(y, GRID)), "model.onnx")
    for name, array in zip(("x.tensor", "sites.tensor"), voxels(200, 16, dtype=np.float16), strict=True):
        save_tensor(Path(name), array)
    flags = ["--input=0=x.tensor", "--input=coordinates=sites.tensor", "--precision", precision, "--device", device]
    report = json.loads(tenon("verify", "model.onnx", "--json", "--layers", *flags).stdout)
    assert least < report["outputs"][0]["error"] < most
    assert not any(layer["fault"] for layer in report["layers"])
    stored = [layer["dtype"] for layer in report["layers"] if layer["name"].startswith("sparse_conv")]
    assert stored == (["int8", "int8", "float16"] if precision == "int8" else ["float16"] * 3)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_layers_share_maps_and_fuse_their_tails(tenon, precision):
    model = SparseModel(GRID, 16)
    y = model.block(model.conv("0", 16, subm=1, activation="ReLU"), input_dynamic_range=6.0)
    onnx.save(model.to_onnx(model.dense(y, GRID)), "model.onnx")
    tenon("build", "model.onnx", "-o", "model.engine", "--arch", "sm_80", "--device", "cpu", "--precision", precision)
    layers = json.loads(tenon("inspect", "model.engine", "--layers", "--json").stdout)["plans"][0]["layers"]
    kinds = [layer["name"].split()[0] for layer in layers]
    first = kinds.index("sparse_conv")
    assert kinds[first : first + 3] == ["sparse_conv"] * 3
    assert layers[first + 2]["nodes"] == ["conv2", "add4", "relu5"]
    assert kinds.count("find_neighbours") == 1


@pytest.mark.parametrize(
    ("features", "coordinates", "counts"),
    [
        ("infer.xyz.voxels", "infer.xyz.coors", [17748, 27774, 18711, 10476, 8815]),
        ("in_features.torch.fp16.tensor", "in_indices_xyz.torch.int32.tensor", [79745, 69276, 29723, 10335, 7658]),
    ],
)
def test_sites_of_real_voxels(run, features, coordinates, counts):
    """The files are in libraries/3DSparseConvolution/workspace of NVIDIA-AI-IOT/Lidar_AI_Solution."""
    if not (folder := os.environ.get("TENON_LIDAR_SAMPLES")):
        pytest.skip("needs outside data: a folder of voxel sets in TENON_LIDAR_SAMPLES")
    outputs = run(bevfusion_backbone(), load_tensor(Path(folder, features)), load_tensor(Path(folder, coordinates)))
    assert outputs["active_sites"].tolist() == counts
    assert outputs["40"].reshape(128, 2, -1).any(axis=0).sum() == counts[-1]


def one_layer(grid=GRID, **attributes):
    model = SparseModel(grid, 2)
    y = model.conv("0", 4, padding=1, **attributes)
    return model.to_onnx(model.dense(y, grid))


def test_no_voxels_give_zeros(run):
    outputs = run(one_layer(), *voxels(0, 2, dtype=np.float16))
    assert outputs["2"].shape == (1, 4, *GRID)
    assert not outputs["2"].any()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((0, 1, 2, 3), "repeat an earlier row in 1 of"),
        ((0, 9, 0, 0), "outside the model's grid or batch in 1 of"),
        ((0, 0, -1, 0), "outside"),
        ((1, 0, 0, 0), "outside"),
        ((0, 2**31 - 1, 2**31 - 1, 0), "outside"),
    ],
)
def test_bad_coordinates_are_named(run, row, message):
    assert message in run(one_layer(), np.ones((2, 2), np.float16), [(0, 1, 2, 3), row], fails=True)


def test_a_bound_is_exact(run):
    features, coordinates = np.ones((1, 2), np.float16), [(0, 4, 4, 4)]
    assert "has 27 active sites, and its output_bound is 26" in run(
        one_layer(output_bound=26), features, coordinates, fails=True
    )
    assert run(one_layer(output_bound=27), features, coordinates)["active_sites"].tolist() == [1, 27]


@pytest.mark.parametrize(
    ("attributes", "flags", "message"),
    [
        ({"grid": (2000, 2000, 2000)}, [], "their product at most 2147483647"),
        ({"inverse": 1, "rulebook": "none"}, [], "needs the rulebook of the regular one"),
        ({"subm": 1, "size": (2, 2, 2)}, [], "odd kernel sizes"),
        ({"stride": 0}, [], "strides and dilations from 1"),
        ({"stride": 2}, [], "its output_shape is"),
        ({"transposed": 1}, [], "transposed sparse convolutions are not supported"),
        ({"output_bound": -1}, [], "bound must be from 0"),
        ({"input_dynamic_range": float("nan")}, [], "ranges must be finite"),
        ({"unheard_of": 1}, [], "'unheard_of' is not supported"),
        ({}, ["--precision", "int8"], "has no dynamic ranges for int8"),
    ],
)
def test_bad_models_are_named(run, attributes, flags, message):
    assert message in run(one_layer(**attributes), *voxels(3, 2, dtype=np.float16), *flags, fails=True)


@pytest.mark.parametrize("command", ["bench", "verify"])
def test_coordinates_are_not_made_up(tenon, command):
    onnx.save(one_layer(), "model.onnx")
    assert "--input coordinates=FILE" in tenon(command, "model.onnx", "--device", "cpu", check=False).stderr
