"""What --draw may replace, its labels' font, and COCO's image ids."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectors import columns, fixed_detector, metadata_of
from PIL import Image
from small_models import assert_refused

FONTS = Path("/usr/share/fonts/truetype/dejavu")


def save_detector(label):
    fixed_detector("m.onnx", columns([[30, 37, 40, 18, 0, 0.9, 0]]), metadata=metadata_of(names=["a", label, "b"]))


def save(path, colour="black"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (128, 64), colour).save(path)
    return Path(path)


@pytest.fixture
def detect(tenon, in_own_folder):
    save_detector("dog")
    return lambda *arguments, **options: tenon("detect", "m.onnx", *arguments, "--device", "cpu", **options)


def test_only_what_tenon_drew_is_replaced(detect):
    for name in "abcdef":
        save(f"in/{name}.jpg")
    detect("in/e.jpg", "in/f.jpg", "--draw", "out")
    Path("out/a.jpg").symlink_to("../in/a.jpg")
    Path("out/b.jpg").hardlink_to("in/b.jpg")
    Path("out/c.jpg").symlink_to("../nowhere.jpg")
    save("out/d.jpg", "red")
    Image.open("out/e.jpg").rotate(180).save("out/e.jpg")
    save("in/f.jpg", "white")
    kept = {path: path.read_bytes() for path in [*Path("in").iterdir(), Path("out/d.jpg"), Path("out/e.jpg")]}
    for _ in range(2):
        assert "'out/a.jpg' is kept" in detect("in", "--draw", "out").stderr
        assert sorted(os.listdir("out")) == [*(f"{name}{end}.jpg" for name in "abcde" for end in ("-2", "")), "f.jpg"]
    assert {path: path.read_bytes() for path in kept} == kept
    assert not Path("nowhere.jpg").exists()
    assert Image.open("out/f.jpg").getpixel((0, 0)) == (255, 255, 255)


def test_an_input_is_found_in_a_folder_whose_path_is_yet_to_be_made(detect):
    detect(save("a.jpg"), "--draw", "out")
    drawn = Path("out/a.jpg").read_bytes()
    assert_refused(detect("out/a.jpg", "--draw", "out/new/..", check=False), "could overwrite the input")
    assert Path("out/a.jpg").read_bytes() == drawn


def test_shared_names_count_on_past_those_that_are_taken(detect):
    detect(save("a-3.png"), *[save("a.png")] * 4, "--draw", "out")
    assert sorted(os.listdir("out")) == ["a-2.jpg", "a-3.jpg", "a-4.jpg", "a-5.jpg", "a.jpg"]


def test_labels_are_drawn_in_any_script_that_the_font_has(detect):
    def drawn(label, *flags):
        save_detector(label)
        result = detect(save("a.png"), "--draw", "out", *flags)
        return np.asarray(Image.open("out/a.jpg")).tobytes(), "--font" in result.stderr

    numbered, _ = drawn("#1")
    assert drawn("犬") == (numbered, True)
    picture, warned = drawn("пёс")
    assert picture != numbered and not warned
    assert drawn("пёс", "--font", FONTS / "DejaVuSerif.ttf")[0] not in (picture, numbered)
    assert_refused(detect("a.png", "--draw", "out", "--font", "a.png", check=False), "'a.png' is not a whole font")


def test_coco_ids_are_unique(detect):
    for name in ("in/1/0001.jpg", "in/2/0001.jpg", "in/2/1.png", "in/2/7.png", "in/2/x.png", "in/2/x.jpg", "in/y.png"):
        save(name)
    result = detect("in", "in/y.png", "--coco", "results.json")
    ids = [found["image_id"] for found in json.loads(Path("results.json").read_text())]
    assert ids == ["in/1/0001.jpg", "in/2/0001.jpg", "in/2/1.png", 7, "in/2/x.jpg", "in/2/x.png", "y"]
    assert "share a name" in result.stderr


def test_two_images_cannot_share_an_id_of_the_truth(detect):
    shutil.copy(save("1/a.png"), save("2/a.png"))
    annotation = {"image_id": 5, "category_id": 1, "bbox": [20, 24, 80, 36]}
    truth = {"images": [{"id": 5, "file_name": "a.png"}], "categories": [{"id": 1, "name": "dog"}]}
    Path("truth.json").write_text(json.dumps(truth | {"annotations": [annotation]}))
    result = detect("1", "2", "--truth", "truth.json", "--coco", "results.json", check=False)
    assert_refused(result, "'1/a.png'", "'2/a.png'")
