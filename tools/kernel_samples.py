"""Small made-up models that between them reach every kernel, for tools.compare_kernels."""

import importlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from bench.sparse_models import SparseModel

ROOT = Path(__file__).resolve().parent.parent

# Writes a model into a folder, and gives the words of the command that builds it.
Model = Callable[[Path], list[str]]


@dataclass(frozen=True)
class Sample:
    name: str
    model: Model
    arch: str
    precision: str
    kernels: str  # The device functions that it is there to reach.
    family: str = ""  # For TENON_TUNE_FAMILY, where the cost model might choose another.


def saved(model: onnx.ModelProto, folder: Path, *words: str) -> list[str]:
    onnx.save(model, folder / "model.onnx")
    return ["build", str(folder / "model.onnx"), *words]


def written(text: str, *words: str, pruned: bool = False) -> Model:
    """A graph in ONNX's text form. Inputs whose names begin with w become seeded weights, 2:4 if `pruned`."""

    def write(folder: Path) -> list[str]:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "com.example": 1]> sample {text}')
        random = np.random.default_rng(0)
        for weight in [one for one in model.graph.input if one.name.startswith("w")]:
            shape = [axis.dim_value for axis in weight.type.tensor_type.shape.dim]
            values = random.normal(0, math.prod(shape) ** -0.25 / 4, shape).astype(np.float32)
            if pruned and values.ndim > 1:
                values[:, ::2] = 0
            model.graph.initializer.append(numpy_helper.from_array(values, weight.name))
            model.graph.input.remove(weight)
        return saved(model, folder, *words)

    return write


def convolution(x: list[int], w: list[int], stride: int = 1, pruned: bool = False) -> Model:
    """With a bias and an activation, and with its ports' channels last, as between two layers."""
    settings = f"pads = {[w[2] // 2] * 4}, strides = {[stride] * 2}, group = {x[1] // w[1]}"
    return written(
        f"""(float16{[x[0], *x[2:], x[1]]} x, float{w} w, float[{w[0]}] wb) => (float16[?, ?, ?, ?] y) {{
        wide = Cast<to = 1>(x) image = Transpose<perm = [0, 3, 1, 2]>(wide) sums = Conv<{settings}>(image, w, wb)
        active = Relu(sums) pixels = Transpose<perm = [0, 2, 3, 1]>(active) y = Cast<to = 10>(pixels) }}""",
        pruned=pruned,
    )


def product(rows: int, depth: int, columns: int) -> Model:
    return written(
        f"""(float[{rows}, {depth}] x, float[{rows}, {columns}] side, float[{depth}, {columns}] w, float[{columns}] wb)
        => (float[?, ?] y) {{ sums = Gemm(x, w, wb) y = Add(sums, side) }}"""
    )


def self_attention(tokens: int) -> Model:
    return written(
        f"""(float[8, {tokens}, 128] x, float[128, 384] w) => (float[?, ?, ?, ?] y)
        <int64[4] shape = {{8, {tokens}, 6, 64}}, float scale = {{0.125}}> {{
        all = MatMul(x, w) heads = Reshape(all, shape) turned = Transpose<perm = [0, 2, 1, 3]>(heads)
        q, k, v = Split<axis = 1, num_outputs = 3>(turned) keys = Transpose<perm = [0, 1, 3, 2]>(k)
        raw = MatMul(q, keys) scores = Mul(raw, scale) shares = Softmax(scores) y = MatMul(shares, v) }}"""
    )


ONE_QUERY = written(
    """(float[1, 2, 1, 64] q, float[1, 2, 64, 600] k, float[1, 2, 600, 64] v) => (float[?, ?, ?, ?] y) {
    scores = MatMul(q, k) shares = Softmax(scores) y = MatMul(shares, v) }"""
)
NORMED = written(
    """(float[4096, 128] x, float[128, 128] w, float[128] ws) => (float[?, ?] y) {
    sums = MatMul(x, w) y = LayerNormalization(sums, ws) }"""
)
PLANES = written(
    """(float[1, 4, 256, 256] x, float[4] ws, float[4] wb) => (float[?, ?, ?, ?] y) {
    y = InstanceNormalization(x, ws, wb) }"""
)
ROWS_OF_TABLE = written("(int64[4096] x, float[100, 128] w) => (float[?, ?] y) { y = Gather(w, x) }")


def lidar(folder: Path, filters: int = 64) -> list[str]:
    model = SparseModel((32, 32, 8), 32)
    return saved(model.to_onnx(model.conv("0", filters, subm=1, activation="ReLU")), folder)


