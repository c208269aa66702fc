"""Small models for the tests of ONNX Runtime's provider and Triton's backend, in ONNX's text form."""

import onnx
import onnx.parser


def parsed(text, opset=18):
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]>\n{text}")


# Tenon has no operator of ai.onnx.ml, and this one gives 1 where its input is positive, and 0 elsewhere.
SPLIT_IN_TWO = parsed("""
    g (float[batch, 4] x) => (float[batch, 4] y) <float two = {2}> {
        a = Mul(x, two)
        positive = ai.onnx.ml.Binarizer(a)
        b = Neg(a)
        y = Mul(b, positive)
    }""")
LOOKUP = parsed("""
    g (int64[batch, length] ids) => (float[batch, length] y, float[batch] total)
    <float[4] table = {1, 10, 100, 1000}, int64[1] axes = {1}> {
        y = Gather(table, ids)
        total = ReduceSum<keepdims = 0>(y, axes)
    }""")
WHERE_NOT_ZERO = parsed("g (float[n] x) => (int64[1, found] y) { y = NonZero(x) }")
COUNT_UP = parsed("g (int64 n) => (int64[m] y) <int64 zero = {0}, int64 one = {1}> { y = Range(zero, n, one) }")
# In fp16 the inner product overflows for an input of 1000.
FRAGILE = parsed("""
    g (float[batch, 2] x) => (float[batch, 2] y)
    <float[2, 2] up = {256, 0, 0, 256}, float[2, 2] down = {0.00390625, 0, 0, 0.00390625}> {
        large = MatMul(x, up)
        kept = Relu(large)
        y = MatMul(kept, down)
    }""")
