"""`python -m bench.models` from end to end, with a small model in place of an export."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import make_model, node, random_floats

from bench.models.catalog import MODELS, RUNS, Axis, Export
from bench.models.check import worst_error
from bench.models.pins import add_pins, pinned_reference
from bench.models.prepare import write_references
from bench.models.samples import padding_mask
from bench.programs import ROOT, BenchError, load_arrays, save_arrays


def export_small_model(folder, name, op="Tanh", inputs=("pixels",)):
    export, shapes = Export(folder, name), {"pixels": ["batch", 3, "height", "width"]}
    onnx.save(make_model([node(op, inputs, ["y"])], {"pixels": random_floats(1)}, shapes=shapes), export.onnx)
    write_references(export)
    export.origin.write_text("random")
    return export


@pytest.fixture
def models(program, device, tmp_path):
    def call(*arguments):
        places = [f"--tenon={program}", f"--device={device}", f"--exports={tmp_path}", f"--out={tmp_path}"]
        command = [sys.executable, "-m", "bench.models", *places, "--precisions=fp32", *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)

    return call


def test_a_failure_spoils_only_its_own_row(models, tmp_path):
    names = ["unet", "convnext_t", "efficientnet_b0"]
    damaged, wrong, _ = (export_small_model(tmp_path, name) for name in names)
    damaged.onnx.write_text("not a model")
    expected = load_arrays(wrong.expected(2))
    expected["y"][-1] *= 1.001
    save_arrays(wrong.expected(2), expected)

    assert models("--models", ",".join(names)).returncode == 1
    rows = json.loads((tmp_path / "models.json").read_text())["rows"]
    assert [row["model"] for row in rows] == names
    assert "not an ONNX model" in rows[0]["failure"]
    assert "wrong output" in rows[1]["failure"] and rows[1]["errors"][2] == pytest.approx(1e-3, rel=0.01)
    assert "failure" not in rows[2] and len(rows[2]["errors"]) == RUNS
    assert (tmp_path / "models.md").read_text().count("| matches |") == 1


def test_a_constant_reference_is_refused(tmp_path):
    with pytest.raises(BenchError, match="prove nothing"):
        export_small_model(tmp_path, "unet", "Sub", ("pixels", "pixels"))


@pytest.mark.parametrize("actual", [{}, {"y": np.ones((2, 3, 2))}, {"y": np.full((2, 2, 3), np.nan)}])
def test_a_missing_or_misshapen_output_never_matches(actual):
    assert worst_error(actual, {"y": np.ones((2, 2, 3))}) == float("inf")


@pytest.mark.parametrize("name", MODELS)
def test_every_model_runs_at_both_ends_of_its_ranges(name):
    axes = [size for shape in MODELS[name].inputs.values() for size in shape if isinstance(size, Axis)]
    assert axes and all(axis.sizes[0] < axis.sizes[1] < axis.sizes[2] for axis in axes)


def test_the_reference_goes_on_from_a_pin_and_still_judges_it(tmp_path):
    x = random_floats(4)
    model = make_model([node("Neg", ["x"], ["minus"]), node("Abs", ["minus"], ["y"])], {"x": x})
    add_pins(model, ["minus"])
    onnx.save(model, tmp_path / "pinned.onnx")
    expected = pinned_reference(tmp_path / "pinned.onnx", {"x": x}, {"pin 0": 3 * x})
    assert (expected["pin 0"].tolist(), expected["y"].tolist()) == ((-x).tolist(), abs(3 * x).tolist())


def test_masks_have_padding():
    assert padding_mask((2, 8)).tolist() == [[1] * 8, [1] * 6 + [0] * 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--models=bert"], "'bert' is not one of"),
        (["--device=cpu", "--precisions=fp16"], "fp32 alone"),
        (["--weights=absent"], "is not a folder"),
    ],
)
def test_bad_input_gets_a_message(models, arguments, message):
    result = models(*arguments)
    assert result.returncode == 2 and message in result.stderr
