"""Operators and modes that the standard never had or has dropped, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import assert_same, foreign_model, run_model, run_onnxruntime
from onnx_models import random_floats as floats

X, FOUR, SIX = floats(2, 4, 7, 6), floats(4), floats(6)


@pytest.mark.parametrize(
    ("op", "operands", "settings"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", [], {"alpha": 0.2}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
        ("Crop", [], {"border": [1, 2, 0, 3]}),
        ("Crop", [], {"border": [2, 1, 0, 0], "scale": [4, 3]}),
        ("DynamicSlice", np.int64([[1], [-1], [2]]), {}),
        ("LayerNormalization", [SIX, -SIX], {}),
        ("SimplifiedLayerNormalization", [SIX], {"epsilon": 0.1, "outputs": 2}),
        ("BatchNormalization", [FOUR, -FOUR, FOUR, FOUR + 2], {"training_mode": 1, "outputs": 3, "version": 15}),
    ],
)
def test_against_onnxruntime(tenon, device, tmp_path, op, operands, settings):
    model, inputs = foreign_model(op, "", [X, *operands], **{"version": 9, **settings})
    assert_same(run_model(tenon, device, tmp_path, model, inputs), run_onnxruntime(model, inputs), 1e-5, 1e-5)