def bevfusion(folder: Path) -> list[str]:
    sys.path.append(str(ROOT / "tests" / "support"))
    importlib.import_module("bev_models").write_bev_files(folder)
    return ["bevfusion", str(folder / "model")]


CONV = convolution([2, 128, 20, 20], [128, 128, 3, 3])
PRUNED = convolution([2, 128, 20, 20], [128, 128, 3, 3], pruned=True)
NARROW = convolution([2, 32, 40, 40], [32, 32, 3, 3])
STEM = convolution([2, 3, 64, 64], [32, 3, 3, 3], stride=2)
POOLED = written(
    """(float[8, 3, 128, 128] x, float[64, 3, 7, 7] w, float[64] wb) => (float[?, ?, ?, ?] y) {
    sums = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, w, wb) active = Relu(sums)
    y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(active) }"""
)
HALVED = written(
    """(float[8, 32, 64, 64] x, float[64, 32, 3, 3] w) => (float[?, ?, ?, ?] y) {
    sums = Conv<pads = [1, 1, 1, 1]>(x, w) active = Relu(sums)
    y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active) }"""
)
NORMED_DEPTHWISE = written(
    """(float16[1, 14, 14, 128] x, float[128, 1, 7, 7] w, float[128] wg) => (float[?, ?, ?, ?] y) {
    wide = Cast<to = 1>(x) image = Transpose<perm = [0, 3, 1, 2]>(wide)
    sums = Conv<pads = [3, 3, 3, 3], group = 128>(image, w) pixels = Transpose<perm = [0, 2, 3, 1]>(sums)
    y = LayerNormalization(pixels, wg) }"""
)
CHAINED = written(
    """(float[8, 3, 128, 128] x, float[16, 3, 3, 3] w, float[32, 16, 3, 3] wn) => (float[?, ?, ?, ?] y) {
    sums = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) active = Relu(sums)
    y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(active, wn) }"""
)
SEPARABLE = written(
    """(float[32, 16, 56, 56] x, float[96, 16, 1, 1] w, float[96, 1, 3, 3] wd, float[24, 96, 1, 1] wp)
    => (float[?, ?, ?, ?] y) { wide = Conv(x, w) active = Relu(wide)
    filtered = Conv<group = 96, pads = [1, 1, 1, 1]>(active, wd) y = Conv(filtered, wp) }"""
)
EXCITED = written(
    """(float[2, 16, 14, 14] x, float[128, 16, 1, 1] w, float[8, 128, 1, 1] wa, float[128, 8, 1, 1] wb)
    => (float[?, ?, ?, ?] y) { wide = Conv(x, w) means = GlobalAveragePool(wide) narrow = Conv(means, wa)
    active = Relu(narrow) sums = Conv(active, wb) gate = Sigmoid(sums) y = Mul(wide, gate) }"""
)
PYRAMID = written(
    """(float[1, 16, 20, 20] x, float[128, 16, 1, 1] w, float[16, 512, 1, 1] wp) => (float[?, ?, ?, ?] y) {
    a = Conv(x, w) b = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(a)
    c = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(b)
    d = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(c) all = Concat<axis = 1>(a, b, c, d) y = Conv(all, wp) }"""
)
PREACTIVATED = written(
    """(float[8, 28, 28, 256] x, float[256, 1, 1] ws, float[64, 256, 1, 1] w) => (float[?, ?, ?, ?] y) {
    image = Transpose<perm = [0, 3, 1, 2]>(x) scaled = Mul(image, ws) active = Relu(scaled) y = Conv(active, w) }"""
)
BOTTLENECK = written(
    """(float[1, 32, 56, 56] x, float[32, 32, 3, 3] w, float[64, 32, 1, 1] wp) => (float[?, ?, ?, ?] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w) active = Relu(c) y = Conv(active, wp) }"""
)
REGIONS = written(
    """(float[1, 32, 20, 20] x, float[50, 4] boxes, int64[50] images) => (float[?, ?, ?, ?] y) {
    y = RoiAlign<output_height = 7, output_width = 7>(x, boxes, images) }"""
)
RECURRENT = written(
    """(float[20, 4, 64] x, float[1, 512, 64] w, float[1, 512, 128] wr) => (float[?, ?, ?, ?] y) {
    y = LSTM<hidden_size = 128>(x, w, wr) }"""
)
ROWS = written(
    """(float[n, 768] x, float[768] w) => (float[?, ?] a, float[?, ?] b, float[?, ?] c) <int64[1] axes = {1}> {
    a = LayerNormalization(x, w) b = Softmax(x) c = ReduceMean(x, axes) }""",
    "--shape=x=1..64..256x768",
)
POINTWISE = written(
    """(float[2, 64, 32, 32] x) => (float[?, ?, ?, ?] a, float[?, ?, ?, ?] b, float[?, ?, ?, ?] c) {
    a = Sigmoid(x) b = Transpose<perm = [0, 2, 3, 1]>(x) c = AveragePool<kernel_shape = [2, 2]>(x) }"""
)
SCANS = written(
    """(float[100000] x, float[4, 5000] z) => (float[?] a, float[?, ?] b) <int64 axis = {0}> {
    a = CumSum(x, axis) b = CumSum(z, axis) }"""
)
SORTS = written(
    """(float[5000] x) => (float[?] a, int64[?] b, int64[?] c) <int64[1] k = {5000}> {
    a, b = TopK(x, k) c = ArgMax(x) }"""
)
BEST = written("(float[8400] x) => (float[?] a, int64[?] b) <int64[1] k = {300}> { a, b = TopK(x, k) }")
BINS = written(
    """(float[8400, 16] x, float[16, 1] w) => (float[?, ?] y) { weights = Softmax(x) y = MatMul(weights, w) }"""
)
SCATTERS = written(
    """(float[100] x, int64[100000] at, float[100000] z) => (float[?] a, float[?] b) {
    a = ScatterElements<reduction = "add">(x, at, z) b = ScatterElements<reduction = "max">(x, at, z) }"""
)
BOXES = written(
    """(float[1, 500, 4] x, float[1, 1, 500] z) => (int64[?, 3] y) <int64[1] most = {20}, float[1] overlap = {0.5}> {
    y = NonMaxSuppression(x, z, most, overlap) }"""
)
PLUGIN = written(
    "(float[8, 64] x, float[64] w) => (float[8, 64] y) { y = com.example.RmsNorm(x, w) }",
    f"--plugin={ROOT}/examples/plugins/rms_norm.cu",
)

