import json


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
