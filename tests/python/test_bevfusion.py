import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from bev_models import SETTINGS, write_bev_files
from PIL import Image
from tenon import ArgumentError, FileError, bevfusion


@pytest.fixture
def network(tmp_path, device):
    write_bev_files(tmp_path)
    return bevfusion.Network("model", device=device, keep_stages=True)


def test_arrays_give_what_a_folder_gives(network):
    expected = network("frame")
    assert [(box.label, box.score) for box in expected.boxes] == [("pedestrian", 0.75), ("truck", 0.5)]
    assert expected.boxes[1].size == pytest.approx((2, 4, 3), abs=5e-3)
    frame = network.read_frame("frame")
    cameras = [dataclasses.replace(camera, intrinsics=camera.intrinsics[:3, :3].tolist()) for camera in frame.cameras]
    images = [image[..., ::-1] for image in frame.images]
    other = bevfusion.Frame(frame.points.astype(np.float64), images, cameras, bgr=True)
    np.testing.assert_array_equal(network(other).stages["middle"], expected.stages["middle"])
    network.draw("frame", expected.boxes, "first.jpg")
    network.draw(other, expected.boxes, "second.jpg")
    np.testing.assert_array_equal(Image.open("first.jpg"), Image.open("second.jpg"))
    assert list(network.time(frame, 1).stage_ms) == list(network.precisions)


def test_a_projection_that_disagrees_is_refused(network):
    frame = network.read_frame("frame")
    cameras = [dataclasses.replace(camera, lidar_to_image=np.eye(4)) for camera in frame.cameras]
    with pytest.raises(ArgumentError, match="disagrees"):
        network(dataclasses.replace(frame, cameras=cameras))


def test_a_dict_of_settings_must_give_the_geometry():
    with pytest.raises(ArgumentError, match="point_minimum"):
        bevfusion.Network("model", device="cpu", settings={"confidence": 0.5})


def test_a_wrong_frame_is_refused(network):
    frame = network.read_frame("frame")
    for change, message in [
        ({"images": frame.images[:2]}, "camera"),
        ({"points": frame.points[:, :3]}, "points"),
        ({"cameras": [bevfusion.Camera(np.eye(3), np.eye(3))] * 3}, "camera_to_lidar is a 4x4"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            network(dataclasses.replace(frame, **change))
    with pytest.raises(FileError, match="absent"):
        network("absent")


@pytest.mark.usefixtures("network")
def test_settings_may_be_a_dict():
    settings = dataclasses.asdict(SETTINGS) | {"classes": list("abcd"), "voxel_size": np.array(SETTINGS.voxel_size)}
    network = bevfusion.Network("model", device="cpu", settings=settings, confidence=0.6)
    assert [box.label for box in network("frame").boxes] == ["c"]
    assert network.settings["classes"] == list("abcd")


def test_point_files_are_read_and_merged():
    np.array([[4, -2, -1, 0.5]], np.float32).tofile("scan.bin")
    assert bevfusion.read_points("scan.bin", columns=4).tolist() == [[4, -2, -1, 0.5]]
    points = bevfusion.read_points("scan.bin", "kitti")
    merged = bevfusion.merge_sweeps(points, [bevfusion.Sweep(points, np.diag([-1, -1, 1, 1]), 0.25)])
    assert merged.tolist() == [[4, -2, -1, 127.5, 0], [-4, 2, -1, 127.5, 0.25]]


def test_a_submission_takes_nuscenes_classes_alone():
    box = bevfusion.Box((1, 2, 3), (1, 1, 2), 0, (0, 0), 0.5, 0, "bus")
    samples = [bevfusion.Sample("a", np.eye(4), np.eye(4), [box]), bevfusion.Sample("b", np.eye(4), np.eye(4), [])]
    with pytest.raises(ArgumentError, match="cannot hold the class 'tram'"):
        bevfusion.write_submission("results.json", samples, ["tram"])
    assert not Path("results.json").exists()
    bevfusion.write_submission("results.json", samples, ["bus"])
    results = json.loads(Path("results.json").read_text())["results"]
    assert (results["a"][0]["translation"], results["b"]) == ([1, 2, 4], [])
