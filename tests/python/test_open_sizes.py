"""A model that leaves sizes open, and is given no shapes, follows its calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tenon
from called_models import product, relu_product
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import make_model, node


@pytest.fixture
def builds():
    """The notices of builds."""
    return []


@pytest.fixture
def load(device, builds):
    def log(message):
        if "being built" in message:
            builds.append(message)

    return lambda model, **options: tenon.load(model, device=device, **{"log": log, **options})


def model_of(nodes, shapes, **constants):
    examples = {name: np.float32(0) for name in shapes}
    return make_model(nodes, examples, constants=constants, shapes=shapes)


def positions(rows):
    """y = x + the first rows of a table, which limits the length."""
    nodes = [
        node("Shape", ["x"], ["length"], start=1, end=2),
        node("Slice", ["table", "zero", "length", "zero"], ["rows"]),
        node("Add", ["x", "rows"], ["y"]),
    ]
    table = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
    return model_of(nodes, {"x": [1, "t", 2]}, table=table, zero=np.int64([0]))


def test_smaller_batches_need_one_more_build(load, builds):
    engine = load(product("batch"))
    assert builds == []
    for rows in (30, 30, 27, 24, 9, 1, 32):
        assert_array_equal(engine(np.ones((rows, 4))), relu_product(np.ones((rows, 4))))
    assert ["'x' float32[30, 4]" in builds[0], "'x' float32[1..32, 4]" in builds[1], len(builds)] == [True, True, 2]
    assert engine.inputs[0].typical_shape == (30, 4)


def test_a_size_that_changes_the_rank_is_built_apart_and_once(load, builds):
    engine = load(model_of([node("Squeeze", ["x"], ["y"])], {"x": ["n", 1, 4]}))
    for rows in (3, 1, 2, 1, 9, 4, 5, 1, 7):
        assert engine(np.ones((rows, 1, 4))).shape == np.ones((rows, 1, 4)).squeeze().shape
    assert [build.split("float32[")[1].split(",")[0] for build in builds] == ["3", "1", "2..8", "2..32"]


def test_a_growing_length_runs_up_to_the_models_limit(load, builds):
    engine = load(positions(448))
    for length in range(1, 449):
        assert_array_equal(engine(np.zeros((1, length, 2))).ravel(), np.arange(2 * length))
    assert (len(builds), engine.inputs[0].min_shape, engine.inputs[0].max_shape) == (4, (1, 1, 2), (1, 448, 2))
    with pytest.raises(tenon.ArgumentError, match="'t' is at most 448"):
        engine(np.zeros((1, 449, 2)))
    assert (engine(np.zeros((1, 7, 2))).shape, len(builds)) == ((1, 7, 2), 4)


def test_images_of_any_valid_size_run(load, builds):
    net = tenon.NetworkBuilder()
    x = net.input("x", "float32", [1, 1, "height", "width"])
    large = net.op("Resize", net.max_pool(x, 8), "", net.constant(np.float32([1, 1, 8, 8])))
    net.output("y", net.op("Add", x, large))
    engine = load(net.finish())
    sizes = np.random.default_rng(0).integers(1, 17, (40, 2)) * 8
    for height, width in sizes:
        assert_array_equal(engine(np.ones((1, 1, height, width))), np.full((1, 1, height, width), 2))
    assert len(builds) <= 4
    with pytest.raises(tenon.ArgumentError):
        engine(np.ones((1, 1, 20, 16)))


def test_sizes_that_no_range_holds_are_each_built_once(load, builds):
    """It takes one row or five, which broadcast, and nothing between."""
    engine = load(model_of([node("Add", ["x", "five"], ["y"])], {"x": ["rows"]}, five=np.ones(5, np.float32)))
    for rows in (5, 1) * 3:
        assert_array_equal(engine(np.ones(rows)), np.full(5, 2))
    assert len(builds) == 2


def test_sizes_named_twice_change_together(load, builds):
    engine = load(model_of([node("Mul", ["x", "mask"], ["y"])], {"x": ["n", 2], "mask": ["m", 2]}))
    for rows in (3, 1, 2, 8, 5):
        assert_array_equal(engine(np.full((rows, 2), 2), np.full((rows, 2), 3)), np.full((rows, 2), 6))
    assert len(builds) == 2
    assert_array_equal(engine(np.full((4, 2), 2), np.full((1, 2), 3)), np.full((4, 2), 6))


def test_other_threads_run_during_a_build(load):
    building, may_end = threading.Event(), threading.Event()

    def log(message):
        if "built again" in message:
            building.set()
            assert may_end.wait(60)

    engine = load(product("batch"), log=log)
    engine(np.ones((2, 4)))
    with ThreadPoolExecutor(3) as pool:
        wider = [pool.submit(engine, np.ones((rows, 4))) for rows in (7, 7)]
        assert building.wait(60)
        try:
            assert_allclose(pool.submit(engine, np.ones((2, 4))).result(30), relu_product(np.ones((2, 4))))
            assert engine.inputs[0].max_shape == (2, 4)
        finally:
            may_end.set()
        assert [call.result().shape for call in wider] == [(7, 3)] * 2


@pytest.mark.parametrize("given", [(1, 2, 4), [(1, 2, 4)], "1..2..4"])
def test_a_range_by_its_dimensions_name(load, given):
    assert load(product("batch"), shapes={"batch": given}).inputs == (
        tenon.Port("x", "float32", (1, 4), (2, 4), (4, 4)),
    )


def test_what_is_saved_has_the_newest_range(load):
    engine = load(product("batch"))
    engine(np.ones((2, 4))), engine(np.ones((20, 4)))
    engine.save("model.engine")
    assert load("model.engine").inputs == engine.inputs
