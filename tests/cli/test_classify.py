import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_models import assert_refused, colour_classifier, json_lines

COLOURS = ["red", "lime", "blue"]
IMAGES = [f"{colour}.png" for colour in COLOURS]
CHOSEN = ["--resize", 40, "--interpolation", "bicubic", "--channel-order", "rgb", "--scale", "1/255"]
CHOSEN += ["--mean", 0.5, "--std", 1, "--labels", "labels.txt"]
CROSS = ["--arch", "sm_80", "--device", "cpu"]


@pytest.fixture(autouse=True)
def files(in_own_folder):
    for colour in COLOURS:
        Image.new("RGB", (50, 40), colour).save(f"{colour}.png")
    Path("labels.txt").write_text("\n".join(COLOURS))
    colour_classifier("m.onnx")


@pytest.fixture
def classify(tenon, device):
    return lambda *arguments, **options: tenon("classify", *arguments, "--device", device, **options)


def winners(result):
    return [line["top"][0]["label"] for line in json_lines(result)]


@pytest.mark.parametrize("softmax", [False, True])
def test_scores_pass_through_one_softmax(classify, softmax):
    result = classify(colour_classifier("m.onnx", batch=1, softmax=softmax), "blue.png", "--json", *CHOSEN)
    high, low = (pytest.approx(value / (np.e + 2), abs=1e-5) for value in (np.e, 1))
    top = [(2, "blue", high), (0, "red", low), (1, "lime", low)]
    assert json_lines(result) == [
        {"image": "blue.png", "top": [dict(zip(("class", "label", "score"), entry, strict=True)) for entry in top]}
    ]
    assert "default" not in result.stderr


def test_text_for_people(classify):
    assert classify("m.onnx", "blue.png", "--top", 1, *CHOSEN).stdout == "blue.png\n   57.6%  blue (2)\n"


@pytest.mark.parametrize("batch", ["1", "4", "1..2..3", "5..8"])
def test_images_keep_their_order_at_any_batch(classify, batch):
    result = classify("m.onnx", *IMAGES * 3, "--shape", f"x={batch}x3x32x32", "--json", *CHOSEN)
    assert winners(result) == COLOURS * 3


def test_each_default_is_announced(tenon, classify):
    for result in (
        classify("m.onnx", "red.png", "--std", 1),
        tenon("build", "m.onnx", "-o", "m.engine", "--std", 1, *CROSS),
        classify("m.engine", "red.png"),
    ):
        flags = "--resize 36 --interpolation bilinear --channel-order rgb --scale 1/255 --mean 0.485,0.456,0.406."
        assert flags in result.stderr


def test_an_engine_keeps_its_settings_and_flags_change_them(tenon, classify):
    tenon("build", "m.onnx", "-o", "m.engine", *CHOSEN, *CROSS)
    Path("labels.txt").unlink()
    saved = json.loads(tenon("inspect", "m.engine", "--json").stdout)["preprocessing"]
    assert (saved["resize"], saved["interpolation"], saved["defaults"]) == (40, "bicubic", [])
    assert winners(classify("m.engine", *IMAGES, "--json")) == COLOURS
    assert winners(classify("m.engine", *IMAGES, "--json", "--channel-order", "bgr")) == COLOURS[::-1]


def test_a_stripped_engine_classifies_with_no_compiler(tenon, stand_in):
    tenon("build", "m.onnx", "-o", "m.engine", "--strip", "--shape", "x=1..2x3x32x32", *CHOSEN, *CROSS)
    environment = stand_in(capability=80) | {"TENON_NVRTC": "none"}
    result = tenon("classify", "m.engine", *IMAGES, "--json", env=environment, check=False)
    # The stand-in runs no kernel, so the scores are whatever its memory held.
    assert len(json_lines(result)) + result.stderr.count("not finite") == 3
    assert len(result.stderr.splitlines()) == result.stderr.count("not finite") + 1


