"""The DETR family, and models that give final boxes."""

import json
from pathlib import Path

import numpy as np
import pytest
from given_outputs import given_outputs
from onnx import helper
from PIL import Image
from small_models import assert_refused, json_lines, save_model

WIDTH, HEIGHT = 200, 90
RANDOM = np.random.default_rng(0)
LOGITS = np.float32(RANDOM.normal(-1, 2, (1, 9, 6)))
BOXES = np.float32(np.concatenate([RANDOM.uniform(0.3, 0.7, (1, 9, 2)), RANDOM.uniform(0.1, 0.5, (1, 9, 2))], 2))
CORNERS = np.hstack([BOXES[0, :, :2] - BOXES[0, :, 2:] / 2, BOXES[0, :, :2] + BOXES[0, :, 2:] / 2])
SCORES, LABELS = np.float32(RANDOM.permutation(9) / 9 + 0.04), RANDOM.integers(0, 5, 9)


@pytest.fixture(autouse=True)
def picture(in_own_folder):
    Image.new("RGB", (WIDTH, HEIGHT), (255, 128, 0)).save("a.png")


@pytest.fixture
def detect(tenon, device):
    return lambda model, *flags, **options: tenon(
        "detect", model, "a.png", "--json", "--device", device, *flags, **options
    )


def assert_finds(result, corners, scores, labels, most=None):
    __tracebackhide__ = True
    best = [index for index in np.argsort(-scores) if scores[index] > 0.25][:most]
    found = json_lines(result)[0]["detections"]
    assert best and [each["class"] for each in found] == list(labels[best])
    np.testing.assert_allclose([each["score"] for each in found], scores[best], atol=1e-5)
    np.testing.assert_allclose(
        [each["box"] for each in found], corners[best] * [WIDTH, HEIGHT, WIDTH, HEIGHT], atol=1e-3
    )


def assert_softmax(result):
    shares = (np.exp(LOGITS[0]) / np.exp(LOGITS[0]).sum(1, keepdims=True))[:, :-1]
    assert_finds(result, CORNERS, shares.max(1), shares.argmax(1))


def assert_sigmoid(result):
    assert_finds(result, CORNERS.repeat(6, 0), 1 / (1 + np.exp(-LOGITS.ravel())), np.tile(np.arange(6), 9), most=9)


@pytest.mark.parametrize("outputs", [{"a": LOGITS, "b": BOXES}, {"a": BOXES, "b": LOGITS}])
def test_logits_and_boxes_in_either_order(detect, outputs):
    model = given_outputs("m.onnx", outputs)
    result = detect(model, "--layout", "detr")
    assert_softmax(result)
    assert "--fit crop --scale 1/255 --mean 0.485,0.456,0.406" in result.stderr
    result = detect(model, "--layout", "rt-detr")
    assert_sigmoid(result)
    assert "--mean 0,0,0 --std 1,1,1" in result.stderr


def test_the_layout_is_known_from_what_the_model_says_and_never_guessed(detect):
    outputs = {"logits": LOGITS, "pred_boxes": BOXES}
    Path("labels.txt").write_text("a\nb\nc\nd\ne\n")
    assert_refused(
        detect(given_outputs("m.onnx", outputs), "--labels", "labels.txt", check=False), "rt-detr", "--layout"
    )
    Path("config.json").write_text(json.dumps({"model_type": "detr", "id2label": dict(enumerate("abcde"))}))
    assert_softmax(detect("m.onnx", "--preprocess", "config.json"))
    sizes = {"shortest_edge": 800, "longest_edge": 1333}
    Path("processor.json").write_text(json.dumps({"image_processor_type": "RfDetrImageProcessor", "size": sizes}))
    assert_sigmoid(detect("m.onnx", "--preprocess", "processor.json"))
    assert_sigmoid(detect(given_outputs("m.onnx", outputs, metadata={"model_type": "d_fine"})))
    alike = given_outputs("m.onnx", {"a": LOGITS[..., :4], "b": BOXES})
    assert_refused(detect(alike, "--layout", "detr", check=False), "whose names tell")


