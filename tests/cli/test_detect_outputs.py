"""Pictures, videos, COCO results and mAP."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from detectors import NAMES, columns, crowded_rows, fixed_detector, metadata_of
from PIL import Image
from small_models import assert_refused, json_lines

# In a 128x64 image, a dog from (20, 24) to (100, 60).
DOG = [30, 37, 40, 18, 0, 0.9, 0]
DOG_LINE = "1 0.46875 0.65625 0.625 0.5625"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    Path("truth").mkdir()
    Image.new("RGB", (128, 64)).save("7.png")
    fixed_detector("m.onnx", columns([DOG]), metadata=metadata_of())


@pytest.fixture
def detect(tenon, device):
    return lambda *arguments, **options: tenon("detect", "m.onnx", *arguments, "--device", device, **options)


def test_pictures(detect):
    Path("more").mkdir()
    shutil.copy("7.png", "more/7.png")
    detect("7.png", "more", "--draw", "out/new")
    assert sorted(path.name for path in Path("out/new").iterdir()) == ["7-2.jpg", "7.jpg"]
    lit = np.asarray(Image.open("out/new/7.jpg")).max(axis=2) > 100
    assert lit[24:60, [20, 99]].all() and lit[[24, 59], 20:100].all()
    assert lit[12:24, 20:70].mean() > 0.6, "the label"
    assert not lit[27:57, 23:97].any() and not lit[:, :18].any()


def test_no_output_replaces_an_input(detect):
    Path("truth.json").write_text("{}")
    assert_refused(detect("7.png", "--draw", ".", check=False), "overwrite")
    for name in ("7.png", "m.onnx", "truth.json"):
        assert_refused(detect(".", "--truth", "truth.json", "--coco", name, check=False), "overwrite")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_video(detect):
    subprocess.run(["ffmpeg", "-v", "error", "-loop", "1", "-i", "7.png", "-frames:v", "5", "clip.avi"], check=True)
    lines = json_lines(detect("clip.avi", "7.png", "--draw", "out", "--json"))
    assert [line.get("frame") for line in lines] == [0, 1, 2, 3, 4, None]
    command = ["ffmpeg", "-v", "error", "-i", "out/clip.mp4", "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    frames = np.frombuffer(subprocess.run(command, check=True, capture_output=True).stdout, "u1").reshape(5, 64, 128)
    assert frames[:, 30:55, 20].min() > frames[:, 30:55, 30:90].max()


def test_ctrl_c_leaves_whole_lines_and_the_old_results(program):
    Path("list.txt").write_text("7.png\n" * 100_000)
    Path("results.json").write_text("old")
    command = [program, "detect", "m.onnx", "list.txt", "--json", "--coco", "results.json", "--device", "cpu"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        lines = [process.stdout.readline()]
        process.send_signal(signal.SIGINT)
        lines += process.stdout.readlines()
    assert process.returncode == -signal.SIGINT
    assert len(lines) < 100_000 and all(json.loads(line)["detections"] for line in lines)
    assert Path("results.json").read_text() == "old"


def test_an_unreadable_image_does_not_stop_the_rest(detect):
    Path("cut.png").write_bytes(Path("7.png").read_bytes()[:40])
    result = detect("cut.png", "7.png", "--json", "--coco", "results.json", check=False)
    assert result.returncode == 1 and "cut.png" in result.stderr
    assert [line["image"] for line in json_lines(result)] == ["7.png"]
    assert len(json.loads(Path("results.json").read_text())) == 1


def test_coco_results(detect):
    shutil.copy("7.png", "street.png")
    detect("7.png", "street.png", "--coco", "results.json")
    found = {"category_id": 2, "bbox": [20, 24, 80, 36], "score": 0.9}
    assert json.loads(Path("results.json").read_text()) == [{"image_id": 7} | found, {"image_id": "street"} | found]
    detect("7.png", "--coco", "results.json", "--conf", 1)
    assert json.loads(Path("results.json").read_text()) == []


def test_coco_classes_get_their_category_ids(detect):
    rows = [[30, 37, 40, 18, *(np.arange(80) == index) * (1 - index / 200)] for index in (0, 10, 11, 24, 60, 79)]
    fixed_detector("m.onnx", columns(rows), metadata=metadata_of(names=["person", *range(78), "toothbrush"]))
    detect("7.png", "--coco", "results.json")
    assert [one["category_id"] for one in json.loads(Path("results.json").read_text())] == [1, 11, 13, 27, 67, 90]


@pytest.mark.parametrize(
    "text",
    [
        DOG_LINE,
        "\ufeff\r\n" + DOG_LINE.replace(" ", " \t").replace("1", "1.0", 1) + " \r\n\r\n",
        "1 0.15625 0.375 0.78125 0.5 0.5 0.9375",
    ],
)
def test_yolo_labels_as_people_save_them(detect, text):
    Path("truth/7.txt").write_bytes(text.encode())
    Path("truth/8.txt").touch()
    for name in ("8.png", "9.png"):
        shutil.copy("7.png", name)
    result = detect("8.png", "7.png", "9.png", "--truth", "truth")
    assert result.stdout.splitlines()[-1].split() == ["all", "boxes", "in", "3", "images", "1", "50.00", "50.0", "50.0"]
    assert "1 of 3 images have no label file" in result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DOG_LINE + "\n\n1 60 42 80 36", ["line 3", "not pixels"]),
        ("3 0.5 0.5 0.1 0.1", ["class is 3"]),
        ("dog 0.5 0.5 0.1 0.1", ["'dog' is not a number"]),
        (DOG_LINE + " 0.9", ["5 numbers"]),
        ("", ["no object"]),
    ],
)
def test_faulty_yolo_labels(detect, text, words):
    Path("truth/7.txt").write_text(text)
    assert_refused(detect("7.png", "--truth", "truth", check=False), *words)


def test_yolo_labels_go_by_name_in_any_letter_case(detect):
    shutil.copy("7.png", "Dog.png")
    Path("truth/dog.TXT").write_text("0" + DOG_LINE[1:])
    Path("truth/classes.txt").write_text("DOG\r\ncow\r\n")
    assert json_lines(detect("Dog.png", "--truth", "truth", "--json"))[-1]["map"] == 1


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ({"7.txt": "2" + DOG_LINE[1:]}, ["from 1"]),
        ({"7.txt": "\n".join(["0" + DOG_LINE[1:]] * 10)}, ["another order", "classes.txt"]),
        ({"7.txt": DOG_LINE, "classes.txt": "dog\ncow"}, ["'cow'"]),
        ({"7.txt": DOG_LINE, "008.txt": DOG_LINE, "009.txt": DOG_LINE}, ["2 of 3 images", "for no image"]),
    ],
)
def test_yolo_labels_that_fit_only_in_part(detect, texts, words):
    for name, text in texts.items():
        Path("truth", name).write_text(text)
    others = [shutil.copy("7.png", name) for name in ("8.png", "9.png") if "008.txt" in texts]
    assert_refused(detect("7.png", *others, "--truth", "truth", check=False), *words)


def test_two_images_never_share_a_truth(detect):
    Path("truth/7.txt").write_text(DOG_LINE)
    assert_refused(detect("7.png", shutil.copy("7.png", "truth"), "--truth", "truth", check=False), "for both")


def coco_file(names=NAMES, file_name="7.png"):
    return {
        "images": [{"id": "x", "file_name": file_name}],
        "categories": [{"id": 10 + index, "name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": "x", "category_id": 11, "bbox": [20, 24, 80, 36]}],
    }


@pytest.mark.parametrize(
    "truth",
    [coco_file(), coco_file(["pets", "Dog"]), coco_file(["cat", "hound", "lamp"]), coco_file(NAMES, "a\\7.png")],
)
def test_coco_categories_match_by_name_or_order(detect, truth):
    Path("truth.json").write_text(json.dumps(truth), "utf-8-sig")
    assert json_lines(detect("7.png", "--truth", "truth.json", "--json"))[-1]["map"] == 1


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        (coco_file(["cat", "cow"]), ["'cow'", "--labels"]),
        (coco_file(["dog", "cow", "cat"]), ["'cow'"]),
        (coco_file(file_name="8.png"), ["does not list", "'7.png'"]),
        ([{"image_id": 7}], ["not a COCO annotation file"]),
    ],
)
def test_faulty_coco_files(detect, truth, words):
    Path("truth.json").write_text(json.dumps(truth))
    assert_refused(detect("7.png", "--truth", "truth.json", "--coco", "results.json", check=False), *words)
    assert not Path("results.json").exists()


def test_map_agrees_with_pycocotools(detect):
    coco, evaluation = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    rows, random = crowded_rows(1, 900, 3), np.random.default_rng(2)
    fixed_detector("m.onnx", rows.T, metadata=metadata_of())
    truth = coco_file() | {"images": [], "annotations": []}
    for image in range(8):
        Image.new("RGB", (64, 64)).save(f"truth/{image}.png")
        truth["images"].append({"id": image, "file_name": f"{image}.png"})
        for x, y, width, height in rows[random.integers(900, size=5 * image), :4].tolist():
            truth["annotations"].append(
                {
                    "id": len(truth["annotations"]) + 1,
                    "image_id": image,
                    "category_id": 10 + int(random.integers(3)),
                    "bbox": [x - width / 2 + random.normal(), y - height / 2 + random.normal(), width, height],
                    "area": width * height,
                    "iscrowd": int(random.random() < 0.1),
                }
            )
    Path("truth.json").write_text(json.dumps(truth))
    flags = ["--truth", "truth.json", "--coco", "results.json", "--iou", 0.8, "--max-detections", 1000]
    *images, ours = json_lines(detect("truth", "--json", *flags))
    assert len(images[0]["detections"]) > 300, "more than the 100 of a class that count"

    known = coco.COCO("truth.json")
    theirs = evaluation.COCOeval(known, known.loadRes("results.json"), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert theirs.stats[0] > 0.01
    assert [ours["map"], ours["map50"], ours["map75"]] == pytest.approx(theirs.stats[:3], abs=1e-6)
