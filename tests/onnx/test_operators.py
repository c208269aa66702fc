"""What ONNX's own cases leave out, against ONNX Runtime: older opsets, odd attributes and dynamic sizes."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import assert_same, make_graph, make_model, node, run_model, run_onnxruntime, tensor_info
from onnx_models import random_floats as floats

END = np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


@pytest.fixture
def check(tenon, device, tmp_path):
    """Sums here have at most a few hundred terms of size 1, so float32 keeps them within 1e-4."""

    def compare(model, inputs, *flags):
        actual = run_model(tenon, device, tmp_path, model, inputs, *flags)
        assert_same(actual, run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)

    return compare


def case(op, opset, x, *constants, outputs=1, **attributes):
    """One node, with the input x and then constants; None leaves an input out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    model = make_model([node(op, ["x", *names], results, **attributes)], {"x": x}, results, given, opset)
    return pytest.param(model, x, id=f"{op}-{opset}")


IMAGE = floats(2, 4, 7, 6)
BYTES = (IMAGE * 127 + 128).astype(np.uint8)
STEPS, LENGTHS = floats(5, 3, 4), np.int32([5, 2, 3])


def layer(gates):
    return floats(2, gates * 6, 4), floats(2, gates * 6, 6), floats(2, gates * 12), LENGTHS, floats(2, 3, 6)


