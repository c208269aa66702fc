"""Classifier and Detector, against the commands that do the same."""

import threading
from pathlib import Path

import numpy as np
import pytest
import tenon as package
from detectors import SIDE, columns, crowded_rows, fixed_detector, metadata_of
from PIL import Image
from small_models import colour_classifier, json_lines

COLOURS = ["red", "green", "blue"]


def picture(channel):
    pixels = np.random.default_rng(channel).integers(0, 100, (40, 50, 3), np.uint8)
    pixels[..., channel] += 150
    return pixels


@pytest.fixture
def classifier(device):
    settings = {"mean": (0.5, 0.5, 0.5), "std": 0.25, "resize": (32, 32), "antialias": False}
    model = colour_classifier("model.onnx", batch=1)
    return package.Classifier(model, device=device, labels=COLOURS, image_settings=settings, top=2)


def test_every_form_of_an_image_gives_the_commands_result(classifier, tenon, device):
    pixels = picture(2)
    Image.fromarray(pixels).save("blue.png")
    flags = ("--mean", "0.5", "--std", "0.25", "--resize", "32x32", "--antialias", "off", "--top", 2, "--json")
    (expected,) = json_lines(tenon("classify", "model.onnx", "blue.png", "--device", device, *flags))
    forms = ["blue.png", Path("blue.png"), pixels, np.asfortranarray(pixels), Image.fromarray(pixels).convert("RGBA")]
    for top in (*classifier.batch(forms), classifier(pixels), classifier(pixels[..., ::-1], bgr=True)):
        assert top[0].label == "blue"
        assert [(each.class_index, pytest.approx(each.score)) for each in top] == [
            (each["class"], each["score"]) for each in expected["top"]
        ]


@pytest.mark.parametrize("image", [np.float32(picture(0)), picture(0).T, picture(0)[:0], None, "missing.jpg"])
def test_a_wrong_image_is_refused(classifier, image):
    with pytest.raises(package.Error, match="image"):
        classifier.batch([picture(0), image])
    assert classifier(picture(0))[0].label == "red"


def test_a_stream_keeps_the_order_and_stops_when_it_is_left(classifier):
    Path("photos").mkdir()
    for index in range(60):
        Image.fromarray(picture(index % 3)).save(f"photos/{index:02}.png")
    assert [frame.results[0].label for frame in classifier.stream("photos")] == COLOURS * 20
    assert next(iter(classifier.stream("photos"))).source == "photos/00.png"
    assert "tenon.stream" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(package.FileError, match="missing"):
        list(classifier.stream("missing.png"))


def test_a_stream_reports_a_bad_file_and_goes_on(classifier, caplog):
    Path("mixed").mkdir()
    for name in ("a.png", "c.png"):
        Image.fromarray(picture(0)).save(f"mixed/{name}")
    for name in ("b.png", "notes.txt"):
        Path("mixed", name).touch()
    assert [frame.source for frame in classifier.stream("mixed")] == ["mixed/a.png", "mixed/c.png"]
    assert "'mixed/b.png' is empty" in caplog.text and "passed over 'mixed/notes.txt'" in caplog.text
    seen = []
    for frame in classifier.stream("mixed", on_error=lambda error: seen.append(type(error))):
        seen.append(frame.source)
    assert seen == ["mixed/a.png", package.FileError, "mixed/c.png"]


def test_an_address_given_as_an_image_keeps_its_password(classifier):
    with pytest.raises(package.FileError, match=r"^'rtsp://127\.0\.0\.1/a' is no image"):
        classifier("rtsp://admin:secret@127.0.0.1/a")


def test_detections_are_the_commands(tenon, device):
    fixed_detector("model.onnx", columns(crowded_rows(0, 40, 3), 40), metadata=metadata_of())
    Image.fromarray(picture(0)).save("photo.png")
    flags = ("--conf", 0.3, "--iou", 0.5, "--classes", "cat,2", "--json", "--device", device)
    (expected,) = json_lines(tenon("detect", "model.onnx", "photo.png", *flags))
    found = package.Detector("model.onnx", device=device, confidence=0.3, iou=0.5, classes=["cat", 2])(picture(0))
    assert len(found) > 2
    assert [each.label for each in found] == [each["label"] for each in expected["detections"]]
    boxes = [each["box"] for each in expected["detections"]]
    np.testing.assert_allclose([each.box for each in found], boxes, atol=0.01)
    with pytest.raises(package.ArgumentError):
        package.Detector("model.onnx", device=device, confidence=2)


def test_masks_and_keypoints(device):
    image = np.zeros((SIDE, SIDE), np.uint8)
    row = [32, 32, 16, 8, 0.9, 0, 0]
    fixed_detector("masks.onnx", columns([[*row, 1, 0]]), np.ones((2, 16, 16)), metadata=metadata_of("segment"))
    mask = package.Detector("masks.onnx", device=device)(image)[0].mask
    assert mask.pixels[32 - mask.top, 32 - mask.left] is np.True_
    fixed_detector("pose.onnx", columns([[*row, 5, 6, 0.5]]), metadata=metadata_of("pose", kpt_shape=[1, 3]))
    assert package.Detector("pose.onnx", device=device)(image)[0].keypoints == [(5, 6, 0.5)]
