"""`detect --track` and `detect --then`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from clips import CELLS, COLOURS, H264, cell_classifier, encode, ffmpeg, moving_squares, square_detector
from detectors import SIDE, fixed_detector, metadata_of
from PIL import Image
from small_models import assert_refused, colour_classifier, json_lines, linear

needs_ffmpeg = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs FFmpeg")


@pytest.fixture
def detect(tenon, device):
    return lambda *arguments, **options: tenon("detect", *arguments, "--device", device, **options)


def tracks_of(lines):
    """By class: the tracks that it had."""
    tracks = {}
    for found in (found for line in lines for found in line["detections"]):
        tracks.setdefault(found["label"], set()).add(found["track"])
    return tracks


def boxed_detector(boxes):
    rows = [[*box, 0.9 - index / 1000, 0] for index, box in enumerate(boxes)]
    return fixed_detector("boxes.onnx", rows, metadata=metadata_of(end2end=True))


def noise(name, side=4 * SIDE):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (side // 8, side // 8, 3), np.uint8))
    image.resize((side, side), Image.Resampling.BICUBIC).save(name)
    return Image.open(name)


@needs_ffmpeg
@pytest.mark.parametrize("flags", [[], ["--every", 2], ["--parallel", 2]])
def test_a_track_outlasts_a_gap_and_each_source_has_its_own(detect, flags):
    model = square_detector("m.onnx")
    encode("a.mp4", moving_squares(hidden=range(10, 18)), *H264)
    lines = json_lines(detect(model, "a.mp4", "a.mp4", "--track", "--json", *flags))
    assert sorted(map(list, tracks_of(lines).values())) == [[1], [2]]
    assert {len(line["detections"]) for line in lines if 10 <= line["frame"] < 18} == {1}


@needs_ffmpeg
def test_videos_side_by_side_are_each_drawn_whole_with_their_tracks(detect):
    model = square_detector("m.onnx")
    clips = [encode(f"{frames}.mp4", moving_squares(frames), *H264) for frames in (5, 9)]
    assert "track 2" in detect(model, *clips, "--parallel", 2, "--track", "--draw", "tracked").stdout
    detect(model, clips[0], "--draw", "plain")
    drawn = {path: ffmpeg("-i", path, "-f", "rawvideo", "-pix_fmt", "gray", "-") for path in Path().glob("*/*.mp4")}
    assert [len(drawn[Path("tracked", clip)]) // (128 * 192) for clip in clips] == [5, 9]
    assert drawn[Path("tracked/5.mp4")] != drawn[Path("plain/5.mp4")]


def test_tracking_changes_no_detection_and_follows_a_folder_of_frames(detect):
    os.mkdir("frames")
    for index, frame in enumerate(moving_squares(8)):
        Image.fromarray(frame).save(f"frames/{index}.png")
    model = fixed_detector(
        "m.onnx", [[5, 5, 20, 20, 0.9, 0], [30, 30, 50, 50, 0.2, 1]], metadata=metadata_of(end2end=True)
    )
    tracked, plain = (json_lines(detect(model, "frames", "--json", *flags)) for flags in (["--track"], []))
    assert [found.pop("track") for line in tracked for found in line["detections"]] == [1] * 8
    assert tracked == plain
    assert_refused(detect(model, "frames", "--track", "--max-detections", 5000, check=False), "up to 2000")


def assert_crops_equal_classify(tenon, detected, second, *flags, **options):
    (line,) = json_lines(detected)
    image, names = Image.open(line["image"]), []
    for index, found in enumerate(line["detections"]):
        assert found["then"]["box"] == [round(edge) for edge in found["box"]]
        names.append(f"crop{index}.png")
        image.crop(found["box"]).save(names[-1])
    expected = json_lines(tenon("classify", second, *names, "--top", 3, "--json", *flags, **options))
    assert [found["then"]["top"] for found in line["detections"]] == [crop["top"] for crop in expected]


def test_each_of_many_crops_gets_what_classify_gives_it(detect, tenon, device):
    noise("a.png")
    corners = np.random.default_rng(1).uniform(-8, SIDE - 4, (70, 2))
    model = boxed_detector(
        np.hstack([corners, np.maximum(corners, 0) + np.random.default_rng(2).uniform(1, 40, (70, 2))])
    )
    second = colour_classifier("second.onnx", metadata={"labels": str(COLOURS)})
    result = detect(model, "a.png", "--then", second, "--then-top", 3, "--json")
    assert len(json_lines(result)[0]["detections"]) == 70
    assert_crops_equal_classify(tenon, result, second, "--device", device)


def test_engines_need_no_compiler_to_crop_on_the_gpu(tenon, gpu):
    noise("a.png")
    boxed_detector([[3.3, 7.7, 40, 33], [0, 0, 64, 64], [50, 1, 51, 63]])
    colour_classifier("second.onnx")
    for name, flags in {"boxes": [], "second": ["--shape", "batch=1..2"]}.items():
        tenon("build", f"{name}.onnx", "-o", f"{name}.engine", "--kernels", "generic", "--strip", *flags, env=gpu)
    bare = gpu | {"TENON_NVRTC": "no-such-compiler.so"}
    result = tenon("detect", "boxes.engine", "a.png", "--then", "second.engine", "--then-top", 3, "--json", env=bare)
    assert_crops_equal_classify(tenon, result, "second.engine", env=bare)


def test_an_empty_box_has_no_result_and_an_unnamed_model_gives_an_embedding(detect):
    image = noise("a.png", SIDE)
    model = boxed_detector([[-20, -20, 32, 32], [10, 10, 10.2, 30], [70, 70, 90, 90]])
    flags = [model, "a.png", "--then", cell_classifier("cells.onnx")]
    partly, thin, outside = (found["then"] for found in json_lines(detect(*flags, "--json"))[0]["detections"])
    assert (partly["box"], thin, outside) == ([0, 0, 32, 32], None, None)
    cells = np.asarray(image)[:32, :32].reshape(CELLS, 8, CELLS, 8, 3).mean((1, 3)).transpose(2, 0, 1)
    assert partly["embedding"] == pytest.approx(cells.ravel(), abs=1e-3)
    assert detect(*flags, "--draw", "out").stdout.count("no pixel to crop") == 2


def test_a_second_model_that_does_not_suit_is_refused(detect):
    noise("a.png", SIDE)
    words = [boxed_detector([[0, 0, 9, 9]]), "a.png"]
    assert_refused(detect(*words, "--then", linear("linear.onnx"), check=False), "not an image classifier")
    assert_refused(detect(*words, "--then-top", 2, check=False), "goes with --then", status=2)
    second = colour_classifier("second.onnx")
    assert_refused(detect(*words, "--then", second, "--coco", second, check=False), "would overwrite")
