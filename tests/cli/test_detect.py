"""Recognising and decoding detectors. The image is 128x64, so it is halved and gets 16 rows of padding above."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from detectors import NAMES, SIDE, columns, decode_runs, fixed_detector, metadata_of
from PIL import Image
from small_models import assert_refused, colour_classifier, json_lines

# The centre, the size, and a score for each class.
ROWS = [
    [20, 30, 20, 20, 0.1, 0.9, 0.3],
    [21, 30, 20, 20, 0.0, 0.8, 0.0],  # The same dog.
    [20, 31, 20, 20, 0.7, 0.0, 0.0],  # A cat in its place.
    [60, 20, 16, 16, 0.0, 0.0, 0.5],  # Over the edge.
    [40, 40, 4, 4, 0.25, 0.0, 0.0],
]
DOG, CAT, LIGHT = ("dog", 0.9, [20, 8, 60, 48]), ("cat", 0.7, [20, 10, 60, 50]), (NAMES[2], 0.5, [104, 0, 128, 24])
FINAL = [[10, 20, 30, 40, 0.9, 1], [10, 21, 30, 41, 0.7, 0], [52, 12, 68, 28, 0.5, 2], [0, 0, 0, 0, 0, 0]]
CROSS = ["--arch", "sm_80", "--device", "cpu"]


@pytest.fixture(autouse=True)
def files(in_own_folder):
    Image.new("RGB", (128, 64)).save("a.png")
    Path("labels.txt").write_text("\n".join(NAMES))
    fixed_detector("m.onnx", columns(ROWS), metadata=metadata_of())


@pytest.fixture
def detect(tenon, device):
    def call(*flags, model="m.onnx", **options):
        return tenon("detect", model, "a.png", "--json", "--device", device, *flags, **options)

    return call


def detections(result):
    (line,) = json_lines(result)
    return line["detections"]


def brief(result):
    return [(one["label"], round(one["score"], 4), np.round(one["box"], 3).tolist()) for one in detections(result)]


def test_json_lines(detect):
    found = {"box": DOG[2], "score": 0.9, "class": 1, "label": "dog"}
    assert json_lines(detect("--conf", 0.8)) == [{"image": "a.png", "width": 128, "height": 64, "detections": [found]}]


def test_table(tenon, device):
    assert tenon("detect", "m.onnx", "a.png", "--device", device, "--classes", "dog,2").stdout == (
        "a.png\n"
        "   score  class           left    top  right  bottom\n"
        "   90.0%  dog               20      8     60      48\n"
        "   50.0%  traffic light    104      0    128      24\n"
    )
    assert tenon("detect", "m.onnx", "a.png", "--device", device, "--conf", 1).stdout == "a.png: nothing found\n"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [DOG, CAT, LIGHT]),
        (["--conf", 0.2], [DOG, CAT, LIGHT, ("cat", 0.25, [76, 44, 84, 52])]),
        (["--iou", 0.95], [DOG, ("dog", 0.8, [22, 8, 62, 48]), CAT, LIGHT]),
        (["--nms", "agnostic"], [DOG, LIGHT]),
        (["--nms", "agnostic", "--classes", "Cat"], [CAT]),
        (["--classes", "traffic light", "--classes", "0", "--max-detections", 1], [CAT]),
    ],
)
def test_options(detect, flags, expected):
    assert brief(detect(*flags)) == expected


def test_objectness_multiplies_the_scores(detect):
    rows = [[*row[:4], 0.95, *(score / 0.95 for score in row[4:])] for row in ROWS[:4]] + [[9, 9, 5, 5, 0.4, 0.6, 0, 0]]
    fixed_detector("m.onnx", rows, metadata=metadata_of(task=None))
    assert brief(detect()) == [DOG, CAT, LIGHT]


@pytest.mark.parametrize("mark", [{"end2end": True}, {"args": {"nms": True}}, {}])
def test_final_boxes_are_not_suppressed_again(detect, mark):
    fixed_detector("m.onnx", FINAL, metadata=metadata_of(**mark))
    result = detect("--nms", "agnostic")
    assert brief(result) == [DOG, CAT, LIGHT]
    assert "no effect" in result.stderr
    assert brief(detect("--classes", "0,2", "--max-detections", 1)) == [CAT]


def test_one_class_yolov5_is_not_taken_for_end_to_end(detect):
    fixed_detector("m.onnx", [[20, 30, 20, 20, 0.9, 1]], metadata=metadata_of(task=None, names=["dog"]))
    assert brief(detect()) == [DOG]


def test_efficient_nms(detect):
    rows = np.float32(ROWS)
    model = onnx.load(fixed_detector("m.onnx", rows[:, :4], rows[:, 4:]))
    names = ["count", "boxes", "scores", "classes"]
    settings = {"score_threshold": 0.4, "iou_threshold": 0.5, "max_output_boxes": 9, "background_class": -1}
    model.graph.node.append(
        onnx.helper.make_node(
            "EfficientNMS_TRT", ["output0", "output1"], names, score_activation=0, box_coding=1, **settings
        )
    )
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(model, "m.onnx")
    assert brief(detect("--labels", "labels.txt", "--conf", 0)) == [DOG, CAT, LIGHT]


def test_a_pose_is_told_from_52_classes_by_its_metadata(detect):
    output = columns([[20, 30, 20, 20, 0.9, *[12, 24, 0.5] * 16, 70, 5, 0.25]])
    fixed_detector("m.onnx", output, metadata=metadata_of("pose", ["dog"], kpt_shape=[17, 3]))
    (found,) = detections(detect())
    assert (found["box"], found["keypoints"]) == (DOG[2], [[24, 16, 0.5]] * 16 + [[128, 0, 0.25]])
    fixed_detector("m.onnx", output)
    assert_refused(detect(check=False), "'output0' float32[1, 56, 20]", "--layout")
    assert detections(detect("--layout", "yolov8", "--keypoints", 17))[0]["keypoints"] == found["keypoints"]
    assert detections(detect("--layout", "yolov8"))[0]["class"] == 49


def test_oriented_boxes_are_suppressed_by_their_turned_shapes(detect):
    rows = [[32, 32, 30, 4, score, angle] for score, angle in ((0.9, math.pi / 2), (0.8, 1.55), (0.7, 0))]
    fixed_detector("m.onnx", columns(rows), metadata=metadata_of("obb", ["ship"]))
    first, second = detections(detect())
    assert first["oriented"] == pytest.approx([64, 32, 60, 8, math.pi / 2])
    assert first["box"] == pytest.approx([60, 2, 68, 62], abs=1e-4)
    assert second["corners"] == [[34, 28], [94, 28], [94, 36], [34, 36]]


def test_masks(detect):
    # One prototype is positive to the right of column 24 of the network's input, and the other everywhere.
    prototypes = [np.tile(np.arange(16) - 5.5, (16, 1)), np.ones((16, 16))]
    rows = [[20, 30, 20, 20, 0.9, 1, 0], [50, 30, 8, 8, 0.8, 0, -1]]
    fixed_detector("m.onnx", columns(rows), prototypes, metadata=metadata_of("segment", ["dog"]))
    (found,) = detections(detect())
    expected = np.zeros((64, 128))
    expected[8:48, 48:60] = 1
    np.testing.assert_array_equal(decode_runs(found["mask"]), expected)


def test_a_dynamic_model_takes_the_size_in_its_metadata(detect):
    fixed_detector("m.onnx", columns(ROWS), metadata=metadata_of(), shape=("batch", 3, "height", "width"))
    assert brief(detect()) == [DOG, CAT, LIGHT]
    result = detect("a.png", "a.png", "--shape", f"images=1..2..2x3x32..{SIDE}..96x32..{SIDE}..96")
    assert [len(line["detections"]) for line in json_lines(result)] == [3, 3, 3]


@pytest.mark.parametrize(
    ("output", "metadata", "flags", "words"),
    [
        (np.zeros((9, 20)), metadata_of(), [], ["float32[1, 9, 20]", "no layout with 3 classes"]),
        (FINAL, metadata_of(head="RTDETRDecoder", names=["a", "b"]), [], ["two scores from a score and a class"]),
        (FINAL, None, ["--labels", "labels.txt"], ["no metadata"]),
        (FINAL, metadata_of(args={"nms": True}, batch=1), ["--shape", "images=2x3x64x64"], ["up to 1, not 2"]),
        (FINAL, metadata_of("classify"), [], ["tenon classify"]),
        (np.zeros((7, 20)), None, ["--layout", "end2end"], ["not in the layout end2end"]),
        (np.zeros((7, 20)), metadata_of("segment"), [], ["prototypes"]),
        (np.zeros((7, 20)), metadata_of("pose"), [], ["--keypoints"]),
        (np.zeros((6, 20)), metadata_of(names="ab"), ["--labels", "labels.txt"], ["3 labels", "2 classes"]),
        (columns(ROWS), metadata_of(), ["--classes", "cow"], ["'cow'", "'dog'"]),
        (columns(ROWS), metadata_of(), ["--classes", "3"], ["no class 3"]),
        (columns([[np.inf, 1, 1, 1, 1, 0, 0]]), metadata_of(), [], ["'a.png'", "not finite"]),
        (columns([[1, 1, 1, 1, 0, np.nan, 0]]), metadata_of(), [], ["'a.png'", "not finite"]),
    ],
)
def test_refusals(detect, output, metadata, flags, words):
    fixed_detector("m.onnx", output, metadata=metadata)
    assert_refused(detect(*flags, check=False), *words)


def test_a_classifier_is_refused(detect):
    assert_refused(detect(model=colour_classifier("c.onnx", batch=1), check=False), "'y' float32[1, 3]")


@pytest.mark.parametrize(
    "flags", [["--conf", 25], ["--iou", "x"], ["--classes", "a,,b"], ["--layout", "ssd"], ["--keypoints", "17x4"]]
)
def test_wrong_usage(detect, flags):
    assert_refused(detect(*flags, check=False), flags[0], status=2)


def test_an_engine_keeps_its_options_until_they_are_changed(tenon):
    fixed_detector("m.onnx", columns(ROWS))
    saved = ["--layout", "yolov8", "--labels", "labels.txt", "--conf", 0.6, "--nms", "agnostic"]
    tenon("build", "m.onnx", "-o", "m.engine", *saved, *CROSS)
    for flags, expected in (([], [DOG]), (["--nms", "class", "--conf", 0.3], [DOG, CAT, LIGHT])):
        assert brief(tenon("detect", "m.engine", "a.png", "--json", "--device", "cpu", *flags)) == expected


def test_nms_inside_the_network_runs_between_the_stages(tenon, stand_in, build_folder, tmp_path):
    rows = np.float32(FINAL)
    model = onnx.load(fixed_detector("m.onnx", rows, rows[:, :4], rows[None, :, 4], metadata=metadata_of()))
    numbers = {"two": np.int64(2), "most": np.int64([2]), "iou": np.float32([0.5]), "start": np.int64([0])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in numbers.items())
    node = onnx.helper.make_node
    model.graph.node.extend(
        [
            node("NonMaxSuppression", ["output1", "output2", "most", "iou"], ["chosen"]),
            node("Gather", ["chosen", "two"], ["kept"], axis=1),
            node("Gather", ["output0", "kept"], ["found"], axis=1),
            node("Shape", ["kept"], ["count"]),
            node("Sub", ["most", "count"], ["spare"]),
            node("Concat", ["start"] * 4 + ["spare", "start"], ["pads"], axis=0),
            node("Pad", ["found", "pads"], ["y"]),
        ]
    )
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    onnx.save(model, "m.onnx")
    env = stand_in(kernels=tmp_path) | {"TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so"}
    result = tenon("detect", "m.onnx", "a.png", "--json", "--kernels", "generic", "--no-cache", env=env)
    assert brief(result) == [DOG, LIGHT]


def test_a_stripped_engine_runs_with_the_driver_alone(tenon, stand_in, build_folder, tmp_path):
    driver = stand_in(kernels=tmp_path)
    compiler = {"TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so"}
    flags = ["--kernels", "generic", "--strip", "--no-cache"]
    tenon("build", "m.onnx", "-o", "m.engine", *flags, env=driver | compiler)

    def run(*flags):
        env = driver | {"TENON_NVRTC": tmp_path / "missing.so"}
        return tenon("detect", "m.engine", "a.png", "--json", *flags, env=env, check=False)

    assert brief(run()) == [DOG, CAT, LIGHT]
    assert brief(run("--conf", 0.4, "--nms", "agnostic", "--classes", "0,2", "--max-detections", 1000)) == [CAT, LIGHT]
    assert_refused(run("--max-detections", 1001), "build it with --max-detections")
    assert_refused(run("--layout", "yolov5"), "Build it again")
