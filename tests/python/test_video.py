"""Pipelines, tracks, second models, maps and the forms of a frame."""

import gc
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tenon as package
from clips import CELLS, COLOURS, H264, ROOT, cell_classifier, decoding_gpu, encode, moving_squares, square_detector
from PIL import Image
from small_models import colour_classifier, identity

from bench import tracking

needs_ffmpeg = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs FFmpeg")
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def cells_of(pixels):
    return pixels.reshape(CELLS, 8, CELLS, 8, 3).mean((1, 3)).transpose(2, 0, 1).ravel()


@pytest.fixture
def cells(device):
    return package.Pipeline(cell_classifier("cells.onnx"), device=device)


def test_a_pipeline_gives_any_models_own_outputs(cells, device):
    np.testing.assert_allclose(cells(NOISE)["y"], cells_of(NOISE), atol=1e-3)
    whole = package.Pipeline(identity("m.onnx", "u1", [1, 16, 16, 3]), device=device)(NOISE[:16])
    np.testing.assert_array_equal(whole["y"], Image.fromarray(NOISE[:16]).resize((16, 16), Image.Resampling.BILINEAR))
    assert list(whole.to_source @ [16, 16, 1]) == [32, 16]
    assert package.Pipeline(square_detector("d.onnx"), device=device)(NOISE)["output0"].shape == (3, 6)


def test_pitched_images_are_read_where_they_lie(cells, monkeypatch):
    wide = np.pad(NOISE, ((3, 1), (5, 9), (0, 0)))
    expected = cells(NOISE)["y"]
    np.testing.assert_array_equal(cells(NOISE[::-1].copy()[::-1])["y"], expected)
    monkeypatch.setattr(package._arrays, "gathered", None)
    np.testing.assert_array_equal(cells(wide[3:35, 5:37])["y"], expected)


def test_nv12_in_every_form(cells):
    nv12 = np.random.default_rng(1).integers(16, 236, (48, 32), np.uint8)
    expected = cells_of(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12))
    pitched = np.pad(nv12, ((0, 0), (0, 32)))[:, :32]
    forms = [(nv12,), (pitched,), (pitched[:32], pitched[32:]), (pitched[:32], nv12[32:].reshape(16, 16, 2))]
    for outputs in cells.batch(package.Nv12(*planes) for planes in forms):
        np.testing.assert_allclose(outputs["y"], expected, atol=0.5)
    assert np.abs(cells(package.Nv12(nv12, matrix="bt709"))["y"] - expected).max() > 1
    for planes in [(nv12[:47],), (nv12[:, :31],), (nv12[:32], nv12[33:]), (nv12[:32], nv12[32:, :30]), (NOISE,)]:
        with pytest.raises(package.ArgumentError):
            cells(package.Nv12(*planes))


def test_maps(device):
    settings = {"mean": 0, "std": 1}
    segmenter = package.Segmenter(identity("m.onnx", "f4", [1, 3, 32, 32]), device=device, image_settings=settings)
    np.testing.assert_array_equal(segmenter(NOISE), NOISE.argmax(2).astype(np.uint16), strict=True)
    estimator = package.DepthEstimator(identity("m.onnx", "f4", [1, 1, 32, 32]), device=device, image_settings=settings)
    np.testing.assert_allclose(estimator(NOISE[..., 0]), NOISE[..., 0] / 255, atol=1e-6)


def test_calls_are_tracked_and_each_crop_gets_the_second_models_result(device):
    classifier = package.Classifier(colour_classifier("c.onnx"), device=device, labels=COLOURS, top=1)
    detector = package.Detector(square_detector("d.onnx"), device=device, track=True, then=classifier)
    tracks = set()
    for frame in moving_squares(6):
        for found in detector(frame):
            assert found.then == classifier(Image.fromarray(frame).crop(found.box))
            tracks.add((found.label, found.track))
    assert sorted(track for _, track in tracks) == [1, 2]
    del classifier
    gc.collect()
    Image.fromarray(frame).save("a.png")
    assert [found.then for found in detector("a.png")] == [found.then for found in detector(frame)]
    with pytest.raises(package.ArgumentError, match="then is a Classifier"):
        package.Detector("d.onnx", then=detector)


