"""Tiny ONNX models, in ONNX's text syntax, that reach each family of operators."""

import re
from collections.abc import Iterator

import onnx.parser

# A model gets those that it mentions. The fuzz target gives "d" ranges.
INPUTS = {
    "d": "float[n, 2, h, 6]",
    "x": "float[1, 2, 4, 4]",
    "m": "float[3, 4]",
    "s": "float[3, 1, 2]",
    "i": "int64[3, 4]",
    "q": "uint8[3, 3]",
    "flag": "bool",
}
CONSTANTS = {
    "w": "float[2, 2, 1, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}",
    "r": "float[1, 2, 2] r = {1, 2, 3, 4}",
    "v": "float[2] v = {1, 2}",
    "u": "float[4] u = {1, 1, 2, 2}",
    "taps": "float[1, 1, 1, 2, 4] taps = {1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0}",
    "half": "float half = {0.5}",
    "zero": "int64[1] zero = {0}",
    "one": "int64[1] one = {1}",
    "two": "int64 two = {2}",
    "pair": "int64[2] pair = {2, 6}",
    "four": "int64[4] four = {1, 2, 3, 2}",
}
BODIES = (
    "a = Conv<strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2], group=1>(d, w, v) b = "
    "BatchNormalization(a, v, v, v, v) y = Relu(b)",
    "y = ConvTranspose<strides=[2, 2], output_padding=[1, 0], pads=[0, 1, 0, 0]>(x, w)",
    "y, z = MaxPool<kernel_shape=[2, 2], ceil_mode=1, strides=[2, 1]>(x)",
    'a = AveragePool<kernel_shape=[3, 2], auto_pad="SAME_UPPER">(d) b = LRN<size=3>(a) y = GlobalMaxPool(b)',
    "a = Gemm<transB=1, alpha=2.0>(m, m) b = Softmax<axis=1>(a) y = MatMul(b, m)",
    "a = LayerNormalization<axis=-1>(x, u) b = InstanceNormalization(a, v, v) y = "
    "GroupNormalization<num_groups=2>(b, v, v)",
    "a = Shape<start=1>(d) b = Concat<axis=0>(one, a) c = ConstantOfShape(b) y = Add(c, d)",
    "a = Reshape(m, pair) b = Transpose<perm=[1, 0]>(a) c = Unsqueeze(b, one) y = Flatten<axis=2>(c)",
    "a = Slice(d, zero, one, one, one) b = Squeeze(a, one) y, z = Split<axis=2, num_outputs=2>(b)",
    'a = Pad<mode="reflect">(m, four) y = Tile(a, pair)',
    "a = ConstantOfShape(four) b = Expand(half, four) c = Add(a, b) e = ReduceSum<keepdims=0>(c) y = Mul(m, e)",
    "a = Cast<to=1>(two) b = Range(half, a, half) c = Cast<to=7>(b) y = OneHot<axis=0>(c, two, v)",
    'y = Resize<mode="cubic", antialias=1>(x, , u)',
    'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(d, , , four)',
    "a = Gather<axis=1>(m, i) b = GatherElements(m, i) y = GatherND(a, pair) z = Abs(b)",
    'a = ScatterElements<axis=1, reduction="add">(m, i, m) y = ScatterND(a, one, u)',
    "a, z = TopK<axis=0>(m, one) b = CumSum<reverse=1>(x, two) y = ArgMax<axis=2>(b)",
    'a = Einsum<equation="ij,kj->ik">(m, m) b = Trilu(a) y = EyeLike<k=1>(b)',
    'y, z = RNN<hidden_size=2, direction="reverse">(s, r, r)',
    "a = SpaceToDepth<blocksize=2>(x) y = DepthToSpace<blocksize=2>(a)",
    "a = Concat<axis=3>(x, x) b = Transpose<perm=[0, 2, 3, 1]>(a) y = GridSample(x, b)",
    "a = MatMulInteger(q, q) b = DequantizeLinear(a, half) y = QuantizeLinear(b, half)",
    "a = HannWindow(two) y = DFT(s) z = Identity(a)",
    "a = Greater(m, half) b = Where(a, m, half) c = Clip(b, half) y = NonZero(c)",
    "a = SplitToSequence<axis=1>(m) y = SequenceAt(a, two) z = ConcatFromSequence<axis=0>(a)",
    "y = Attention<is_causal=1>(x, x, x)",
    "y = If(flag) <then_branch = t() => (float[3, 4] a) { a = Neg(m) }, else_branch = e() => (float[3, 4] "
    "b) { b = Exp(m) }>",
    "y, z = Loop(two, flag, m) <body = b(int64 k, bool c, float[3, 4] a) => (bool e, float[3, 4] f, "
    "float[3, 4] g) { e = Identity(c) f = Add(a, a) g = Neg(a) }>",
    "y, z = Scan(u, m) <num_scan_inputs=1, body = b(float[4] a, float[4] c) => (float[4] e, float[4] f) { "
    "e = Add(a, c) f = Neg(e) }>",
    'a = SparseConvolution<kernel_size=[1, 1, 2], stride=[1, 2, 1], padding=[0, 1, 0], output_bound=9, rulebook="k", '
    "input_spatial_shape=[2, 3, 4]>(m, taps) z = Relu(a) b = ScatterDense<output_shape=[1, 1, 2, 3, 3]>(z) "
    "c = Transpose<dims=[0, 1, 4, 2, 3]>(b) y = Reshape<dims=[3, -1]>(c)",
    "y = local.Twice(m)",
)
WHOLE_NUMBER = re.compile(r"(?<![\w.])(?<!: )-?\d+(?![\w.])")
EXTREMES = (0, -1, 2**31 - 1, 2**32, 2**63 - 1, -(2**63))
FUNCTION = '<domain: "local", opset_import: ["": 23]> Twice(a) => (b) { b = Add(a, a) }'


def text_of(body: str) -> str:
    words = set(re.findall(r"\w+", body))
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in words)
    constants = ", ".join(text for name, text in CONSTANTS.items() if name in words)
    outputs = ", ".join(name for name in "yz" if name in words)
    is_local = "local" in words
    imports = '"": 23, "local": 1' if is_local else '"": 23'
    text = f"<ir_version: 10, opset_import: [{imports}]> g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}"
    return text + (FUNCTION if is_local else "")


def parsed(text: str) -> bytes:
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def model_of(body: str) -> bytes:
    return parsed(text_of(body))


def models() -> Iterator[bytes]:
    return map(model_of, BODIES)


def extreme_models() -> Iterator[bytes]:
    """Each model with one whole number made extreme. Changing bytes seldom does that, for it changes lengths too."""
    for text in map(text_of, BODIES):
        for number in WHOLE_NUMBER.finditer(text, text.index("> g (")):
            is_float_weight = re.search(r"float(\[[^]]*\])? [wr] = \{[^}]*$", text[: number.start()])
            for value in () if is_float_weight else EXTREMES:
                yield parsed(f"{text[: number.start()]}{value}{text[number.end() :]}")
