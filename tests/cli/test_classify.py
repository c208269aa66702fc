import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from small_models import assert_refused, colour_classifier, json_lines, save_model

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


def with_tail(*tail):
    """The means of the channels, as "t0", and then nodes of the form (operator, inputs...) that give "t1" and so on."""
    attributes = {"LpNormalization": {"p": 1}}
    constants = {"half": 0.5, "one": 1, "hundred": 100, "step": 1 / 256, "groups": np.eye(3)[::-1]}
    nodes = [
        *(
            helper.make_node("Constant", [], [k], value=numpy_helper.from_array(np.array(v, "f4")))
            for k, v in constants.items()
        ),
        helper.make_node("GlobalAveragePool", ["x"], ["means"]),
        helper.make_node("Flatten", ["means"], ["t0"]),
        *(
            helper.make_node(name, inputs, [f"t{i + 1}"], **attributes.get(name, {}))
            for i, (name, *inputs) in enumerate(tail)
        ),
    ]
    return save_model("m.onnx", nodes, {"x": ("f4", [1, 3, 32, 32])}, {f"t{len(tail)}": ("f4", [1, 3])})


SOFTMAX, SIGMOID = np.e / (np.e + 2), 1 / (1 + np.exp(-1))


@pytest.mark.parametrize(
    ("tail", "best"),
    [
        ([], SOFTMAX),
        ([("Relu", "t0")], SOFTMAX),
        ([("LogSoftmax", "t0")], SOFTMAX),
        ([("Sigmoid", "t0"), ("Mul", "t0", "t1")], np.exp(SIGMOID) / (np.exp(SIGMOID) + 2)),
        ([("Sigmoid", "t0")], SIGMOID),
        ([("HardSigmoid", "t0")], 0.7),
        ([("Neg", "t0"), ("Exp", "t1"), ("Add", "t2", "one"), ("Div", "one", "t3")], SIGMOID),
        ([("LogSoftmax", "t0"), ("Exp", "t1")], SOFTMAX),
        ([("Exp", "t0"), ("ReduceSum", "t1"), ("Div", "t1", "t2")], SOFTMAX),
        ([("Softmax", "t0"), ("Sigmoid", "t0"), ("Add", "t1", "t2"), ("Mul", "t3", "half")], (SOFTMAX + SIGMOID) / 2),
        ([("ReduceLogSumExp", "t0"), ("Sub", "t0", "t1"), ("Exp", "t2")], SOFTMAX),
        ([("Exp", "t0"), ("ReduceSum", "t1"), ("Log", "t2"), ("Sub", "t0", "t3"), ("Exp", "t4")], SOFTMAX),
        ([("ReduceLogSumExp", "t0"), ("Sub", "t0", "t1")], SOFTMAX),
        ([("Exp", "t0"), ("LpNormalization", "t1")], SOFTMAX),
        ([("LpNormalization", "t0")], SOFTMAX),
        ([("Exp", "t0"), ("ReduceL1", "t1"), ("Max", "t2", "step"), ("Div", "t1", "t3")], SOFTMAX),
        ([("Softmax", "t0"), ("Mul", "t1", "hundred")], 100 * SOFTMAX),
        ([("Softmax", "t0"), ("MatMul", "t1", "groups")], SOFTMAX),
        ([("Softmax", "t0"), ("QuantizeLinear", "t1", "step"), ("DequantizeLinear", "t2", "step")], 147 / 256),
    ],
)
def test_the_graph_decides_on_the_softmax(classify, tail, best):
    """The means are 1, 0 and 0, which would pass for probabilities."""
    result = classify(with_tail(*tail), "red.png", "--json", "--mean", 0, "--std", 1)
    assert json_lines(result)[0]["top"][0]["score"] == pytest.approx(best, abs=1e-5)


def test_a_models_own_percentages_are_printed_as_they_are(classify):
    result = classify(with_tail(("Softmax", "t0"), ("Mul", "t1", "hundred")), "red.png", "--mean", 0, "--std", 1)
    assert " 57.61  class 0" in result.stdout


def test_the_softmax_can_be_overridden_and_an_engine_keeps_that(tenon, classify):
    def best(*arguments):
        return json_lines(classify(*arguments, "red.png", "--json"))[0]["top"][0]["score"]

    tenon("build", "m.onnx", "-o", "m.engine", "--softmax", "off", *CHOSEN, *CROSS)
    assert json.loads(tenon("inspect", "m.engine", "--json").stdout)["softmax"] is False
    assert (best("m.engine"), best("m.engine", "--softmax", "on")) == pytest.approx((0.5, SOFTMAX), abs=1e-5)


def test_an_ultralytics_classifier_gets_its_own_preprocessing(tenon):
    path = colour_classifier("m.onnx", metadata={"task": "classify", "names": "{0: 'a', 1: 'b', 2: 'c'}"})
    assert "by default" not in tenon("build", path, "-o", "m.engine", "--std", 2, *CROSS).stderr
    saved = json.loads(tenon("inspect", "m.engine", "--json").stdout)["preprocessing"]
    expected = {"resize": 32, "crop": [32, 32], "interpolation": "bilinear", "mean": [0] * 3, "std": [2] * 3}
    assert {key: saved[key] for key in expected} == expected


@pytest.mark.parametrize("names", ["[red, lime, blue]", "\n  2: blue\n  0: red\n  1: lime"])
def test_labels_from_a_data_yaml(classify, names):
    Path("data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    assert winners(classify("m.onnx", *IMAGES, "--labels", "data.yaml", "--json")) == COLOURS
    Path("data.yaml").write_text("train: a\nval: b\nnc: 3\n")
    assert_refused(classify("m.onnx", *IMAGES, "--labels", "data.yaml", check=False), '"names"')


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16"])
def test_labels_in_another_encoding_are_refused(classify, encoding):
    Path("labels.txt").write_bytes("赤\n黄\n青\n".encode(encoding))
    assert_refused(classify("m.onnx", "red.png", "--labels", "labels.txt", check=False), "is not UTF-8", "iconv")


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


def test_metadata_that_makes_no_sense_needs_an_option_in_its_place(classify):
    path = colour_classifier("m.onnx", metadata={"scale": "large", "channel_order": "bgr", "names": "['a', 'b']"})
    assert_refused(classify(path, "red.png", check=False), "the key 'scale'", "Give --scale")
    result = classify(path, "red.png", "--scale", 1, "--json")
    assert (winners(result), "not using the 2 labels" in result.stderr) == (["2"], True)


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
