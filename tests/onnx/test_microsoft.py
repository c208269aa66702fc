"""ONNX Runtime's own operators, one by one: against ONNX Runtime, or NumPy where it has no kernel for the CPU."""

import math

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_same, foreign_model, run_model, run_onnxruntime
from onnx_models import random_floats as floats

MS = "com.microsoft"


def case(op, *operands, given=1, outputs=1, **attributes):
    return pytest.param(*foreign_model(op, MS, operands, given, outputs, **attributes), id=op)


def codes(*shape, dtype=np.uint8, seed=0):
    """Signed ones keep to 7 bits, past which ONNX Runtime's products saturate on some CPUs."""
    low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def grid(scale, zero=None, dtype=np.uint8):
    return np.float32(scale), None if zero is None else np.asarray(zero, dtype)


TOKENS, IMAGE, ROW = floats(2, 5, 16), floats(2, 4, 7, 6), floats(16)
FILTERS = floats(6, 4, 3, 3)
JOINED = [
    case("Gelu", TOKENS),
    case("BiasGelu", TOKENS, ROW),
    case("FastGelu", TOKENS, ROW),
    case("QuickGelu", TOKENS),
    case("FusedConv", IMAGE, FILTERS, floats(6), floats(2, 6, 7, 6), activation="Relu", pads=[1] * 4),
    case("FusedConv", IMAGE, FILTERS, activation="Clip", activation_params=[-0.5, 1.0], strides=[2, 1]),
    case("FusedConv", IMAGE, FILTERS, activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("FusedGemm", floats(3, 5), floats(4, 5), floats(4), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedMatMul", floats(2, 5, 3), floats(2, 4, 5), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", floats(3, 2, 4, 5), floats(6, 2, 4, 5), transBatchA=1, transBatchB=1, transB=1),
    case("SkipLayerNormalization", TOKENS, floats(5, 16), ROW, ROW + 1, ROW * 2, outputs=[0, 3]),
    case("SkipSimplifiedLayerNormalization", TOKENS, TOKENS * 2, ROW, ROW + 1, outputs=[0, 3], epsilon=0.1),
    case("Trilu", TOKENS, np.int64(1), upper=0),
    case("GridSample", IMAGE, floats(2, 3, 3, 2), padding_mode="border"),
]

IDS, SEGMENTS = np.int32(codes(2, 5) % 9), np.int32(codes(2, 5) % 2)
FLAGS, ENDS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), np.int32([3, 5])
TABLES = floats(9, 16), floats(8, 16), floats(2, 16)
EMBEDDINGS = [
    case("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, ROW, ROW + 1, FLAGS, outputs=3),
    case("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, ROW, ROW, None, IDS[:1] % 8, outputs=2),
    case(
        "QEmbedLayerNormalization",
        *(IDS, SEGMENTS, codes(9, 16), codes(8, 16), codes(2, 16), codes(16), codes(16, seed=1), FLAGS),
        *np.float32([0.01, 0.02, 0.03, 0.004, 0.005]),
        *np.uint8([120, 125, 130, 100, 140]),
        outputs=2,
    ),
]

QKV = floats(16, 48), floats(48)
KEYS, PAST = floats(2, 7, 16), floats(2, 2, 3, 8)
ANGLES = np.cos(floats(12, 4) * 3), np.sin(floats(12, 4) * 3)
ATTENTION = [
    case("Attention", TOKENS, *QKV, ENDS, num_heads=2),
    case("Attention", TOKENS, *QKV, np.int32([4, 5, 1, 2]), num_heads=4, scale=0.2),
    case("Attention", TOKENS, *QKV, FLAGS, None, floats(1, 2, 5, 5), num_heads=2, mask_filter_value=-3.0),
    case("Attention", TOKENS, *QKV, np.int32(codes(2, 5, 5) % 3 > 0), num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    case("Attention", TOKENS, *QKV, None, floats(2, 2, 2, 3, 8), num_heads=2, unidirectional=1, outputs=2),
    case(
        "QAttention",
        *(codes(2, 5, 16), codes(16, 48, dtype=np.int8), QKV[1], np.float32(0.01), floats(48) / 500 + 0.005),
        *(ENDS, np.uint8(120), np.zeros(48, np.int8)),
        num_heads=2,
    ),
    case("MultiHeadAttention", TOKENS, KEYS, floats(2, 7, 24), floats(56), np.int32([7, 2]), num_heads=2),
    case("MultiHeadAttention", TOKENS, floats(2, 2, 7, 8), floats(2, 2, 7, 8, seed=1), num_heads=2),
    case(
        "MultiHeadAttention",
        *(TOKENS, TOKENS * 2, -TOKENS, QKV[1], np.int32(codes(2, 8) % 4 > 0), floats(2, 1, 5, 8), PAST, -PAST),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case("RotaryEmbedding", TOKENS, np.int64([3]), *ANGLES),
    case("RotaryEmbedding", floats(2, 3, 5, 8), np.int64(IDS), *ANGLES, interleaved=1),
    case("RotaryEmbedding", floats(2, 5, 24), np.int64(IDS), *ANGLES, num_heads=2, rotary_embedding_dim=8),
]


def grouped(batch, length, cached, ends, *more, packed=False, outputs=3, **attributes):
    parts = [floats(batch, length, width, seed=i) for i, width in enumerate([64, 32, 32])]
    new = [np.concatenate(parts, 2), None, None] if packed else parts
    past = [floats(batch, 2, cached, 16, seed=seed) if cached else None for seed in (3, 4)]
    lengths = np.int32(ends) - 1, np.int32(max(ends))
    settings = {"num_heads": 4, "kv_num_heads": 2, **attributes}
    return case("GroupQueryAttention", *new, *past, *lengths, *more, given=7, outputs=outputs, **settings)


TURNS = np.cos(floats(12, 8) * 3), np.sin(floats(12, 8) * 3)
GROUPED = [
    grouped(2, 5, 0, [5, 5]),
    grouped(2, 5, 0, [5, 5], *TURNS, packed=True, do_rotary=1, local_window_size=2),
    grouped(2, 1, 6, [7, 4], *TURNS, do_rotary=1, rotary_interleaved=1, softcap=0.5),
    grouped(1, 3, 9, [7], *TURNS, np.int64([[8, 2, 5]]), floats(1, 4, 3, 7), do_rotary=1, scale=0.4),
    grouped(2, 1, 6, [7, 7], None, None, None, None, floats(4)),
    grouped(2, 3, 0, [3, 3], smooth_softmax=1),
    grouped(2, 3, 0, [3, 3], causal=0),
]

STEPS, SIGNED = codes(2, 4, 6, 6), codes(2, 4, 6, 6, dtype=np.int8)
IN, OTHER, OUT = grid(0.0213, 120), grid(0.0337, 131), grid(0.0471, 117)
LEFT, RIGHT, COLUMNS = codes(5, 16), codes(16, 6, dtype=np.int8), floats(6) / 300 + 0.01
QUANTISED = [
    case("QLinearAdd", STEPS, *IN, codes(4, 1, 1), *OTHER, *OUT),
    case("QLinearMul", SIGNED, *grid(0.0213, 0, np.int8), SIGNED[::-1], *grid(0.0337, 3, np.int8), np.float32(0.0471)),
    case("QLinearSigmoid", STEPS, *IN, *grid(1 / 256, 0)),
    case("QLinearLeakyRelu", STEPS, *IN, *OUT, alpha=0.3),
    case("QLinearSoftmax", STEPS, *IN, *grid(1 / 256, 0), axis=1, opset=13),
    case("QLinearSoftmax", STEPS, *IN, *grid(1 / 256, 0), axis=2, opset=11),
    case("QLinearGlobalAveragePool", STEPS, *IN, *OUT, channels_last=1),
    case("QLinearAveragePool", STEPS, *IN, *OUT, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
    case("QLinearConcat", *OUT, STEPS, *IN, STEPS // 2, *OTHER, given=3, axis=1),
    case("QLinearWhere", STEPS > 99, STEPS, *IN, STEPS // 2, *OTHER, *OUT),
    case("QLinearConv", STEPS, *IN, codes(3, 6, 3, 3, dtype=np.int8), *grid(0.003, 0, np.int8), *OUT, channels_last=1),
    case("NhwcMaxPool", STEPS, kernel_shape=[2, 3], strides=[2, 2]),
    case("QGemm", LEFT, *IN, RIGHT.T.copy(), COLUMNS, np.zeros(6, np.int8), np.int32(codes(6)) * 9, *OUT, transB=1),
    case("QGemm", LEFT, *IN, RIGHT, *grid(0.01, 2, np.int8), np.int32(codes(6)) * 9, alpha=0.5),
    case("MatMulIntegerToFloat", LEFT, RIGHT, IN[0], COLUMNS, IN[1], np.int8(codes(6) % 5), floats(6)),
    case("MatMulIntegerToFloat", LEFT, RIGHT, floats(5, 1) / 50, np.float32(0.01), IN[1]),
    case("DynamicQuantizeMatMul", TOKENS, RIGHT, COLUMNS, np.zeros(6, np.int8), floats(6)),
    case("QuantizeLinear", IMAGE, *grid(0.001, 7, np.int16)),
    case("DequantizeLinear", STEPS, floats(4), codes(4), axis=1),
]


def nibbles(kind, *shape):
    return helper.make_tensor("", kind, shape, codes((math.prod(shape) + 1) // 2).tobytes(), raw=True)


def n_bits(bits, *more, **attributes):
    """K is no multiple of the block, and the count of blocks is odd."""
    operands = floats(2, 3, 40), codes(10, 3, 2 * bits), floats(30) / 2**bits, *more
    return case("MatMulNBits", *operands, K=40, N=10, bits=bits, block_size=16, **attributes)


PICKS = np.int64([[0, 6, -1], [2, 2, 9]])
PACKED = [
    n_bits(4),
    n_bits(4, codes(20), None, floats(10)),
    n_bits(4, floats(10, 3) + 8, np.int32(codes(40) % 3)),
    n_bits(2, codes(10)),
    n_bits(8, codes(10, 3)),
    case("MatMulBnb4", floats(3, 24), codes(60), floats(8), K=24, N=5, block_size=16, quant_type=0),
    case("MatMulBnb4", floats(3, 24), codes(60), floats(8), K=24, N=5, block_size=16, quant_type=1),
    case("GatherBlockQuantized", codes(7, 24), PICKS, floats(7, 3), codes(7, 2), given=2, block_size=16),
    case("GatherBlockQuantized", codes(7, 24), PICKS, floats(7, 2), given=2, block_size=16, bits=8),
    case("GatherBlockQuantized", nibbles(22, 7, 41), PICKS, floats(7, 3), given=2, block_size=16),
    case(
        "GatherBlockQuantized",
        *(nibbles(21, 33, 7), PICKS, floats(3, 7), nibbles(21, 3, 7)),
        given=2,
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    ),
]


@pytest.mark.parametrize(("model", "inputs"), JOINED + EMBEDDINGS + ATTENTION + GROUPED + QUANTISED + PACKED)
def test_against_onnxruntime(tenon, device, tmp_path, model, inputs):
    assert_same(run_model(tenon, device, tmp_path, model, inputs), run_onnxruntime(model, inputs), 1e-4, 1e-4)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def group_norm(x, scale, shift):
    """Of [N, H, W, C], in two groups."""
    groups = x.reshape(len(x), -1, 2, x.shape[3] // 2)
    standard = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return standard.reshape(x.shape) * scale + shift


def packed_attention(x):
    q, k, v = x.transpose(3, 0, 2, 1, 4)
    return (softmax(q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])) @ v).swapaxes(1, 2).reshape(*x.shape[:2], -1)


def t5_bias(table, length):
    """For 8 buckets, both ways, up to a distance of 9."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    far = 2 + (np.log(np.maximum(abs(ahead), 2) / 2) / np.log(9 / 2) * 2).astype(int)
    return table.reshape(-1, 8)[None, :, np.where(abs(ahead) < 2, abs(ahead), np.minimum(far, 3)) + 4 * (ahead > 0)]


def by_formula(op, expected, *operands, **attributes):
    return pytest.param(*foreign_model(op, MS, operands, 1, 1, **attributes), expected, id=op)


SIX, NORMED = floats(6), group_norm(IMAGE, floats(6), -floats(6))
SKIPPED = group_norm(IMAGE + floats(2, 6)[:, None, None] + SIX, SIX, -SIX)
GATE, UP = np.minimum(TOKENS[..., :8], 0.5), TOKENS[..., 8:].clip(-0.5, 0.5)
HALVES = TOKENS.reshape(2, 5, 2, 8)
RMS = (HALVES / np.sqrt((HALVES**2).mean(-1, keepdims=True) + 1e-5) * ROW[:8]).reshape(TOKENS.shape)
POINTS = floats(3, 1, 1, 6)
TURNED = np.cos(TOKENS)[:, None] * floats(2, 3, 5, 16) + np.sin(TOKENS)[:, None] * floats(2, 3, 5, 16, seed=1)


@pytest.mark.parametrize(
    ("model", "inputs", "expected"),
    [
        by_formula("GroupNorm", NORMED * sigmoid(NORMED), IMAGE, SIX, -SIX, groups=2, activation=1),
        by_formula("SkipGroupNorm", SKIPPED, IMAGE, SIX, -SIX, floats(2, 6), SIX, groups=2, activation=0),
        by_formula("BiasSplitGelu", (TOKENS + ROW)[..., :8] * gelu((TOKENS + ROW)[..., 8:]), TOKENS, ROW),
        by_formula("BiasAdd", ROW + 3 * TOKENS, TOKENS, ROW, 2 * TOKENS),
        by_formula(
            "BiasSoftmax", softmax(IMAGE + IMAGE[:, :1, :1]), IMAGE, IMAGE[:, 0, 0], axis=3, is_inner_broadcast=1
        ),
        by_formula("BiasSoftmax", softmax(IMAGE + IMAGE[0, 0]), IMAGE, IMAGE[0, 0], axis=3, is_inner_broadcast=0),
        by_formula("SwiGLU", GATE * sigmoid(GATE) * (UP + 1), TOKENS, limit=0.5, activation_beta=1.0),
        by_formula("ScaledSiLU", 2 * TOKENS * sigmoid(2 * TOKENS), TOKENS, alpha=2.0),
        by_formula("GatedAdd", TOKENS - TOKENS * TOKENS[..., :1], TOKENS, -TOKENS, TOKENS[..., :1]),
        by_formula("GatedRMSNorm", RMS * sigmoid(-TOKENS), TOKENS, ROW[:8], -TOKENS, activation="sigmoid"),
        by_formula("NhwcConv", IMAGE @ POINTS[:, 0, 0].T, IMAGE, POINTS),
        by_formula(
            "NhwcFusedConv", np.tanh(IMAGE @ POINTS[:, 0, 0].T), IMAGE, POINTS.reshape(3, 6, 1, 1), activation="Tanh"
        ),
        by_formula("FusedMatMulActivation", softmax(TOKENS @ QKV[0]), TOKENS, QKV[0], activation="Softmax"),
        by_formula(
            "QLinearReduceMean", np.uint8(np.round(STEPS[:, :3].mean(1))), STEPS[:, :3], *IN, *IN, axes=[1], keepdims=0
        ),
        by_formula("MultiHeadAttention", packed_attention(floats(2, 5, 2, 3, 8)), floats(2, 5, 2, 3, 8), num_heads=2),
        by_formula("GemmaRotaryEmbedding", TURNED, TOKENS, *[floats(2, 3, 5, 16, seed=seed) for seed in (0, 1, 2, 3)]),
        by_formula(
            "RelativePositionBias",
            t5_bias(floats(8, 3), 12),
            floats(8, 3),
            *np.int64([12, 12]),
            max_distance=9,
            is_bidirectional=1,
        ),
    ],
)
def test_against_formulas(tenon, device, tmp_path, model, inputs, expected):
    np.testing.assert_allclose(run_model(tenon, device, tmp_path, model, inputs)["y0"], expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("op", "domain", "operands", "attributes", "message"),
    [
        ("Attention", MS, [TOKENS, *QKV], {"num_heads": 2, "do_rotary": 1}, "'do_rotary' is 1"),
        ("Attention", MS, [TOKENS, *QKV, None, None, None, np.int32(0)], {"num_heads": 2}, "input 6, 'x6'"),
        ("Attention", MS, [TOKENS, *QKV, np.int32([[1] * 4] * 2)], {"num_heads": 2}, "does not fit the scores"),
        ("Gelu", MS, [TOKENS], {"fast": 1}, "'fast' is not supported"),
        ("FusedConv", MS, [IMAGE, FILTERS], {"activation": "Mystery"}, "'activation' is 'Mystery'"),
        (
            "MatMulNBits",
            MS,
            [TOKENS, codes(3), floats(1)],
            {"K": 16, "N": 1, "block_size": 16},
            "input 1 has the shape",
        ),
        ("Scaler", "ai.onnx.ml", [TOKENS], {}, "ai.onnx.ml is classical machine learning"),
        ("Conv", "com.microsoft.nchwc", [IMAGE, FILTERS], {}, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_what_is_not_honoured_is_named(tenon, device, tmp_path, op, domain, operands, attributes, message):
    with pytest.raises(RuntimeError, match=message):
        run_model(tenon, device, tmp_path, *foreign_model(op, domain, operands, **attributes))
