"""The plugin nodes of TensorRT and mmdeploy, against NumPy or the standard operator that they stand for."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import foreign_model, run_model
from onnx_models import random_floats as floats


@pytest.fixture
def run(tenon, device, tmp_path):
    def call(op, operands, outputs=1, **attributes):
        model, inputs = foreign_model(op, "mmdeploy", operands, len(operands), outputs, 11, **attributes)
        results = run_model(tenon, device, tmp_path, model, inputs)
        return [results[f"y{i}"] for i in range(outputs)]

    return call


def standard(op, operands, **attributes):
    model, inputs = foreign_model(op, "", operands, version=20, **attributes)
    return ReferenceEvaluator(model).run(None, inputs)[0]


def assert_close(actual, expected):
    assert [np.shape(each) for each in actual] == [np.shape(each) for each in expected]
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


def overlap(a, b, extra):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra, 0))
    return shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)


def suppress(boxes, scores, candidates, keep, background, extra=0):
    """Rows of (box, score, class, position) for each image, at a score above 0.5 and an overlap of 0.3."""
    table = np.tile(np.float32([0, 0, 0, 0, 0, -1, -1]), (len(boxes), keep, 1))
    for image, (all_boxes, all_scores) in enumerate(zip(boxes, scores, strict=True)):
        found = []
        for label in set(range(scores.shape[2])) - {background}:
            own, kept = all_boxes[:, label % boxes.shape[2]], []
            for i in np.argsort(-all_scores[:, label])[:candidates]:
                if all_scores[i, label] > 0.5 and all(overlap(own[i], own[j], extra) <= 0.3 for j in kept):
                    kept.append(i)
            found += [(*own[i], all_scores[i, label], label, i) for i in kept]
        best = sorted(found, key=lambda row: -row[4])[:keep]
        table[image, : len(best)] = best
    return table


def scene(per_box, size):
    corners = (floats(2, 40, per_box, 2) * 0.4 + 0.3) * size
    return np.concatenate([corners, corners + (floats(2, 40, per_box, 2, seed=1) * 0.1 + 0.4) * size], 3), floats(
        2, 40, 3
    )


@pytest.mark.parametrize(("per_box", "candidates", "keep"), [(1, 40, 6), (3, 5, 20), (1, -1, 50)])
def test_mmdeploys_nms(run, per_box, candidates, keep):
    boxes, scores = scene(per_box, 6)
    settings = {"num_classes": 3, "background_label_id": -1, "score_threshold": 0.5, "iou_threshold": 0.3}
    flags = {"is_normalized": 0, "clip_boxes": 0, "return_index": 1}
    actual = run("TRTBatchedNMS", [boxes, scores], 3, topk=candidates, keep_topk=keep, **settings, **flags)
    table = suppress(boxes, scores, candidates if candidates > 0 else None, keep, -1)
    assert_close(actual, [table[..., :5], table[..., 5], table[..., 6]])
    assert actual[1].dtype == actual[2].dtype == np.int32


@pytest.mark.parametrize(("op", "normalized"), [("BatchedNMS_TRT", 1), ("BatchedNMSDynamic_TRT", 0)])
def test_tensorrts_nms(run, op, normalized):
    boxes, scores = scene(1, 1 if normalized else 6)
    settings = {"numClasses": 3, "backgroundLabelId": 0, "scoreThreshold": 0.5, "iouThreshold": 0.3, "shareLocation": 1}
    actual = run(op, [boxes, scores], 4, topK=30, keepTopK=16, isNormalized=normalized, plugin_version="1", **settings)
    table = suppress(boxes, scores, 30, 16, 0, extra=1 - normalized)
    counts = (table[..., 5] >= 0).sum(1, keepdims="Dynamic" in op)
    assert_close(
        actual, [counts, table[..., :4].clip(0, 1) if normalized else table[..., :4], table[..., 4], table[..., 5]]
    )


IMAGE = floats(2, 4, 7, 6)


def test_grid_sampler(run):
    operands = [IMAGE, floats(2, 3, 5, 2) * 1.4]
    actual = run("grid_sampler", operands, interpolation_mode=1, padding_mode=1, align_corners=1)
    assert_close(actual, [standard("GridSample", operands, mode="nearest", padding_mode="border", align_corners=1)])


def test_deformable_convolutions(run):
    offsets, mask, weights, bias = floats(2, 36, 4, 4) * 2, floats(2, 18, 4, 4), floats(2, 2, 3, 3), floats(2)
    settings = {"strides": [2, 1], "pads": [1, 0, 1, 0], "group": 2, "offset_group": 2}
    modulated, operands = (
        standard("DeformConv", [IMAGE, weights, offsets, bias, mask], **settings),
        [IMAGE, offsets, mask, weights, bias],
    )
    window, groups = {"stride": [2, 1], "dilation": [1, 1]}, {"groups": 2, "deform_groups": 2}
    assert_close(
        run("ModulatedDeformConv2d", operands, padding=[1, 0], group=2, deformable_group=2, **window), [modulated]
    )
    assert_close(run("MMCVModulatedDeformConv2d", operands, padding=[1, 0], **window, **groups), [modulated])
    plain = run("MMCVDeformConv2d", [IMAGE, offsets, weights], padding=[1, 1, 0, 0], **window, **groups)
    assert_close(plain, [standard("DeformConv", [IMAGE, weights, offsets], **settings)])


def test_deformable_attention(run):
    levels, starts = np.int64([[4, 6], [2, 3]]), np.int64([0, 24])
    values, places, weights = floats(2, 30, 2, 4), floats(2, 3, 2, 2, 3, 2) * 0.7 + 0.5, floats(2, 3, 2, 2, 3)
    expected = np.zeros((2, 3, 2, 4))
    for point in np.ndindex(weights.shape):
        image, _, head, level, _ = point
        x, y = places[point] * levels[level, ::-1] - 0.5
        for i, (row, column) in enumerate(np.ndindex(*levels[level])):
            share = max(0, 1 - abs(y - row)) * max(0, 1 - abs(x - column))
            expected[point[:3]] += weights[point] * share * values[image, starts[level] + i, head]
    operands = [values, levels, starts, places, weights]
    assert_close(run("MultiscaleDeformableAttnPlugin_TRT", operands), [expected])
    assert_close(run("MMCVMultiScaleDeformableAttention", operands, im2col_step=64), [expected.reshape(2, 3, 8)])


BINS = {"output_height": 2, "output_width": 3, "sampling_ratio": 0}
REGIONS = np.float32([[0, 1, 1, 4, 5], [1, 2, 0, 11, 9], [1, 0, 3, 5, 6], [0, 0, 0, 30, 20]])
OWNERS, CORNERS = np.int64(REGIONS[:, 0]), REGIONS[:, 1:]


def test_roi_align(run):
    legacy = standard("RoiAlign", [IMAGE, CORNERS, OWNERS], coordinate_transformation_mode="output_half_pixel", **BINS)
    assert_close(
        run("ROIAlign_TRT", [IMAGE, CORNERS, np.int32(OWNERS)], coordinate_transformation_mode=0, mode=1, **BINS),
        [legacy],
    )
    assert_close(run("MMCVRoiAlign", [IMAGE, REGIONS], aligned=0, mode="avg", spatial_scale=1.0, **BINS), [legacy])
    with pytest.raises(RuntimeError, match="'mode' is 'max'"):
        run("MMCVRoiAlign", [IMAGE, REGIONS], mode="max", **BINS)


def test_roi_align_over_a_pyramid(run):
    levels = [floats(2, 3, 12, 12), floats(2, 3, 6, 6)]
    settings = {"featmap_strides": [1.0, 2.0], "finest_scale": 4, "roi_scale_factor": 1.5, "aligned": 1, "pool_mode": 1}
    centres = np.tile(CORNERS[:, :2] + CORNERS[:, 2:], 2) / 2
    grown = centres + (CORNERS - centres) * np.float32(1.5)
    fine, coarse = (
        standard("RoiAlign", [x, grown, OWNERS], spatial_scale=0.5**i, **BINS) for i, x in enumerate(levels)
    )
    expected = np.stack([fine[0], coarse[1], fine[2], coarse[3]])
    assert_close(run("MMCVMultiLevelRoiAlign", [REGIONS, *levels], **settings, **BINS), [expected])


def test_pillar_scatter(run):
    features, counts = floats(2, 6, 4), np.int32([4, 6])
    cells = np.int32([[[frame, 0, i % 5, (3 * i + frame) % 7] for i in range(6)] for frame in range(2)])
    cells[0, 4:] = 999
    expected = np.zeros((2, 4, 5, 7))
    for frame, count in enumerate(counts):
        expected[frame, :, cells[frame, :count, 2], cells[frame, :count, 3]] = features[frame, :count]
    assert_close(run("PillarScatterPlugin", [features, cells, counts], dense_shape=[5, 7]), [expected])


def test_small_plugins(run):
    picks, base = np.int32([[3, 0], [1, 1]]), floats(2, 4)
    assert_close(run("GatherTopk", [IMAGE, picks]), [IMAGE[[[0], [1]], picks]])
    anchors = np.concatenate([base + np.tile([8 * x, 4 * y], 2) for y, x in np.ndindex(3, 5)])
    assert_close(run("GridPriorsTRT", [base, floats(3), floats(5)], stride_w=8, stride_h=4), [anchors])
    operands = [IMAGE, floats(4), floats(4, seed=1)]
    assert_close(
        run("MMCVInstanceNormalization", operands, epsilon=0.1),
        [standard("InstanceNormalization", operands, epsilon=0.1)],
    )
