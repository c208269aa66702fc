import json

import numpy as np
import onnx
import pytest


def test_layer_precisions_are_saved_and_shown(tenon, build):
    engine = build("--precision", "fp16", "--layer-precision", "*=fp32", "--layer-precision", "y=tf32")
    options = json.loads(tenon("inspect", engine, "--json").stdout)["options"]
    assert options["layer_precisions"] == ["*=fp32", "y=tf32"]
    tenon("build", engine, "-o", "again.engine", "--device", "cpu", "--arch", "sm_80")
    assert "'y' in tf32" in tenon("inspect", "again.engine").stdout


def test_a_pattern_must_match(tenon, model):
    flags = ["-o", "model.engine", "--device", "cpu", "--arch", "sm_80", "--layer-precision"]
    result = tenon("build", model, *flags, "/no/such/*=fp32", check=False)
    assert result.returncode == 1
    assert "'/no/such/*' matches no node or tensor" in result.stderr
    for text in ("y", "=fp32", "y=fp64"):
        result = tenon("build", model, *flags, text, check=False)
        assert result.returncode == 2
        assert "PATTERN=TYPE" in result.stderr


PASSAGES = {
    "branch": """angle = If(flag) <then_branch = a () => (float[8, 8] p) { h = Mul(t, k) p = MatMul(h, w) },
                                   else_branch = b () => (float[8, 8] q) { g = Neg(t) q = MatMul(g, w) }>""",
    "loop": """start = MatMul(t, w) angle, late = Loop(turns, flag, start, start) <body =
        a (int64 i, bool go, float[8, 8] u, float[8, 8] v) => (bool on, float[8, 8] p, float[8, 8] q) {
        on = Identity(go) p = Identity(v) h = Mul(t, k) q = MatMul(h, w) }>""",
    "measured size": "h = Mul(t, k) all = MatMul(h, w) angle = Compress<axis = 0>(all, keep)",
}


@pytest.mark.parametrize("passage", PASSAGES)
def test_angles_stay_exact_across_what_the_host_drives(tenon, device, passage):
    """Seeded probes would not show it, since their integers are small."""
    text = f"""<ir_version: 8, opset_import: ["": 18]> g (int64[8, 1] positions, float[5000] x) => (float[?, 8] y)
        <float k = {{1.001}}, float zero = {{0}}, float[1, 8] w = {{1, 0.7, 0.3, 0.13, 0.9, 0.51, 0.07, 0.33}},
         int64[1] first = {{0}}, int64[1] last = {{8}}> {{
        total = ReduceSum<keepdims = 0>(x) flag = Greater(total, zero) most = ReduceMax<keepdims = 0>(x)
        turns = Cast<to = 7>(most) some = Slice(x, first, last) keep = Greater(some, zero)
        t = Cast<to = 1>(positions) {PASSAGES[passage]} y = Sin(angle) }}"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    np.savez("in.npz", positions=np.arange(3001, 6007, 401)[:, None], x=np.full(5000, 3, np.float32))
    flags = ["--inputs", "in.npz", "--precision", "fp16", "--no-check", "--device", device, "--json"]
    assert json.loads(tenon("verify", "m.onnx", *flags).stdout)["outputs"][0]["error"] < 2e-3
