import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from bev_models import write_bev_files
from onnx import helper, numpy_helper
from PIL import Image

from bench.sparse_models import load_tensor, save_tensor

FRAME = Path("frame")
# A quarter turn about z, and a move.
TURN = np.array([[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 0.5], [0, 0, 0, 1]], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_bev_files(tmp_path)


@pytest.fixture
def find(tenon, device):
    def call(*words):
        return json.loads(tenon("bevfusion", "model", "frame", "--json", "--device", device, *words).stdout)

    return call


@pytest.fixture
def refusal(tenon):
    def call(*words, status=1):
        result = tenon("bevfusion", "model", "frame", "--device", "cpu", *words, check=False)
        assert result.returncode == status, result.stderr
        return result.stderr

    return call


@pytest.fixture
def voxels(find):
    """The voxels' features for those options, which are the points where each has a voxel to itself."""

    def call(*words):
        find("--save-stages", "stages", *words)
        return load_tensor(Path("stages/0/voxels.tensor"))

    return call


def cloud(intensity, last):
    """Forty points, in the order of their voxels. Their size fits every layout."""
    return np.array([[i / 2 - 9.9375, 3 - i / 8, -1.125, intensity, last] for i in range(40)], np.float32)


def add_sample(folder, token):
    (folder / "token.txt").write_bytes(b"\xef\xbb\xbf" + token.encode() + b"\r\n")
    save_tensor(folder / "lidar2ego.tensor", TURN[None])
    save_tensor(folder / "ego2global.tensor", (TURN + np.outer([1000, 0, 0, 0], [0, 0, 0, 1])).astype(np.float32))


def test_boxes_are_reported_best_first(find):
    report = find()
    assert (report["frame"], report["points"], len(report["active_sites"])) == ("frame", 400, 5)
    assert [(box["label"], box["class"], box["score"]) for box in report["boxes"]] == [
        ("pedestrian", 2, 0.75),
        ("truck", 1, 0.5),
    ]
    truck = report["boxes"][1]
    found = [*truck["position"], *truck["size"], truck["yaw"], *truck["velocity"]]
    assert found == pytest.approx([6, 0, -1, 2, 4, 3, -math.pi / 2, 3, 0], abs=5e-3)
    assert len(find("--conf", "0.05")["boxes"]) == 3


def test_text_has_the_boxes_and_each_stages_precision_and_time(tenon, device):
    result = tenon("bevfusion", "model", "frame", "--time", "--iterations=1", "--device", device)
    assert "frame: 2 boxes" in result.stdout
    assert all(word in result.stdout for word in ("75.0%", "pedestrian", "vtransform", "all together"))
    assert "precisions: voxelize" in result.stderr


def test_int8_applies_to_the_stages_that_have_scales(tenon, device, find, refusal):
    find("--save-stages", "floats")
    result = tenon("bevfusion", "model", "frame", "--device", device, "--precision=int8", "--save-stages", "bytes")
    assert "lidar int8" in result.stderr
    assert result.stderr.count("int8") == 1
    exact, rounded = (load_tensor(Path(folder, "0/lidar.tensor")) for folder in ("floats", "bytes"))
    assert 0.001 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.5
    assert "head.bbox.onnx' can run in int8" in refusal("--stage-precision=head=int8")
    assert "no layer of the five models can run in fp8" in refusal("--precision=fp8")
    assert "matches nothing" in refusal("--layer-precision=neck/*=fp32")


@pytest.mark.parametrize("command", ["run", "verify"])
def test_the_lidar_backbone_alone_refuses_duplicate_coordinates(tenon, command):
    save_tensor(Path("features.tensor"), np.ones((2, 5), np.float16))
    save_tensor(Path("sites.tensor"), np.array([[0, 1, 2, 3]] * 2, np.int32))
    inputs = ["--input=0=features.tensor", "--input=coordinates=sites.tensor"]
    result = tenon(command, "model/lidar.backbone.xyz.onnx", *inputs, "--device=cpu", check=False)
    assert result.returncode == 1
    assert "repeat an earlier row" in result.stderr


def test_the_lidar_backbone_alone_is_checked_on_made_up_sites(tenon):
    flags = ("--precision=fp16", "--device=cpu", "--arch=sm_80", "--kernels=generic", "--shape=coordinates=0..9000x4")
    tenon("build", "model/lidar.backbone.xyz.onnx", "-o", "lidar.engine", *flags)
    check = json.loads(tenon("inspect", "lidar.engine", "--json").stdout)["check"]
    assert (check["passed"], check["inputs"], check["error"] > 0) == (True, "seeded", True)


def test_an_error_names_its_frame_once_however_short_the_name(refusal):
    shutil.copytree(FRAME, "1")
    Image.new("RGB", (32, 18)).save("1/2-BACK.jpg")
    assert "error: '1': the image" in refusal("1")
    Path("1/2-BACK.jpg").write_bytes(b"\xff\xd8\xff")
    assert refusal("1").count("'1") == 1


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (cloud(100, 31), cloud(100, 0)),
        (cloud(0.25, 0)[:, :4], cloud(63.75, 0)),
        (cloud(100, 0.25), cloud(100, 0.25)),
        (cloud(100, 0), cloud(100, 0)),
        (cloud(100, 0.25).astype(np.float16), cloud(100, 0.25)),
    ],
    ids=["nuscenes", "kitti", "float32", "no ages", "float16"],
)
def test_a_point_files_layout_is_found(voxels, stored, expected):
    stored.tofile("points.bin")
    np.testing.assert_array_equal(voxels("--points", "points.bin"), expected)