OLD_OPSETS = [
    case("Softmax", 11, IMAGE),
    case("LogSoftmax", 7, IMAGE, axis=2),
    case("Hardmax", 11, IMAGE, axis=-2),
    case("Clip", 7, IMAGE, min=-0.25),
    case("Slice", 9, IMAGE, starts=[1, -4], ends=[END, -1], axes=[1, 3]),
    case("Pad", 7, IMAGE, pads=[0, 0, 1, -2, 0, 1, 2, 3], value=1.5),
    case("Split", 11, IMAGE, outputs=2, axis=2, split=[3, 4]),
    case("Squeeze", 11, floats(1, 3, 1, 1), axes=[0, -1]),
    case("Unsqueeze", 11, IMAGE, axes=[-1, 1]),
    case("ReduceSum", 11, IMAGE, axes=[-1, 0], keepdims=0),
    case("ReduceMean", 13, IMAGE, axes=[2, 3]),
    case("TopK", 9, IMAGE, outputs=2, k=3, axis=2),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, IMAGE, reals(1, 1, 2, 3), mode="linear"),
    case("Resize", 10, IMAGE, reals(1, 1, 0.6, 1.7)),
    case("Resize", 10, IMAGE, reals(1, 1, 0.6, 1.7), mode="linear"),
    case(
        "Resize", 11, IMAGE, reals(), reals(), ints(2, 4, 3, 11), coordinate_transformation_mode="tf_half_pixel_for_nn"
    ),
    case("BatchNormalization", 7, IMAGE, *(floats(4, 7, 6, seed=i) + 2 for i in range(4)), spatial=0),
    case("BatchNormalization", 15, floats(3, 4), *(floats(4, seed=i) + 2 for i in range(4)), epsilon=0.5),
    case("Gemm", 7, floats(4, 3), floats(5, 4), floats(3, 1), transA=1, transB=1, beta=0.5),
    case("Dropout", 7, IMAGE, ratio=0.3),
    case("GridSample", 16, IMAGE, floats(2, 3, 5, 2) * 1.5, mode="bicubic"),
]
WINDOWS = [
    *(
        case(op, 19, IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=ceil, **extra)
        for ceil in (0, 1)
        for op, extra in [("MaxPool", {"outputs": 2}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    ),
    *(
        case(op, 11, IMAGE, floats(4, 2, 2, 3), floats(4), group=2, strides=[2, 2], auto_pad=padding)
        for op in ("Conv", "ConvTranspose")
        for padding in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    case("Conv", 11, floats(2, 4, 9), floats(8, 1, 3), group=4, dilations=[2], pads=[3, 0]),
    case(
        "ConvTranspose",
        11,
        IMAGE,
        floats(4, 3, 3, 2),
        strides=[3, 2],
        dilations=[1, 2],
        pads=[4, 0, 1, 2],
        output_padding=[2, 1],
    ),
    *(
        case("ConvTranspose", 11, floats(2, 4, 5), floats(4, 3, size), floats(6), group=2, **attributes)
        for size, stride, dilation, pad in itertools.product((1, 2, 4), (1, 2, 3), (1, 3), (0, 2))
        for attributes in [{"strides": [stride], "dilations": [dilation], "pads": [pad, 1]}]
    ),
    case("ConvTranspose", 11, floats(1, 2, 3, 4, 2), floats(2, 3, 2, 3, 3), strides=[2, 1, 2]),
    case("ConvInteger", 10, BYTES, BYTES[:, :, :3, :3], np.uint8(100), np.uint8(7), pads=[1, 1, 1, 1]),
    case("LRN", 13, IMAGE, size=3, alpha=0.5),
]
RESIZES = [
    case("Resize", 19, IMAGE, None, *target, coordinate_transformation_mode=transform, **method)
    for target in [(reals(1, 1, 2, 3),), (reals(1, 1, 1.3, 0.7),), (None, ints(2, 4, 4, 13))]
    for transform in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    for method in ({}, {"nearest_mode": "floor"}, {"mode": "linear"}, {"mode": "cubic"})
]
OTHERS = [
    *(
        case("Slice", 13, floats(5), ints(start), ints(end), ints(0), ints(step))
        for start, end, step in itertools.product((-9, -2, 1, END), (-END - 1, -1, 3), (2, -1))
    ),
    *(case("Pad", 19, IMAGE, ints(0, 0, 3, 1, 0, 0, 2, 4), mode=mode) for mode in ("reflect", "edge", "wrap")),
    *(
        case("GridSample", 20, IMAGE, floats(2, 3, 5, 2) * 3, mode=mode, padding_mode=padding, align_corners=align)
        for mode, padding, align in itertools.product(("linear", "nearest"), ("zeros", "border", "reflection"), (0, 1))
    ),
    case("Einsum", 12, floats(2, 3, 4), floats(2, 4, 5), floats(5, 6), equation="b i j, bjk,kl->lbi"),
    case("Einsum", 12, floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation="...ij,...jk"),
    case("Einsum", 12, floats(3, 3, 2), floats(4), equation="iij,k->ki"),
    case("TopK", 11, np.round(floats(3, 37) * 4), ints(20), outputs=2, largest=0),
    case("CumSum", 14, floats(2, 37), np.int64(-1), reverse=1, exclusive=1),
    case("Gather", 13, IMAGE, np.int64(-2), axis=2),
    case("ScatterElements", 18, floats(4, 5), ints(3, -4, 1, 2).reshape(2, 2), floats(2, 2)),
    case(
        "ScatterElements",
        18,
        floats(3, 5),
        ints(3, -2, 3, 0, 0, 4).reshape(3, 2),
        floats(3, 2),
        axis=1,
        reduction="mul",
    ),
    case("ScatterND", 18, floats(4, 3), ints(2, -1, 2).reshape(3, 1), floats(3, 3), reduction="add"),
    case("ScatterND", 18, IMAGE, ints(1, 2, 0, -1, 1, 2).reshape(3, 2), floats(3, 7, 6), reduction="max"),
    case("Det", 11, floats(3, 5, 5)),
    case(
        "RNN", 14, STEPS, *layer(1), outputs=2, hidden_size=6, direction="bidirectional", activations=["Relu", "Tanh"]
    ),
    case("GRU", 14, STEPS, *layer(3), outputs=2, hidden_size=6, direction="bidirectional", linear_before_reset=1),
    case("GRU", 7, STEPS, *layer(3), outputs=2, hidden_size=6, direction="bidirectional", clip=0.5),
    case(
        "LSTM",
        14,
        STEPS,
        *layer(4),
        floats(2, 3, 6, seed=1),
        floats(2, 18),
        outputs=3,
        hidden_size=6,
        direction="bidirectional",
    ),
    case("LSTM", 14, STEPS, *layer(4), outputs=3, hidden_size=6, direction="bidirectional", clip=0.7, input_forget=1),
]


@pytest.mark.parametrize(("model", "x"), OLD_OPSETS + WINDOWS + RESIZES + OTHERS)
def test_node(check, model, x):
    check(model, {"x": x})


DYNAMIC = [
    case("Conv", 11, IMAGE, floats(3, 4, 3, 3), strides=[2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 11, IMAGE, floats(4, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1]),
    case("MaxPool", 12, IMAGE, outputs=2, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    case("Resize", 19, IMAGE, None, reals(1, 1, 2, 1.5), mode="linear"),
    case("Resize", 19, IMAGE, None, None, ints(5, 3), axes=[2, 3], mode="cubic"),
    case("Slice", 13, IMAGE, ints(-2, 1), ints(-END, 6), ints(2, 3), ints(-2, 1)),
    case("Split", 18, IMAGE, outputs=2, num_outputs=2, axis=2),
    case("Pad", 19, IMAGE, ints(0, 0, 2, 1, 0, 0, 1, 2), mode="reflect"),
    case("Reshape", 14, IMAGE, ints(0, 2, -1)),
    case("Gather", 13, IMAGE, np.int64(-1), axis=3),
    case("Tile", 13, IMAGE, ints(2, 1, 1, 3)),
    case("CumSum", 14, IMAGE, np.int64(2)),
    case("TopK", 11, IMAGE, ints(3), outputs=2),
    case("ArgMax", 13, IMAGE, axis=2),
    case("InstanceNormalization", 13, IMAGE, floats(4), floats(4, seed=1)),
    case("Shape", 15, IMAGE, start=1),
]


@pytest.mark.parametrize(("model", "x"), DYNAMIC)
@pytest.mark.parametrize("shape", [(1, 4, 4, 9), (3, 4, 9, 4), (2, 4, 7, 6)], ids=str)
def test_dynamic_sizes(check, model, x, shape):
    model.graph.input[0].CopyFrom(tensor_info("x", x, ["n", 4, "h", "w"]))
    check(model, {"x": floats(*shape)}, "--shape", "x=1..2..3x4x4..6..9x4..6..9")


def test_untidy_graph(check):
    """Unsorted nodes, an initializer listed as an input, stale annotations, and a dead node."""
    nodes = [node("Relu", ["sum"], ["y"]), node("Neg", ["x"], ["unused"]), node("Add", ["x", "w"], ["sum"])]
    model = make_model(nodes, {"x": IMAGE, "w": floats(6)}, ("y", "x"), {"w": floats(6)})
    model.graph.output[1].CopyFrom(model.graph.input[0])
    model.graph.value_info.append(tensor_info("sum", floats(9)))
    check(model, {"x": IMAGE})
    check(model, {"x": IMAGE, "w": floats(6, seed=1)})


def test_non_zero_of_a_constant(check):
    check(make_model([node("NonZero", ["c"], ["y"])], {"x": IMAGE}, constants={"c": floats(3, 4, 2) > 0}), {"x": IMAGE})


def test_functions(check):
    leaky = node("LeakyRelu", ["a"], ["b"])
    call = node("Inner", ["a"], ["t"], domain="local")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    call.attribute.add(name="slope", ref_attr_name="given", type=onnx.AttributeProto.FLOAT)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    nodes = [node("Outer", ["x"], ["t"], domain="local", given=0.5), node("Outer", ["t"], ["y"], domain="local")]
    model = make_model(nodes, {"x": IMAGE})
    model.opset_import.append(opsets[1])
    model.functions.append(helper.make_function("local", "Inner", ["a"], ["b"], [leaky], opsets, ["slope"]))
    body, default = [call, node("Neg", ["t"], ["b"])], [helper.make_attribute("given", 3.0)]
    model.functions.append(helper.make_function("local", "Outer", ["a"], ["b"], body, opsets, [], default))
    check(model, {"x": IMAGE})


@pytest.mark.parametrize("sign", [1, -1])
def test_branch_on_data(check, sign):
    branches = {
        f"{arm}_branch": make_graph([node(op, ["x"], [arm])], outputs=[arm])
        for arm, op in [("then", "Sin"), ("else", "Cos")]
    }
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Less", ["total", "zero"], ["negative"]),
        node("If", ["negative"], ["y"], **branches),
    ]
    x = sign * np.abs(floats(100, 100))
    check(make_model(nodes, {"x": x}, constants={"zero": np.float32(0)}), {"x": x})


def test_loop_over_a_list(check):
    body = make_graph(
        [
            node("SequenceAt", ["rows", "i"], ["row"]),
            node("Add", ["sum", "row"], ["next"]),
            node("Neg", ["next"], ["seen"]),
            node("Identity", ["go"], ["on"]),
        ],
        [tensor_info("i", np.int64(0)), tensor_info("go", True), tensor_info("sum", STEPS[0])],
        ["on", "next", "seen"],
    )
    nodes = [
        node("SplitToSequence", ["x"], ["all"], keepdims=0),
        node("SequenceErase", ["all", "one"], ["rows"]),
        node("SequenceLength", ["rows"], ["count"]),
        node("Loop", ["count", "", "start"], ["total", "history"], body=body),
        node("SequenceInsert", ["rows", "total", "one"], ["more"]),
        node("ConcatFromSequence", ["more"], ["y"], axis=-1, new_axis=1),
    ]
    model = make_model(nodes, {"x": STEPS}, ("y", "history"), {"one": np.int64(1), "start": floats(3, 4)})
    check(model, {"x": STEPS})


def test_the_manual_names_every_standard_operator():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / page).read_text(encoding="utf-8") for page in ("reference.md", "models.md"))
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    assert standard - set(re.findall(r"\w+", manual)) == set()
