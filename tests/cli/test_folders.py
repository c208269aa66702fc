"""Nothing in a folder goes without a word."""

from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image
from small_models import colour_classifier, json_lines, save_model


def save(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 40), "red").save(path, {"mpo": "JPEG", "tga": "TGA"}.get(path[-3:], "PNG"))


def test_each_file_gives_a_result_an_error_or_a_notice(tenon):
    for name in ("a.mpo", "b.tga", "c.xyz", "d", ".e.png", "f/1.txt", "f/2.txt"):
        save(f"in/{name}")
    Path("in/g").symlink_to("f")
    result = tenon("classify", colour_classifier("m.onnx"), "in", "--json", "--device", "cpu", check=False)
    assert (result.returncode, [line["image"] for line in json_lines(result)]) == (1, ["in/a.mpo"])
    assert "error: 'in/b.tga' is not a JPEG" in result.stderr
    (notice,) = (line for line in result.stderr.splitlines() if "passed over" in line)
    for words in (
        "'in/c.xyz'",
        "'in/d' (no extension)",
        "'in/.e.png' (hidden)",
        "2 like 'in/f/1.txt'",
        "'in/g' (already",
    ):
        assert words in notice


def test_calibration_follows_links_and_says_what_it_leaves(tenon):
    for name in ("store/a.png", "store/b.png", "store/c.tif"):
        save(name)
    Path("samples").mkdir()
    Path("samples/linked").symlink_to("../store")
    Path("store/loop").symlink_to("../samples")
    nodes = [helper.make_node("Conv", ["x", "a"], ["wide"]), helper.make_node("Conv", ["wide", "b"], ["y"])]
    weights = {"a": np.ones((32, 3, 1, 1), "f4"), "b": np.ones((32, 32, 1, 1), "f4")}
    save_model("m.onnx", nodes, {"x": ("f4", [1, 3, 8, 8])}, {"y": ("f4", [1, 32, 8, 8])}, weights)
    result = tenon("quantize", "m.onnx", "--calibration", "samples", "-o", "q.onnx", "--device", "cpu")
    assert "passed over 'samples/linked/c.tif'" in result.stderr