@needs_ffmpeg
def test_a_stream_has_its_pixels_tracks_and_embeddings(cells):
    encode("a.mp4", moving_squares(9), *H264)
    detector = package.Detector(
        square_detector("d.onnx"), device="cpu", track=True, then=package.Pipeline("cells.onnx", device="cpu")
    )
    frames = list(detector.stream("a.mp4", every=4, pixels=True))
    assert [(frame.index, sorted(found.track for found in frame.results)) for frame in frames] == [
        (i, [1, 2]) for i in (0, 4, 8)
    ]
    for found in frames[-1].results:
        expected = cells(Image.fromarray(frames[-1].pixels).crop(found.box))["y"]
        np.testing.assert_allclose(found.then["y"], expected, atol=1e-3)
    for wrong in ({"every": 0}, {"decoder": "nvidia"}):
        with pytest.raises(package.ArgumentError):
            next(detector.stream("a.mp4", **wrong))


GPU_FRAMES = """
import os, numpy as np, tenon
from PIL import Image
cells = tenon.Pipeline("cells.onnx", kernels="generic", shapes={"batch": (1, 4)})
detector = tenon.Detector("d.onnx", kernels="generic", track=True, then=cells)
streams = [list(detector.stream("a.mp4", pixels=True, decoder=decoder)) for decoder in ("gpu", "cpu")]
assert len(streams[0]) == 6
for frames in zip(*streams, strict=True):
    assert np.abs(frames[0].pixels.numpy().astype(int) - frames[1].pixels.numpy()).max() <= 3
    for frame in frames:
        assert (frame.pixels.__dlpack_device__(), frame.pixels.shape, len(frame.results)) == ((2, 0), (128, 192, 3), 2)
        pixels = frame.pixels.numpy()
        assert (cells(frame.pixels)["y"] == cells(pixels)["y"]).all()
        for found in frame.results:
            assert (found.then["y"] == cells(Image.fromarray(pixels).crop(found.box))["y"]).all()
if "TENON_CUDA_DRIVER" not in os.environ:
    import torch
    shared = torch.from_dlpack(frame.pixels)
    assert shared.is_cuda and (shared.cpu().numpy() == pixels).all()
    assert (cells(shared[8:90, 3:77])["y"] == cells(pixels[8:90, 3:77])["y"]).all()
    on_gpu, on_host = (tenon.Nv12(array.reshape(128, -1)[:96, :64]) for array in (shared, pixels))
    assert (cells(on_gpu)["y"] == cells(on_host)["y"]).all()
"""


@needs_ffmpeg
def test_frames_stay_on_the_gpu(gpu, tmp_path_factory, monkeypatch):
    encode("a.mp4", moving_squares(6), *H264)
    cell_classifier("cells.onnx")
    square_detector("d.onnx")
    for name, value in decoding_gpu(gpu, tmp_path_factory.getbasetemp()).items():
        monkeypatch.setenv(name, str(value))
    subprocess.run([sys.executable, "-c", GPU_FRAMES], check=True)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("line", "counts"), [((60, 0, 60, 128), (1, 0)), ((60, 128, 60, 0), (0, 1)), ((60, 0, 60, 50), (0, 0))]
)
def test_the_example_counts_crossings(line, counts):
    example = ROOT / "examples" / "count_crossings.py"
    encode("a.mp4", moving_squares(hidden=range(8, 12)), *H264)
    command = [
        sys.executable,
        example,
        square_detector("d.onnx", names=["person", "car", "dog"]),
        "a.mp4",
        *map(str, line),
    ]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed.endswith("{} crossed to the left, and {} to the right\n".format(*counts))
    assert len(example.read_text().splitlines()) < 40


@pytest.mark.parametrize("name", ["crossings", "gaps"])
def test_the_tracker_seldom_switches_identities(name):
    counts = sum(tracking.score(tracking.ours(), tracking.frames_of(tracking.SCENES[name], seed)) for seed in range(3))
    switches, tracked, detections = counts
    # Of 36 objects, each of which crosses another.
    assert switches <= 2 and tracked > 0.98 * detections


def test_the_tracker_refuses_what_it_cannot_follow():
    tracker = package.Tracker()
    assert (tracker.update([], []), tracker.update([[0, 0, 9, 9]] * 2, [0.9, 0.1])) == ([], [1, None])
    for boxes, scores in [([[0, 0, 9]], [1]), ([[0, 0, 9, 9]], [1, 1]), ([[0, 0, 9, np.nan]], [1])]:
        with pytest.raises(package.ArgumentError):
            tracker.update(boxes, scores)
