"""Models that work for only part of the ranges given: in steps, or with sizes that must be equal."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, make_model, node, random_floats, run_model, run_onnxruntime

IMAGE = {"x": ["batch", 2, "height", "width"]}


def pyramid(stride, join="Add", **pooling):
    """Goes down by the stride and up again, then meets its input."""
    nodes = [
        node("MaxPool", ["x"], ["small"], kernel_shape=[stride] * 2, strides=[stride] * 2, **pooling),
        node("Resize", ["small", "", "scales"], ["large"]),
        node(join, ["x", "large"], ["y"], **({"axis": 1} if join == "Concat" else {})),
    ]
    scales = np.array([1, 1, stride, stride], np.float32)
    return make_model(nodes, {"x": random_floats(1)}, constants={"scales": scales}, shapes=IMAGE)


def space_to_depth(block):
    return make_model([node("SpaceToDepth", ["x"], ["y"], blocksize=block)], {"x": random_floats(1)}, shapes=IMAGE)


def strided_corners():
    """It keeps the first and last pixels, so it works for 4k + 1, as DeepLab does for 16k + 1."""
    nodes = [
        node("MaxPool", ["x"], ["small"], kernel_shape=[1, 1], strides=[4, 4]),
        node("ConvTranspose", ["small", "w"], ["large"], strides=[4, 4]),
        node("Add", ["x", "large"], ["y"]),
    ]
    return make_model(nodes, {"x": random_floats(1)}, constants={"w": random_floats(2, 2, 1, 1)}, shapes=IMAGE)


@pytest.fixture
def run(tenon, device, tmp_path):
    return lambda model, inputs, *flags: run_model(tenon, device, tmp_path, model, inputs, *flags)


@pytest.mark.parametrize(
    ("model", "side", "sizes"),
    [
        (pyramid(8), "8..32..70", (8, 64)),
        (pyramid(8, ceil_mode=1), "1..32..64", (8, 56)),
        (pyramid(4, "Concat"), "5..16..33", (8, 32)),
        (pyramid(7), "7..28..70", (21, 70)),
        (space_to_depth(3), "3..12..30", (3, 27)),
        (strided_corners(), "4..17..40", (5, 37)),
    ],
)
def test_sizes_in_steps(run, model, side, sizes):
    for batch, height, width in [(1, *sizes), (3, *reversed(sizes))]:
        inputs = {"x": random_floats(batch, 2, height, width)}
        actual = run(model, inputs, f"--shape=x=1..2..3x2x{side}x{side}")
        assert_same(actual, run_onnxruntime(model, inputs), rtol=1e-5, atol=1e-5)


def positions(rows):
    """Adds the first rows of a table, so it has a longest length."""
    nodes = [
        node("Shape", ["x"], ["length"], start=2, end=3),
        node("Slice", ["table", "zero", "length", "zero"], ["rows"]),
        node("Add", ["x", "rows"], ["y"]),
    ]
    constants = {"table": random_floats(rows, 1), "zero": np.int64([0])}
    return make_model(nodes, {"x": random_floats(1)}, constants=constants, shapes=IMAGE)


def unpadded(side):
    """It has a least size."""
    constants = {"w": random_floats(2, 2, side, 1)}
    return make_model([node("Conv", ["x", "w"], ["y"])], {"x": random_floats(1)}, constants=constants, shapes=IMAGE)


def then(first, second):
    later = onnx.compose.add_prefix_graph(second.graph, "next/")
    first.graph.node.extend([node("Identity", ["y"], ["next/x"]), *later.node])
    first.graph.initializer.extend(later.initializer)
    first.graph.output[0].name = "next/y"
    return first


@pytest.mark.parametrize(
    ("model", "asked", "found", "notice"),
    [
        (positions(448), "1..300..512", "1..448", "'height' is at most 448,"),
        (positions(50), "1..32..512", "1..50", "'height' is at most 50,"),
        (positions(32), "1..32..33", "1..32", "'height' is at most 32,"),
        (positions(448), "1..512", "1..448", "at most 448, over the range 1..448..448"),
        (pyramid(8), "8..70", "8..64 in steps of 8", "steps of 8, over the range 8..64..64"),
        (unpadded(7), "1..32..64", "7..64", "'height' is at least 7,"),
        (then(unpadded(7), positions(40)), "1..32..64", "7..46", "at least 7 and at most 46,"),
        (then(pyramid(8), positions(100)), "8..32..512", "8..96 in steps of 8", "at most 96 and taken in steps of 8"),
    ],
)
def test_a_range_is_cut_to_the_models_limits(tenon, tmp_path, model, asked, found, notice):
    onnx.save(model, tmp_path / "m.onnx")
    result = tenon("inspect", tmp_path / "m.onnx", f"--shape=x=1x2x{asked}x8")
    assert f"x float32[1, 2, {found}, 8]" in result.stdout
    assert notice in result.stderr


def test_a_size_past_a_limit_is_named(run):
    with pytest.raises(RuntimeError, match="the size 'height' is at most 20"):
        run(positions(20), {"x": random_floats(1, 2, 21, 3)}, "--shape=x=1x2x1..8..64x3")
    with pytest.raises(RuntimeError, match="too small for its window"):
        run(unpadded(7), {"x": random_floats(1, 2, 6, 3)})


def test_ranges_by_a_dimensions_name(run):
    model, inputs = pyramid(4), {"x": random_floats(3, 2, 8, 12)}
    named = ("--shape=batch=1..2..4", "--shape=height=4..16..32")
    assert_same(run(model, inputs, *named), run_onnxruntime(model, inputs), rtol=0, atol=0)
    for flags, message in [
        (["--shape=batch=1..2"], "'batch' is 1..2..2 in the --shape that names it, but 3 in the tensor"),
        (["--shape=batch=1..4x2"], "'batch' is one size"),
        (["--shape=rows=4"], "leaves open are: 'batch', 'height', 'width'"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run(model, inputs, *flags)


def test_inspect_needs_no_shape(tenon, tmp_path):
    onnx.save(pyramid(8), tmp_path / "m.onnx")
    result = tenon("inspect", tmp_path / "m.onnx", "--shape=width=16")
    assert "y float32[1, 2, 8..1024 in steps of 8, 16]" in result.stdout
    assert "leaves 'height' open" in result.stderr


def test_a_size_between_steps_is_refused(run):
    with pytest.raises(RuntimeError, match=r"must be float32\[1, 2, 8..64 in steps of 8, 16\].*\[1, 2, 20, 16\]"):
        run(pyramid(8), {"x": random_floats(1, 2, 20, 16)}, "--shape=x=1x2x8..32..70x16")


def test_a_typical_size_that_cannot_work_is_named(run):
    with pytest.raises(RuntimeError, match=r"\[1, 2, 30, 16\] and \[1, 2, 24, 16\]"):
        run(pyramid(8), {"x": random_floats(1, 2, 32, 16)}, "--shape=x=1x2x8..30..64x16")


def test_an_engine_keeps_its_steps(tenon, device, tmp_path):
    model, engine, given = tmp_path / "m.onnx", tmp_path / "m.engine", tmp_path / "x.npy"
    onnx.save(pyramid(8), model)
    target = "--arch=sm_80" if device == "cpu" else f"--device={device}"
    built = tenon("build", model, "-o", engine, target, "--shape=x=1x2x10..32..70x16")
    assert "'height' is taken in steps of 8, over the range 16..32..64" in built.stderr
    assert "16..64 in steps of 8" in tenon("inspect", engine).stdout
    tenon("bench", engine, "--device", device, "--shape=x=1x2x40x16", "--iterations=1")
    np.save(given, random_floats(1, 2, 44, 16))
    assert "in steps of 8" in tenon("run", engine, "--device", device, f"--input=x={given}", check=False).stderr


def test_sizes_named_twice_are_tied_only_where_they_meet(run):
    nodes = [node("Mul", ["x", "mask"], ["masked"]), node("Concat", ["masked", "tail"], ["y"], axis=1)]
    shapes = {"x": ["batch", "length"], "mask": ["mask_batch", "length"], "tail": ["rows", "extra"]}
    inputs = {"x": random_floats(3, 5), "mask": random_floats(3, 5, seed=1), "tail": random_floats(3, 7)}
    model, flags = make_model(nodes, inputs, shapes=shapes), [f"--shape={name}=1..2..4x1..6..9" for name in inputs]
    assert_same(run(model, inputs, *flags), run_onnxruntime(model, inputs), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="they must agree"):
        run(model, inputs | {"tail": random_floats(2, 7)}, *flags)