def test_an_ambiguous_layout_needs_a_flag(refusal, voxels):
    cloud(100, 1).tofile("points.bin")
    assert "could be nuscenes or float32. Say which with --point-layout" in refusal("--points", "points.bin")
    np.testing.assert_array_equal(voxels("--points", "points.bin", "--point-layout", "nuScenes"), cloud(100, 0))
    np.testing.assert_array_equal(voxels("--points", "points.bin", "--point-layout", "float32"), cloud(100, 1))


def test_points_that_cannot_be_used_are_counted(find):
    points = cloud(100, 31)
    points[:4, 0] = [np.nan, np.inf, 1e30, -12.01]
    points.tofile("points.bin")
    report = find("--points", "points.bin", "--draw", "pictures")
    assert (report["points"], report["points_left_out"], report["active_sites"][0]) == (40, 4, 36)
    Path("points.bin").write_bytes(b"")
    assert find("--points", "points.bin")["active_sites"] == [0] * 5


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (cloud(100, 31).tobytes()[:-3], [], "fit none of the point layouts"),
        (cloud(100, 31).tobytes()[:-3], ["--point-layout=nuscenes"], "797 bytes, and a nuscenes point takes 20"),
        (b"# .PCD v0.7 - Point Cloud Data file form", [], "fit none of the point layouts"),
        (np.tile(cloud(100, 31), (501, 1)).tobytes(), [], "max_points"),
    ],
    ids=["cut", "cut, with a layout", "text", "too many"],
)
def test_a_wrong_point_file_is_refused(refusal, content, flags, message):
    Path("points.bin").write_bytes(content)
    assert message in refusal("--points", "points.bin", *flags)


def test_earlier_sweeps_are_moved_and_aged(voxels, refusal):
    (FRAME / "points.tensor").unlink()
    np.array([[-5, 0, 0, 10, 7]], np.float32).tofile(FRAME / "key.pcd.bin")
    np.save("earlier.npy", np.array([[0.5, -0.5, 0, 20, 0], [3, 0.5, 1, 30, 0]]))
    sweeps = [{"points": "../earlier.npy", "sweep2lidar": TURN.tolist(), "age": 0.25}]
    (FRAME / "sweeps.json").write_text(json.dumps(sweeps), encoding="utf-8-sig")
    np.testing.assert_array_equal(voxels(), [[-5, 0, 0, 10, 0], [0.5, 5, 1.5, 30, 0.25]])
    for change, message in [
        ({"sweep2lidar": TURN.T.tolist()}, "translation in the last column"),
        ({"sweep2lidar": TURN.ravel().tolist()}, "four lists of four"),
        ({"age": 50_000}, "from 0 to 60 seconds"),
        ({"points": "absent.bin"}, "absent.bin"),
    ]:
        (FRAME / "sweeps.json").write_text(json.dumps([sweeps[0] | change]))
        assert message in refusal()
    (FRAME / "sweeps.json").write_text(json.dumps(sweeps))
    save_tensor(FRAME / "points.tensor", cloud(100, 0.25))
    assert "Merge only single sweeps" in refusal()


def test_a_projection_that_disagrees_is_refused(refusal):
    save_tensor(FRAME / "lidar2image.tensor", load_tensor(FRAME / "lidar2image.tensor")[:, [0, 2, 1]])
    assert "'LEFT' has a lidar_to_image matrix that disagrees" in refusal()