SAMPLES = [
    Sample("conv", CONV, "sm_90a", "fp16", "gemm_wgmma", "wgmma"),
    Sample("conv", CONV, "sm_90a", "int8", "gemm_wgmma", "wgmma"),
    Sample("conv", CONV, "sm_86", "fp16", "gemm_mma", "mma"),
    Sample("conv", CONV, "sm_86", "int8", "gemm_mma", "mma"),
    Sample("conv", CONV, "sm_75", "fp16", "gemm_mma", "mma"),
    Sample("conv", CONV, "sm_75", "int8", "gemm_mma", "mma"),
    Sample("conv", CONV, "sm_86", "fp32", "gemm_mma", "fma"),
    Sample("generic", CONV, "sm_86", "fp32", "direct_product", "generic"),
    Sample("matmul", product(512, 256, 256), "sm_90a", "tf32", "gemm_wgmma"),
    Sample("matmul", product(512, 256, 256), "sm_86", "tf32", "gemm_mma"),
    Sample("deep", product(128, 8192, 64), "sm_90a", "tf32", "gemm_wgmma", "wgmma"),
    Sample("deep", product(128, 8192, 64), "sm_86", "tf32", "gemm_mma", "mma"),
    Sample("turns", product(20000, 32, 128), "sm_90a", "tf32", "gemm_wgmma", "turns"),
    Sample("thin", product(4, 1024, 256), "sm_86", "fp16", "thin_mma", "thin"),
    Sample("pruned", PRUNED, "sm_90a", "fp16", "two_four_wgmma", "sparse"),
    Sample("pruned", PRUNED, "sm_86", "fp16", "two_four_mma", "sparse"),
    Sample("halo", NARROW, "sm_86", "fp16", "halo_mma", "halo"),
    Sample("halo", NARROW, "sm_75", "fp16", "halo_mma", "halo"),
    Sample("patches", NARROW, "sm_90a", "fp16", "halo_wgmma", "patches"),
    Sample("bottleneck", BOTTLENECK, "sm_90a", "fp16", "chain_wgmma", "ring_chain"),
    Sample("bottleneck-patches", BOTTLENECK, "sm_90a", "fp16", "chain_patches", "patch_chain"),
    Sample("bottleneck", BOTTLENECK, "sm_86", "fp16", "chain_mma", "mma_chain"),
    Sample("grouped", convolution([2, 64, 20, 20], [64, 16, 3, 3]), "sm_86", "fp16", "halo_mma", "grouped"),
    Sample("depthwise", convolution([2, 64, 20, 20], [64, 1, 3, 3]), "sm_86", "fp16", "depthwise", "depthwise"),
    Sample("strips", convolution([2, 64, 20, 20], [64, 1, 7, 7]), "sm_86", "fp16", "depthwise_strips", "strips"),
    Sample("normed-depthwise", NORMED_DEPTHWISE, "sm_86", "fp16", "normed_depthwise"),
    Sample("stem", STEM, "sm_86", "fp16", "stem_mma", "stem"),
    Sample("chained", CHAINED, "sm_86", "fp16", "halo_chain"),
    Sample("separable", SEPARABLE, "sm_86", "fp16", "separable"),
    Sample("separable", SEPARABLE, "sm_86", "int8", "separable"),
    Sample("pooled", POOLED, "sm_90a", "fp16", "pooled_stem_wgmma"),
    Sample("pooled", POOLED, "sm_80", "fp16", "pooled_stem_mma"),
    Sample("halved", HALVED, "sm_90a", "fp16", "pooled_patches"),
    Sample("excited", EXCITED, "sm_86", "fp16", "squeeze"),
    Sample("excited", EXCITED, "sm_90a", "fp16", "squeeze_cluster"),
    Sample("pyramid", PYRAMID, "sm_86", "fp16", "pool_cascade"),
    Sample("preactivated", PREACTIVATED, "sm_86", "fp16", "mapped_product"),
    Sample("projected", self_attention(128), "sm_90a", "fp16", "projected_attention"),
    Sample("attention", self_attention(200), "sm_90a", "fp16", "attention_wgmma", "wgmma"),
    Sample("attention", self_attention(200), "sm_86", "fp16", "attention_mma"),
    Sample("attention", self_attention(200), "sm_75", "fp16", "attention_mma"),
    Sample("attention", self_attention(200), "sm_86", "tf32", "attention_mma"),
    Sample("ring", self_attention(200), "sm_90a", "fp16", "attention_ring", "ring"),
    Sample("one-query", ONE_QUERY, "sm_86", "fp16", "attention_few"),
    Sample("one-query", ONE_QUERY, "sm_90a", "fp16", "attention_few_cluster"),
    Sample("normed", NORMED, "sm_90a", "fp16", "normed_product"),
    Sample("planes", PLANES, "sm_86", "fp16", "moments"),
    Sample("gather", ROWS_OF_TABLE, "sm_86", "fp16", "map_turns"),
    Sample("generic-attention", self_attention(200), "sm_86", "fp16", "attention", "generic"),
    Sample("recurrent", RECURRENT, "sm_90a", "fp16", "recur_cluster", "cluster"),
    Sample("recurrent", RECURRENT, "sm_86", "fp16", "recur_mma"),
    Sample("generic-recurrent", RECURRENT, "sm_86", "fp16", "recur", "generic"),
    Sample("rows", ROWS, "sm_86", "fp16", "norm softmax reduce"),
    Sample("pointwise", POINTWISE, "sm_86", "fp32", "map transpose pool"),
    Sample("scans", SCANS, "sm_86", "fp32", "scan scan_tiles"),
    Sample("sorts", SORTS, "sm_86", "fp32", "sort_bitonic sort_merge sort_select"),
    Sample("best", BEST, "sm_86", "fp32", "sort_radix"),
    Sample("bins", BINS, "sm_86", "fp16", "summed_softmax"),
    Sample("scatters", SCATTERS, "sm_86", "fp32", "histogram scatter"),
    Sample("boxes", BOXES, "sm_86", "fp32", "suppress_block"),
    Sample("generic-boxes", BOXES, "sm_86", "fp32", "suppress", "generic"),
    Sample("regions", REGIONS, "sm_86", "fp16", "pool_regions"),
    Sample("plugin", PLUGIN, "sm_86", "fp16", "plugin"),
    Sample("lidar", lidar, "sm_90a", "fp16", "implicit_wgmma", "implicit"),
    Sample("lidar", lidar, "sm_86", "fp16", "implicit_mma find_neighbours mark_cells group_positions", "implicit"),
    Sample("held-lidar", lidar, "sm_90a", "fp16", "held_wgmma", "held"),
    Sample("held-lidar", lambda folder: lidar(folder, 32), "sm_86", "fp16", "held_mma", "held"),
    Sample("explicit-lidar", lidar, "sm_86", "fp16", "explicit_mma", "explicit"),
    Sample("bevfusion", bevfusion, "sm_86", "fp16", "resample list_cells sum_runs_warp"),
    Sample("generic-bevfusion", bevfusion, "sm_86", "fp16", "neighbour_product sum_runs", "generic"),
]
