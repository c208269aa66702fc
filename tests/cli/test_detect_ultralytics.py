"""Each task's decoding against the ultralytics package's, on made-up outputs and on its own exports."""

import numpy as np
import onnxruntime
import pytest
from detectors import NAMES, SIDE, crowded_rows, decode_runs, fixed_detector, metadata_of
from PIL import Image
from small_models import json_lines

EXTRAS = {"detect": 0, "segment": 8, "pose": 15, "obb": 1}


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    for name, value in {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    package = pytest.importorskip("ultralytics")
    package.settings.update(sync=False)
    return package


def assert_decoded_alike(ours, outputs, task, image_shape, count, tolerance, **options):
    import torch
    from ultralytics.utils import nms, ops

    head, *prototypes = map(torch.tensor, outputs)
    options = {"conf_thres": 0.25, "iou_thres": 0.7} | options
    (rows,) = nms.non_max_suppression(head, nc=count, rotated=task == "obb", **options)
    boxes = ops.scale_boxes((SIDE, SIDE), rows[:, :4].clone(), image_shape, xywh=task == "obb")
    if task == "segment":
        masks = ops.process_mask_native(prototypes[0][0], rows[:, 6:], boxes, image_shape)
        shown = masks.amax((1, 2)) > 0
        rows, boxes, masks = rows[shown], boxes[shown], masks[shown].numpy()

    def assert_column(key, expected):
        np.testing.assert_allclose([one[key] for one in ours], expected, atol=tolerance, rtol=tolerance, err_msg=key)

    assert len(ours) == len(rows) > 2
    assert_column("class", rows[:, 5])
    assert_column("score", rows[:, 4])
    if task == "obb":
        assert_column("corners", ops.xywhr2xyxyxyxy(torch.cat([boxes, rows[:, -1:]], 1))[:, [2, 1, 0, 3]])
    else:
        assert_column("box", boxes)
    if task == "pose":
        assert_column("keypoints", ops.scale_coords((SIDE, SIDE), rows[:, 6:].view(len(rows), -1, 3), image_shape))
    if task == "segment":
        # Prototypes in 16 bits may turn a pixel whose sum is within a thousandth of zero.
        assert (np.stack([decode_runs(one["mask"]) for one in ours]) != masks).sum() <= masks.sum() / 1000


@pytest.mark.parametrize("task", EXTRAS)
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (
            ["--conf", 0.001, "--iou", 0.45, "--nms", "agnostic"],
            {"conf_thres": 0.001, "iou_thres": 0.45, "agnostic": 1},
        ),
        (["--classes", "0,2", "--max-detections", 9], {"classes": [0, 2], "max_det": 9}),
    ],
)
def test_made_up_outputs(tenon, device, ultralytics, task, flags, options):
    rows = crowded_rows(3, 1500, len(NAMES), EXTRAS[task])
    if task == "pose":
        rows[:, 7:] = rows[:, 7:] * 20 + 30
    outputs = [rows.T] + [np.random.default_rng(4).normal(size=(8, 16, 16)).astype("f4")] * (task == "segment")
    fixed_detector("m.onnx", *outputs, metadata=metadata_of(task, kpt_shape=[5, 3]))
    Image.new("RGB", (192, 192) if task == "segment" else (144, 192)).save("a.png")
    (line,) = json_lines(tenon("detect", "m.onnx", "a.png", "--json", "--device", device, *flags))
    shape = (line["height"], line["width"])
    assert_decoded_alike(line["detections"], [one[None] for one in outputs], task, shape, len(NAMES), 1e-4, **options)


def untrained(ultralytics, name):
    """With statistics from noise and varied class biases, so that scores differ and some pass."""
    import torch

    torch.manual_seed(0)
    model = ultralytics.YOLO(f"{name}.yaml")
    for key, layer in model.model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.bias, 1.0)
        elif isinstance(layer, torch.nn.Conv2d) and "cv3" in key and layer.bias is not None:
            torch.nn.init.normal_(layer.bias, -2, 0.3)
    with torch.no_grad():
        model.model.train()(torch.rand(8, 3, SIDE, SIDE))
    return model


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("yolov5n", {}),
        ("yolov8n", {"nms": True, "conf": 0.05}),
        ("yolov8n-seg", {"dynamic": True}),
        ("yolov8n-pose", {"nms": True, "conf": 0.05, "dynamic": True}),
        ("yolov8n-seg", {"nms": True, "conf": 0.05, "dynamic": True, "batch": 2}),
        ("yolov8n-obb", {"nms": True, "conf": 0.05}),
        ("yolov10n", {"nms": False}),
        ("yolo11n-pose", {}),
        ("yolo11n-obb", {"dynamic": True}),
        ("yolo26n", {"dynamic": True}),
        ("yolo26n", {"nms": False}),
        ("yolo26n-seg", {"nms": False}),
        ("yolo26n-obb", {"nms": False}),
        ("yolo26n-pose", {"nms": False, "dynamic": True}),
    ],
    ids=str,
)
def test_exports(tenon, device, ultralytics, name, export):
    model = untrained(ultralytics, name)
    path = model.export(format="onnx", imgsz=SIDE, simplify=False, **export)
    pixels = np.random.default_rng(5).integers(256, size=(SIDE, SIDE, 3), dtype="u1")
    Image.fromarray(pixels).save("a.png")
    flags = ["--conf", 0.05, "--max-detections", 10, "--precision", "fp32"]
    (line,) = json_lines(tenon("detect", path, "a.png", "--json", "--device", device, *flags))

    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {"images": np.float32(pixels.transpose(2, 0, 1)[None] / 255)})
    is_final = export.get("nms") or session.get_modelmeta().custom_metadata_map["end2end"] == "True"
    options = {"conf_thres": 0.05, "max_det": 10, "end2end": is_final}
    assert_decoded_alike(line["detections"], outputs, model.task, (SIDE, SIDE), len(model.names), 1e-3, **options)