def test_nuscenes_geometry_is_taken_only_when_asked_for(refusal):
    settings = Path("model/bevfusion.json")
    stated = json.loads(settings.read_text())
    del stated["image_mean"], stated["confidence"]
    settings.write_text(json.dumps(stated))
    assert "trained with for image_mean." in refusal()
    settings.write_text(json.dumps(stated | {"defaults": "nuscenes"}))
    refusal(status=0)
    settings.write_text(json.dumps(stated | {"defaults": "kitti"}))
    assert "The only ones" in refusal()
    settings.unlink()
    assert "give --settings nuscenes" in refusal()
    assert "make one of 1440x1440x40" in refusal("--settings", "nuscenes")


def with_gain(gain):
    """The fuser multiplies the lidar's map by `gain` and then divides it again."""
    fuser = onnx.load("model/fuser.onnx")
    eye = np.eye(16, dtype=np.float32)[:, :, None, None]
    weights = {"larger": eye * np.float32(gain), "smaller": eye / np.float32(gain)}
    fuser.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    fuser.graph.node[0].input[1] = "back"
    fuser.graph.node.insert(0, helper.make_node("Conv", ["large", "smaller"], ["back"], "shrink"))
    fuser.graph.node.insert(0, helper.make_node("Conv", ["lidar", "larger"], ["large"], "grow"))
    onnx.save(fuser, "model/fuser.onnx")


def check_of(tenon, *flags):
    tenon("bevfusion", "model", *flags, "-o", "bev.engine", "--device=cpu", "--arch=sm_80", "--kernels=generic")
    return json.loads(tenon("inspect", "bev.engine", "--json").stdout)["check"]


def test_a_build_checks_its_precision_and_widens_what_fails(tenon):
    sound = check_of(tenon)
    assert (sound["passed"], sound["inputs"], sound["widened"]) == (True, "seeded", [])
    assert check_of(tenon, "frame")["inputs"] == "given"
    with_gain(60_000)
    fragile = check_of(tenon)
    assert (fragile["passed"], fragile["widened"]) == (True, ["fuser/grow", "fuser/shrink"])
    assert not check_of(tenon, "--no-check")["checked"]


def test_a_frame_that_overflows_is_run_again_wider_or_is_an_error(tenon, gpu, find):
    with_gain(60_000)
    find("--save-stages", "exact", "--precision=fp32")
    flags = ("--kernels=generic", "--no-check", "--save-stages", "wider")
    result = tenon("bevfusion", "model", "frame", "frame", *flags, env=gpu)
    assert result.stderr.count("overflowed") == 1
    assert "'fuser/grow'" in result.stderr
    exact, wider = (load_tensor(Path(folder, "0/middle.tensor")) for folder in ("exact", "wider"))
    assert np.linalg.norm(wider - exact) < 0.01 * np.linalg.norm(exact)
    saved = tenon("bevfusion", "model", "frame", "-o", "bev.engine", *flags, env=gpu, check=False)
    assert (saved.returncode, "with this frame as its first" in saved.stderr) == (1, True)


def test_the_submission_does_not_replace_the_engine(refusal):
    assert "same file" in refusal("-o", "out", "--submission", "./out", status=2)


def test_names_may_differ_in_case_and_two_matrices_may_be_absent(find):
    find("--save-stages", "before")
    Image.open(FRAME / "1-LEFT.jpg").save(FRAME / "1-left.PNG")
    for name in ("1-LEFT.jpg", "lidar2image.tensor", "img_aug_matrix.tensor"):
        (FRAME / name).unlink()
    find("--save-stages", "after")
    before, after = (load_tensor(Path(folder, "0/middle.tensor")) for folder in ("before", "after"))
    np.testing.assert_allclose(after, before, atol=0.02)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: (FRAME / "1-LEFT.jpg").unlink(), "lacks '1-LEFT.jpg'"),
        (lambda: shutil.copy(FRAME / "1-LEFT.jpg", FRAME / "1-LEFT.png"), "several files"),
        (lambda: (FRAME / "2-BACK.jpg").write_bytes(b"\xff\xd8\xff"), "2-BACK.jpg"),
        (lambda: Image.new("RGB", (32, 18)).save(FRAME / "2-BACK.jpg"), "32 by 18"),
        (lambda: (FRAME / "points.tensor").unlink(), "lacks points.tensor"),
        (lambda: save_tensor(FRAME / "points.tensor", cloud(0, 0)[:, :4]), "floats of [N, 5]"),
        (lambda: (FRAME / "camera2lidar.tensor").unlink(), "lacks camera2lidar.tensor"),
        (lambda: save_tensor(FRAME / "camera2lidar.tensor", np.stack([TURN] * 2)), "[1, 3 cameras, 4, 4]"),
        (lambda: save_tensor(FRAME / "camera_intrinsics.tensor", np.zeros((1, 3, 4, 4), np.float32)), "singular"),
        (lambda: shutil.rmtree(FRAME), "cannot read the frame folder"),
    ],
)
def test_a_bad_frame_is_named_and_the_others_run(tenon, spoil, message):
    shutil.copytree(FRAME, "good")
    spoil()
    result = tenon("bevfusion", "model", "frame", "good", "--json", "--device", "cpu", check=False)
    assert (result.returncode, json.loads(result.stdout)["frame"]) == (1, "good")
    assert message in result.stderr