def test_ultralytics_one_table(detect):
    metadata = {"head": "RTDETRDecoder", "task": "detect", "names": str(dict(enumerate("abcde")))}
    for rest in (np.stack([SCORES, LABELS], 1), np.eye(5)[LABELS] * SCORES[:, None]):
        table = np.float32(np.hstack([BOXES[0], rest]))[None]
        assert_finds(detect(given_outputs("m.onnx", {"output0": table}, metadata=metadata)), CORNERS, SCORES, LABELS)


PIXELS = np.float32(CORNERS * [64, 48, 64, 48])
SQUASHED = ["--fit", "crop"]


@pytest.mark.parametrize(
    ("outputs", "shape", "flags"),
    [
        ({"boxes": PIXELS, "labels": LABELS, "scores": SCORES}, (3, 48, 64), []),
        ({"labels": LABELS[None], "boxes": PIXELS[None], "scores": SCORES[None]}, (1, 3, 48, 64), []),
        ({"dets": np.hstack([PIXELS, SCORES[:, None]])[None], "labels": np.int32(LABELS)[None]}, (1, 3, 48, 64), []),
        ({"x": PIXELS, "y": LABELS, "z": SCORES}, (1, 3, 48, 64), ["--layout", "boxes"]),
    ],
)
def test_final_boxes(detect, outputs, shape, flags):
    model = given_outputs("m.onnx", outputs, shape)
    assert_finds(detect(model, *SQUASHED, *flags), CORNERS, SCORES, LABELS)
    if flags:
        assert_refused(detect(model, check=False), "boxes", "--layout")


def sifting_detector(path):
    """Takes the image's size too, as D-FINE does, and keeps the boxes whose score is under the image's brightness."""
    steps = [
        ("ReduceMean", ["images"], ["brightness"], {"keepdims": 0}),
        ("Less", ["all_scores", "brightness"], ["keep"], {}),
        ("Cast", ["orig_target_sizes"], ["sizes"], {"to": 1}),
        ("Concat", ["sizes", "sizes"], ["scales"], {"axis": 1}),
        ("Mul", ["corners", "scales"], ["all_boxes"], {}),
        *(("Compress", [f"all_{name}", "keep"], [name], {"axis": 0}) for name in ("boxes", "scores", "labels")),
    ]
    nodes = [helper.make_node(*step[:3], **step[3]) for step in steps]
    inputs = {"images": ("f4", [1, 3, 48, 64]), "orig_target_sizes": ("i8", [1, 2])}
    outputs = {"boxes": ("f4", ["n", 4]), "scores": ("f4", ["n"]), "labels": ("i8", ["n"])}
    return save_model(path, nodes, inputs, outputs, {"corners": CORNERS, "all_scores": SCORES, "all_labels": LABELS})


def test_a_count_of_boxes_that_comes_from_data(detect, tenon, gpu):
    model = sifting_detector("m.onnx")
    Image.new("RGB", (WIDTH, HEIGHT)).save("black.png")
    tenon("build", model, "-o", "m.engine", "--layout", "boxes", "--kernels", "generic", env=gpu)
    on_gpu = tenon("detect", "m.engine", "a.png", "black.png", "--json", env=gpu)
    for result in (detect(model, "black.png"), on_gpu):
        assert_finds(result, CORNERS, SCORES * (SCORES < (255 + 128) / 765), LABELS)
        assert json_lines(result)[1]["detections"] == []


@pytest.mark.parametrize(("layout", "check"), [("detr", assert_softmax), ("rt-detr", assert_sigmoid)])
def test_an_engine_keeps_its_layout_and_preprocessing(tenon, gpu, layout, check):
    model = given_outputs("m.onnx", {"logits": LOGITS, "pred_boxes": BOXES})
    tenon("build", model, "-o", "m.engine", "--layout", layout, "--kernels", "generic", env=gpu)
    check(tenon("detect", "m.engine", "a.png", "--json", env=gpu))
