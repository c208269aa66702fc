"""Bits of floats, quantized blocks and n-grams."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_same, make_model, node, run_model, run_onnxruntime

BLOCKS = {
    **{"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)},
    **{"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210)},
    **{"q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66)},
    **{"mxfp4": (32, 17), "nvfp4": (64, 36), "q1_0": (128, 18), "q2_0": (64, 18)},
}


def random_bytes(count):
    return np.random.default_rng(count).integers(0, 256, count, np.uint8)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_bit_cast_is_exact_both_ways(tenon, device, tmp_path, width):
    real, whole = np.dtype(f"f{width}"), np.dtype(f"i{width}")
    info = np.finfo(real)
    edges = np.array([0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, info.tiny / 3], real)
    drawn = random_bytes(width << 16).view(real)
    x = np.concatenate([edges, -edges[~np.isnan(edges)], drawn[~np.isnan(drawn)]])
    inputs = {"x": x, "bits": x.view(whole)}
    nodes = [
        node("BitCast", ["x"], ["to_bits"], to=helper.np_dtype_to_tensor_dtype(whole)),
        node("BitCast", ["bits"], ["to_float"], to=helper.np_dtype_to_tensor_dtype(real)),
    ]
    y = run_model(tenon, device, tmp_path, make_model(nodes, inputs, ["to_bits", "to_float"], opset=26), inputs)
    np.testing.assert_array_equal(y["to_bits"], inputs["bits"])
    np.testing.assert_array_equal(y["to_float"], x)
    np.testing.assert_array_equal(np.signbit(y["to_float"][~np.isnan(x)]), np.signbit(x[~np.isnan(x)]))


def dequantizer(name, shape, x):
    unpack = node("DequantizePacked", ["x"], ["y"], format=f"gguf:{name}", shape=shape)
    return make_model([unpack], {"x": x}, opset=29)


@pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="the reference came with onnx 1.24")
@pytest.mark.parametrize("name", BLOCKS)
def test_dequantize_packed(tenon, device, tmp_path, name):
    elements, size = BLOCKS[name]
    x = random_bytes(64 * size)
    model = dequantizer(name, [32, 2 * elements], x)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert_same(run_model(tenon, device, tmp_path, model, {"x": x}), {"y": expected}, 1e-6, 0)


@pytest.mark.parametrize(("name", "size", "message"), [("iq2_xs", 74, "not supported"), ("q4_k", 143, r"uint8\[144\]")])
def test_blocks_that_cannot_be_read_are_refused(tenon, device, tmp_path, name, size, message):
    x = random_bytes(size)
    with pytest.raises(RuntimeError, match=message):
        run_model(tenon, device, tmp_path, dequantizer(name, [256], x), {"x": x})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_with_weights_and_skips(tenon, device, tmp_path, mode):
    inputs = {"x": np.random.default_rng(0).integers(0, 4, (5, 11))}
    pool = {"pool_int64s": [1, 3, 0, 1, 2, 2, 3, 0, 1, 2, 3], "ngram_counts": [0, 2, 8]}
    outputs = {"ngram_indexes": [4, 0, 5, 1, 3, 2], "weights": [0.5, 2.0, 3.0, 0.25, 7.0, 1.5]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    model = make_model([node("TfIdfVectorizer", ["x"], ["y"], mode=mode, **pool, **outputs, **lengths)], inputs)
    assert_same(run_model(tenon, device, tmp_path, model, inputs), run_onnxruntime(model, inputs), 0, 0)
