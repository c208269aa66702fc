"""EfficientNMS_TRT, against the plugin's documented behaviour written out in NumPy."""

import numpy as np
import pytest
from onnx_models import assert_same, make_model, node, random_floats, run_model

OUTPUTS = ("count", "boxes_out", "scores_out", "classes_out")
DEFAULTS = {
    "score_threshold": 0.25,
    "iou_threshold": 0.45,
    "max_output_boxes": 20,
    "background_class": -1,
    "score_activation": 0,
    "box_coding": 0,
}


def corners_of(boxes, anchors, centered):
    first, second = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        start, size = anchors[:, :, None, :2], anchors[:, :, None, 2:]
        first, second = (first * size + start, size * np.exp(second)) if centered else (first + start, second + size)
    if centered:
        return np.concatenate([first - second / 2, first + second / 2], -1)
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared and shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def expected(inputs, settings):
    batch, count, classes = inputs["scores"].shape[:3]
    scores = inputs["scores"].reshape(batch, count * classes)
    shown = 1 / (1 + np.exp(-scores)) if settings["score_activation"] else scores
    corners = corners_of(inputs["boxes"].reshape(batch, count, -1, 4), inputs.get("anchors"), settings["box_coding"])
    corners = np.broadcast_to(corners, (batch, count, classes, 4)).reshape(batch, -1, 4)
    most = settings["max_output_boxes"]
    shapes = [(batch, 1), (batch, most, 4), (batch, most), (batch, most)]
    out = [np.zeros(shape, dtype) for shape, dtype in zip(shapes, ["i4", "f4", "f4", "i4"], strict=True)]
    for image in range(batch):
        ranked = [
            pair
            for pair in np.argsort(-scores[image], kind="stable")
            if shown[image, pair] >= settings["score_threshold"] and pair % classes != settings["background_class"]
        ]
        kept = []
        for pair in ranked[:5000]:
            rivals = [other for other in kept if settings.get("class_agnostic") or (other - pair) % classes == 0]
            if len(kept) < most and all(
                overlap(corners[image, pair], corners[image, other]) < settings["iou_threshold"] for other in rivals
            ):
                kept.append(pair)
        out[0][image] = len(kept)
        columns = (corners[image], shown[image], np.arange(count * classes) % classes)
        for result, values in zip(out[1:], columns, strict=True):
            result[image, : len(kept)] = values[kept]
    return dict(zip(OUTPUTS, out, strict=True))


@pytest.fixture
def run(tenon, device, tmp_path):
    def call(inputs, domain="TRT", shapes=None, flags=(), **changes):
        settings = DEFAULTS | changes
        plugin = node("EfficientNMS_TRT", list(inputs), OUTPUTS, domain=domain, plugin_version="1", **settings)
        actual = run_model(
            tenon, device, tmp_path, make_model([plugin], inputs, OUTPUTS, shapes=shapes), inputs, *flags
        )
        assert_same(actual, expected(inputs, settings), rtol=1e-6, atol=1e-6)
        return actual

    return call


@pytest.mark.parametrize("domain", ["TRT", ""])
@pytest.mark.parametrize(
    "changes", [{}, {"class_agnostic": 1}, {"background_class": 1, "score_activation": 1, "score_threshold": 0.6}]
)
def test_corners_in_either_order(run, domain, changes):
    found = run({"boxes": random_floats(2, 30, 4), "scores": random_floats(2, 30, 3)}, domain, **changes)
    assert found["count"].min() > 3


@pytest.mark.parametrize("coding", [0, 1])
@pytest.mark.parametrize("anchor_rows", [1, 2])
def test_anchors_and_a_box_for_each_class(run, coding, anchor_rows):
    inputs = {"boxes": random_floats(2, 25, 3, 4), "scores": random_floats(2, 25, 3, 1)}
    run(inputs | {"anchors": random_floats(anchor_rows, 25, 4) + 2}, box_coding=coding, max_output_boxes=100)


def test_both_thresholds_are_inclusive(run):
    boxes = np.float32([[[0, 0, 2, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    found = run({"boxes": boxes, "scores": np.float32([[[0.9], [0.8], [0.25]]])}, iou_threshold=0.5)
    assert found["scores_out"][0, :3].tolist() == pytest.approx([0.9, 0.25, 0])


def test_only_the_best_5000_go_on(run):
    boxes = np.tile(np.float32([0, 0, 1, 1]), (1, 5002, 1))
    boxes[0, 4999:] += np.float32([[10], [20], [30]])
    scores = np.linspace(0.9, 0.3, 5002, dtype=np.float32).reshape(1, -1, 1)
    assert run({"boxes": boxes, "scores": scores})["count"].item() == 2


def test_dynamic_sizes(run):
    inputs = {"boxes": random_floats(2, 17, 4), "scores": random_floats(2, 17, 3)}
    flags = ("--shape", "boxes=1..2..4x1..9..50x4", "--shape", "scores=1..2..4x1..9..50x1..2..5")
    run(inputs, shapes={"boxes": ["b", "n", 4], "scores": ["b", "n", "c"]}, flags=flags)


@pytest.mark.parametrize(
    ("count", "changes", "message"), [(4, {}, "do not fit the scores"), (5, {"max_output_boxes": 0}, "above 0")]
)
def test_a_faulty_node_is_refused(run, count, changes, message):
    with pytest.raises(RuntimeError, match=message):
        run({"boxes": random_floats(1, count, 4), "scores": random_floats(1, 5, 2)}, **changes)
