"""The random operators' distributions and streams. A sound generator passes each bound 999 times in 1,000 or more."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, parser
from onnx_models import make_model, node, run_model

SHAPE = [200, 250]
COUNT = math.prod(SHAPE)
ZEROS = np.zeros(SHAPE, np.float32)


@pytest.fixture
def draw(tenon, device, tmp_path):
    def run(*nodes, x=ZEROS):
        model = make_model(nodes, {"x": x}, [each.output[0] for each in nodes])
        return list(run_model(tenon, device, tmp_path, model, {"x": x}).values())

    return run


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


def assert_uniform(unit):
    """By Kolmogorov and Smirnov's test, and with no likeness between neighbours."""
    assert np.abs(np.sort(unit, axis=None) - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)
    assert_unrelated(unit[1:], unit[:-1])
    assert_unrelated(unit[:, 1:], unit[:, :-1])


def test_uniform(draw):
    (a,) = draw(node("RandomUniform", [], ["a"], shape=SHAPE, low=-2.0, high=6.0))
    (b,) = draw(node("RandomUniformLike", ["x"], ["b"], dtype=TensorProto.DOUBLE))
    assert (a.dtype, b.dtype) == (np.float32, np.float64)
    assert -2 <= a.min() < a.max() <= 6
    assert_uniform((a + 2) / 8)
    assert_uniform(b)


def test_normal(draw):
    (a,) = draw(node("RandomNormal", [], ["a"], shape=SHAPE, mean=3.0, scale=0.5))
    (b,) = draw(node("RandomNormalLike", ["x"], ["b"]))
    for standard in ((a - 3) * 2, b):
        assert_uniform((1 + np.vectorize(math.erf)(standard / math.sqrt(2))) / 2)


def assert_frequencies(seen, chances):
    assert np.all(np.abs(seen - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / COUNT))


def test_bernoulli(draw):
    chances = np.float32([0, 0.01, 0.5, 0.8, 1])
    (y,) = draw(node("Bernoulli", ["x"], ["y"], dtype=TensorProto.BOOL), x=np.tile(chances, (COUNT, 1)))
    assert y.dtype == bool
    assert_frequencies(y.mean(axis=0), chances)


def test_multinomial(draw):
    chances = np.array([[0, 0.1, 0.6, 0, 0.3, 0], [0.25, 0.05, 0.1, 0.2, 0.15, 0.25]])
    with np.errstate(divide="ignore"):
        (y,) = draw(node("Multinomial", ["x"], ["y"], sample_size=COUNT), x=np.float32(np.log(chances) + 100))
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    assert_frequencies(np.array([np.bincount(row, minlength=6) for row in y]) / COUNT, chances)


def test_only_nodes_with_one_seed_share_a_stream(draw):
    seeds = [{"seed": 1.0}, {"seed": 1.0}, {"seed": 2.0}, {}, {}]
    y = draw(*(node("RandomUniformLike", ["x"], [f"y{i}"], name="twin" * (i > 2), **s) for i, s in enumerate(seeds)))
    np.testing.assert_array_equal(y[0], y[1])
    assert_unrelated(y[1], y[2])
    assert_unrelated(y[3], y[4])


def test_each_run_draws_afresh_unless_there_is_a_seed(draw):
    nodes = node("RandomNormalLike", ["x"], ["free"]), node("RandomNormalLike", ["x"], ["seeded"], seed=4.0)
    first, second = draw(*nodes), draw(*nodes)
    assert_unrelated(first[0], second[0])
    np.testing.assert_array_equal(first[1], second[1])


@pytest.mark.parametrize("count", [3, 70], ids=["unrolled", "on the host"])
def test_each_iteration_draws_afresh(tenon, device, tmp_path, count):
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]> g (float[4] x) => (free, seeded) {{
        count = Constant<value_int = {count}>()
        free, seeded = Loop(count, "") <body = b (int64 i, bool c) => (bool go, a, s) {{
            go = Identity(c)  a = RandomUniformLike(x)  s = RandomUniform<shape = [4], seed = 1.0>() }}> }}""")
    first, second = (run_model(tenon, device, tmp_path, model, {"x": ZEROS[0, :4]}) for _ in range(2))
    assert len(np.unique(np.concatenate([first["free"], second["free"], first["seeded"]]), axis=0)) == 3 * count
    np.testing.assert_array_equal(first["seeded"], second["seeded"])


def noisy_model(folder):
    nodes = [node("RandomUniform", [], ["noise"], shape=[64]), node("Add", ["x", "noise"], ["y"])]
    onnx.save(make_model(nodes, {"x": ZEROS[0, :64]}), folder / "noisy.onnx")
    return folder / "noisy.onnx"


def test_an_engine_makes_its_own_seed(tenon, tmp_path):
    tenon("build", noisy_model(tmp_path), "-o", tmp_path / "noisy.engine", "--arch", "sm_75")
    assert "seed" in tenon("inspect", tmp_path / "noisy.engine", "--layers").stdout


def test_verify_compares_like_draws(tenon, device, tmp_path):
    tenon("verify", noisy_model(tmp_path), "--device", device)
