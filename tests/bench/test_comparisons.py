import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.accuracy import agreement, preprocess
from bench.programs import relative_error


def test_one_bad_row_is_not_drowned_by_large_ones():
    expected = np.array([[3000.0, 4000.0], [3.0, 4.0]])
    assert relative_error(expected + np.array([[0, 0], [0, 1]]), expected) == pytest.approx(0.2)


@pytest.mark.parametrize("actual", [[[1.0, math.nan]], [[1.0, math.inf]], [1.0, 1.0]])
def test_nan_or_a_wrong_shape_never_passes(actual):
    assert relative_error(np.array(actual), np.ones((1, 2))) == math.inf


def test_preprocessing_takes_the_centre_and_normalises(tmp_path):
    pixels = np.zeros((4, 8, 3), np.uint8)
    pixels[1:3, 3:5] = (255, 0, 51)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    settings = {"input_size": [3, 2, 2], "crop_pct": 0.5, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [2] * 3}
    expected = np.broadcast_to(np.reshape([0.25, -0.25, -0.15], (3, 1, 1)), (3, 2, 2))
    np.testing.assert_allclose(preprocess(tmp_path / "a.png", settings), expected, rtol=1e-6)


def test_agreement_names_the_photographs_that_differ():
    text = agreement("Title", [Path("a.jpg"), Path("b.jpg")], [1, 2], [1, 3])
    assert text == "Title: the same top class on 1 of 2 (50.0 %); differs on b.jpg"
