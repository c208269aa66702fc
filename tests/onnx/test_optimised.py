"""Models that have been through ONNX Runtime's optimisers and quantisers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnx_models import assert_same, run_file, run_onnxruntime
from onnx_models import random_floats as floats
from onnxruntime import quantization

WIDE = 32
ENCODER = """g (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 32] y) {
    words = Gather(table, ids)
    sizes = Shape(ids)  length = Gather(sizes, one)  places = Range(zero, length, one)
    where = Gather(positions, places)  sum = Add(words, where)  e = LayerNormalization<axis = -1>(sum, gain, shift)
    m1 = Unsqueeze(mask, first)  m2 = Unsqueeze(m1, second)  shown = Cast<to = 1>(m2)  hidden = Sub(unit, shown)
    penalty = Mul(hidden, low)
    q0 = MatMul(e, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, split)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(e, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, split)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v0 = MatMul(e, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, split)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
    s0 = MatMul(q, k)  s1 = Div(s0, root)  s = Add(s1, penalty)  p = Softmax<axis = 3>(s)
    a0 = MatMul(p, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, merge)
    o0 = MatMul(a, wo)  o = Add(o0, bo)  r = Add(o, e)  n = LayerNormalization<axis = -1>(r, gain, shift)
    h0 = MatMul(n, w1)  h = Add(h0, b1)  g0 = Div(h, sqrt2)  g1 = Erf(g0)  g2 = Add(g1, unit)  g3 = Mul(h, g2)
    g = Mul(g3, half)
    f0 = MatMul(g, w2)  f = Add(f0, b2)  t = Add(f, n)  y = LayerNormalization<axis = -1>(t, gain, shift) }"""
CONVOLUTIONS = """g (float[batch, 3, 8, 8] x) => (float[batch, 5] y) {
    c0 = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)  a = LeakyRelu<alpha = 0.1>(c0)
    c1 = Conv(a, w1)  s = Sigmoid(c1)  m = Mul(c1, s)  r = Add(m, a)
    both = Concat<axis = 1>(r, a)  p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)
    g = GlobalAveragePool(p)  f = Flatten(g)  l = Gemm<transB = 1>(f, w2, b2)  t = Tanh(l)  y = Softmax(t) }"""


def parse(text, **weights):
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    for i, each in enumerate(model.graph.node):
        each.name = f"{each.op_type}{i}"
    return model


def encoder():
    matrices = {f"w{name}": floats(WIDE, WIDE, seed=i) / 4 for i, name in enumerate("qkvo12")}
    biases = {f"b{name}": floats(WIDE, seed=i) for i, name in enumerate("qkvo12")}
    numbers = {"unit": 1, "low": -10000, "root": 4, "sqrt2": 2**0.5, "half": 0.5}
    counts = {"zero": 0, "one": 1, "first": [1], "second": [2], "split": [0, 0, 2, 16], "merge": [0, 0, WIDE]}
    model = parse(
        ENCODER,
        table=floats(20, WIDE),
        positions=floats(16, WIDE),
        gain=floats(WIDE) + 2,
        shift=floats(WIDE, seed=9),
        **matrices,
        **biases,
        **{name: np.float32(value) for name, value in numbers.items()},
        **{name: np.int64(value) for name, value in counts.items()},
    )
    inputs = {"ids": np.int64(floats(2, 6) * 9 + 10), "mask": np.int64(np.arange(6) < [[6], [4]])}
    return model, inputs, "ids=1..2..4x1..6..16"


def convolutions():
    weights = {
        "w0": floats(8, 3, 3, 3),
        "b0": floats(8),
        "w1": floats(8, 8, 1, 1),
        "w2": floats(5, 16),
        "b2": floats(5),
    }
    return parse(CONVOLUTIONS, **weights), {"x": floats(2, 3, 8, 8)}, "x=1..2..4x3x8x8"


def recurrent():
    text = """g (float[4, batch, 8] x) => (float[4, 2, batch, 6] y) {
        y = LSTM<hidden_size = 6, direction = "bidirectional">(x, w, r) }"""
    return parse(text, w=floats(2, 24, 8), r=floats(2, 24, 6)), {"x": floats(4, 2, 8)}, "x=4x1..2..4x8"


def by_session(source, result, _):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def by_transformer_tool(source, result, _):
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(source), "bert", 2, WIDE, opt_level=0).save_model_to_file(str(result))


def dynamically(source, result, _):
    known = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, result, per_channel=True, reduce_range=True, extra_options=known)


def statically(source, result, inputs):
    class Samples(quantization.CalibrationDataReader):
        left = iter([inputs])

        def get_next(self):
            return next(self.left, None)

    form, unsigned = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    # GELU adds 1, which is exactly 127.5 steps, and how ONNX Runtime breaks such ties depends on the CPU.
    tied = [each.name for each in onnx.load(source).graph.node if each.output[0] == "g2"]
    quantization.quantize_static(
        source, result, Samples(), form, activation_type=unsigned, reduce_range=True, nodes_to_exclude=tied
    )


def to_4_bits(source, result, _, form=quantization.QuantFormat.QOperator):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    kinds = ("MatMul", "Gather") if form == quantization.QuantFormat.QOperator else ("MatMul",)
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, quant_format=form, op_types_to_quantize=kinds)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def to_standard_4_bits(source, result, inputs):
    to_4_bits(source, result, inputs, quantization.QuantFormat.QDQ)


@pytest.mark.parametrize(
    ("make", "tools", "expected"),
    [
        (encoder, [by_session], {"BiasGelu", "FusedMatMul"}),
        (encoder, [by_transformer_tool], {"Attention", "BiasGelu", "SkipLayerNormalization"}),
        (encoder, [by_transformer_tool, dynamically], {"QAttention"}),
        (encoder, [dynamically, by_session], {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}),
        (encoder, [statically], {"QLinearAdd", "QLinearMul", "QLinearSoftmax"}),
        (encoder, [to_4_bits], {"MatMulNBits", "GatherBlockQuantized"}),
        (encoder, [to_standard_4_bits], {"DequantizeLinear"}),
        (convolutions, [by_session], {"FusedConv", "FusedGemm", "QuickGelu"}),
        (convolutions, [statically], {"QGemm", "QLinearConcat", "QLinearAveragePool", "QLinearSigmoid"}),
        (recurrent, [dynamically], {"DynamicQuantizeLSTM"}),
    ],
)
def test_matches_onnxruntime(tenon, device, tmp_path, make, tools, expected):
    model, inputs, ranges = make()
    path = tmp_path / "original.onnx"
    onnx.save(model, path)
    for tool in tools:
        source, path = path, tmp_path / f"{tool.__name__}.onnx"
        tool(source, path, inputs)
    model = onnx.load(path)
    assert expected <= {each.op_type for each in model.graph.node}
    # ONNX Runtime rounds a quantised LSTM's input and states to steps of 2 / 255, and Tenon does not.
    tolerance = 2 * 2 / 255 if make is recurrent else 1e-4
    assert_same(
        run_file(tenon, device, path, inputs, "--shape", ranges), run_onnxruntime(model, inputs), 1e-4, tolerance
    )