def test_a_submission_is_in_the_worlds_frame(find):
    add_sample(FRAME, "abc")
    find("--submission", "results.json")
    submission = json.loads(Path("results.json").read_text())
    assert submission["meta"]["use_lidar"]
    walker, truck, car = submission["results"]["abc"]
    assert [box["attribute_name"] for box in (walker, truck, car)] == [
        "pedestrian.standing",
        "vehicle.moving",
        "vehicle.parked",
    ]
    assert (truck["sample_token"], truck["detection_name"], truck["detection_score"]) == ("abc", "truck", 0.5)
    found = [*truck["translation"], *truck["size"], *truck["velocity"], *np.abs(truck["rotation"])]
    assert found == pytest.approx([993, 3, 1.5, 2, 4, 3, -3, 0, 0, 0, 0, 1], abs=5e-3)
    w, _, _, z = walker["rotation"]
    assert math.remainder(2 * math.atan2(z, w), math.tau) == pytest.approx(-math.pi / 2, abs=1e-3)


def test_a_submission_is_whole_or_absent(refusal):
    Path("results.json").write_text("old")
    assert "lacks token.txt" in refusal("--submission", "results.json")
    add_sample(FRAME, "abc")
    assert "in the submission already" in refusal("frame", "--submission", "results.json")
    assert Path("results.json").read_text() == "old"


def test_the_picture_shows_a_box_where_it_is(find):
    find("--draw", "pictures")
    picture = np.asarray(Image.open("pictures/frame.jpg")).astype(int)
    assert picture.shape == (480 + 1200 + 480, 1920, 3)
    # The first camera looks along y, so x is to the right. The truck's front is at x = 8, and the map ends at 13.
    middle, scale = (480 + 600, 960), 600 / 13
    front, mirrored = (picture[middle[0] + 20, middle[1] + round(x * scale)] for x in (8, -8))
    assert np.ptp(front) > 100 > np.ptp(mirrored)


@pytest.mark.parametrize(
    "flags", [["-o", "model/fuser.onnx"], ["--submission", "frame/points.tensor"], ["--draw", "frame"]]
)
def test_no_output_replaces_an_input(refusal, flags):
    assert "overwrite the input" in refusal(*flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["frame", "--points=a.bin"],
        ["--point-layout=pcd"],
        ["--conf=2"],
        ["--layers"],
        ["--arch=sm_80"],
        ["--stage-precision=fp32"],
    ],
)
def test_wrong_usage(refusal, flags):
    assert flags[-1].split("=")[0] in refusal(*flags, status=2)


def test_an_engine_holds_the_settings_and_needs_no_compiler(tenon, stand_in):
    flags = ["--device=cpu", "--arch=sm_80", "--kernels=generic", "--stage-precision=head=fp32"]
    tenon("bevfusion", "model", "-o", "bev.engine", *flags)
    shutil.rmtree("model")
    machine = stand_in(capability=80) | {"TENON_NVRTC": "absent.so"}
    result = tenon("bevfusion", "bev.engine", "frame", "--time", "--layers", "--iterations=1", "--json", env=machine)
    times = json.loads(result.stdout)["times"]
    precisions = {stage["name"]: stage["precision"] for stage in times["stages"]}
    assert (precisions["camera"], precisions["head"]) == ("fp16", "fp32")
    assert {"voxelize", "lidar", "camera", "pool"} <= {layer["stage"] for layer in times["layers"]}
    timed = {stage["name"] for stage in times["stages"] if stage["median_ms"] > 0}
    assert timed == {layer["stage"] for layer in times["layers"]}
    assert tenon("bevfusion", "bev.engine", "frame", "--precision=fp32", check=False).returncode == 2
    for command in (["bench"], ["build", "-o", "again.engine"]):
        refused = tenon(*command, "bev.engine", env=machine, check=False)
        assert refused.returncode == 1
        assert "'bev.engine' is a whole BEVFusion network. Run it with `tenon bevfusion`" in refused.stderr