def test_flags_come_before_files_and_files_before_metadata(tenon):
    metadata = {"mean": "0.1", "std": "0.2", "interpolation": "box", "names": "{0: 'a', 1: \"b's\", 2: 'c'}"}
    Path("config.json").write_text(json.dumps({"image_mean": [0.3] * 3, "image_std": [0.4] * 3}))
    path = colour_classifier("m.onnx", metadata=metadata)
    tenon("build", path, "-o", "m.engine", "--preprocess", "config.json", "--mean", 0.5, *CROSS)
    found = json.loads(tenon("inspect", "m.engine", "--json").stdout)
    saved = found["preprocessing"]
    assert (saved["mean"], saved["std"], saved["interpolation"], found["labels"]) == ([0.5] * 3, [0.4] * 3, "box", 3)


def test_metadata_that_makes_no_sense_is_passed_over_aloud(classify):
    result = classify(colour_classifier("m.onnx", metadata={"scale": "large"}), "red.png")
    assert "not using the model's metadata: the key 'scale'" in result.stderr


def encoded(kind, **options):
    buffer = io.BytesIO()
    Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(64 * 64 * 3)).save(buffer, kind, **options)
    return buffer.getvalue()


def test_bad_images_are_reported_and_the_rest_are_done(classify):
    jpeg, png = encoded("JPEG"), encoded("PNG")
    bad = {
        "empty": (b"", "empty"),
        "text": (b"hello", "not a JPEG, PNG"),
        "webp": (b"RIFF\0\0\0\0WEBPVP8 ", "WebP"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "cut header": (jpeg[:100], "cut"),
        "cut jpeg": (jpeg[:-200], "cut"),
        "cut progressive": (encoded("JPEG", progressive=True)[:-200], "cut"),
        "gap in jpeg": (jpeg[:1000] + jpeg[-2:], "damaged"),
        "cut bmp": (encoded("BMP")[:-20], "cut"),
        "cut webp": (encoded("WEBP")[:-200], "cut"),
        "tiff": (encoded("TIFF"), "TIFF"),
        "cut png": (png[:-20], "cut"),
        "damaged png": (png[:500] + b"damage" + png[506:], "damaged"),
    }
    for name, (content, _) in bad.items():
        Path(name).write_bytes(content)
    result = classify("m.onnx", "red.png", *bad, "missing", "blue.png", "--json", *CHOSEN, check=False)
    assert (result.returncode, winners(result)) == (1, ["red", "blue"])
    errors = [line for line in result.stderr.splitlines() if line.startswith("tenon: error")]
    for line, (name, (_, word)) in zip(errors, [*bad.items(), ("missing", (None, "No such file"))], strict=True):
        assert f"'{name}'" in line
        assert word in line.replace(f"'{name}'", "")


def test_random_damage_never_crashes(classify):
    chance = random.Random(2)
    originals = [encoded("JPEG"), encoded("JPEG", progressive=True), encoded("PNG"), encoded("WEBP"), encoded("BMP")]
    for index in range(300):
        content = bytearray(originals[index % len(originals)])
        for _ in range(3):
            content[chance.randrange(700)] = chance.randrange(256)
        Path(f"{index}.img").write_bytes(content)
    result = classify("m.onnx", *Path().glob("*.img"), "--json", check=False)
    assert len(json_lines(result)) + result.stderr.count("tenon: error") == 300


@pytest.mark.parametrize(
    ("flag", "content", "words"),
    [
        ("--labels", "a\nb\n", ["2 labels", "3 classes"]),
        ("--labels", " \n", ["empty"]),
        ("--labels", '{"0": "a", "2": "c"}', ["class 1"]),
        ("--preprocess", '{"size": 32,', ["JSON", "column"]),
        ("--preprocess", "[" * 100_000 + "]" * 100_000, ["deep"]),
        ("--preprocess", '{"hidden_size": 768}', ["no preprocessing settings"]),
        ("--preprocess", '{"size": 224}', ["224x224", "--crop 32x32"]),
        ("--preprocess", '{"size": 32, "image_std": [0, 1, 1]}', ["image_std", "above zero"]),
    ],
    ids=range(8),
)
def test_settings_that_do_not_fit(classify, flag, content, words):
    Path("file").write_text(content)
    assert_refused(classify("m.onnx", "red.png", flag, "file", check=False), *words)


def test_a_model_that_is_no_classifier(tenon, classify, model):
    assert_refused(classify(model, "red.png", check=False), "not an image classifier", "tenon run")
    assert_refused(tenon("build", model, "-o", "m.engine", "--mean", 0, *CROSS, check=False), "not an image classifier")
