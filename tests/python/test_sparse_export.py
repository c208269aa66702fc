"""The exporter, and through it sparse convolution, against spconv's CPU build."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")
spconv = pytest.importorskip("spconv.pytorch")

from tenon import UnsupportedError  # noqa: E402
from tenon.sparse import export  # noqa: E402

GRID = [12, 10, 9]


@pytest.fixture(autouse=True)
def one_thread():
    """On several threads, spconv's CPU build does not give the same sums twice."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def normed(layer):
    norm = torch.nn.BatchNorm1d(layer.out_channels, eps=1e-3)
    for values in (norm.weight.data, norm.running_var):
        values.uniform_(0.5, 2)
    for values in (norm.bias.data, norm.running_mean):
        values.normal_(0, 0.1)
    return spconv.SparseSequential(layer, norm)


class Network(torch.nn.Module):
    def __init__(self, tail=torch.relu):
        super().__init__()
        self.tail = tail
        self.stem = spconv.SparseSequential(normed(spconv.SubMConv3d(4, 16, 3, bias=False)), torch.nn.ReLU(True))
        self.inner = normed(spconv.SubMConv3d(16, 16, (3, 1, 3), dilation=2, bias=False))
        self.down = normed(spconv.SparseConv3d(16, 24, 3, 2, (1, 1, 0), bias=False, indice_key="down"))
        self.up = spconv.SparseInverseConv3d(24, 8, 3, indice_key="down", bias=False)

    def forward(self, features, coordinates):
        x = self.stem(spconv.SparseConvTensor(features, coordinates, GRID, 2))
        y = self.inner(x)
        low = self.down(y.replace_feature(self.tail(y.features + x.features)))
        return {"map": low.dense().permute(0, 1, 4, 2, 3).reshape(2, -1, 6, 5), "rows": self.up(low)}


def sample(seed=0):
    random = np.random.default_rng(seed)
    cells = random.permutation(2 * np.prod(GRID))[:500]
    coordinates = np.stack(np.unravel_index(cells, (2, *GRID)), 1).astype(np.int32)
    features = random.normal(size=(500, 4)).astype(np.float16)
    np.savez("in.npz", **{"0": features, "coordinates": coordinates})
    return torch.from_numpy(features).float(), torch.from_numpy(coordinates)


@pytest.mark.parametrize("tail", [torch.relu, torch.nn.LeakyReLU(0.2, True), torch.sigmoid])
def test_an_export_computes_what_spconv_does(tenon, device, tail):
    network, arguments = Network(tail), sample()
    export(network, arguments, "model.onnx")
    assert network.training
    with torch.no_grad():
        expected = network.eval()(*arguments)
    tenon("run", "model.onnx", "--inputs", "in.npz", "--outputs", "out.npz", "--device", device)
    outputs = np.load("out.npz")
    for name, wanted in (("map", expected["map"].numpy()), ("rows", expected["rows"].features.numpy())):
        np.testing.assert_allclose(outputs[name], wanted, atol=np.abs(wanted).max() / 512)


def test_samples_give_ranges_for_int8(tenon, device):
    export(Network(), sample(), "model.onnx", calibration=[sample(1), sample(2)])
    flags = ["--inputs", "in.npz", "--precision", "int8", "--device", device, "--json"]
    assert 1e-3 < json.loads(tenon("verify", "model.onnx", *flags).stdout)["outputs"][0]["error"] < 0.05


def zero_first_row(x):
    x[0] = 0
    return x


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (torch.exp, "exp"),
        (lambda x: x + 1, "add"),
        (zero_first_row, "setitem"),
        (torch.nn.BatchNorm1d(16), "batch norm"),
    ],
)
def test_what_the_format_lacks_is_named(tmp_path, tail, message):
    with pytest.raises(UnsupportedError, match=message):
        export(Network(tail), sample(), "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
