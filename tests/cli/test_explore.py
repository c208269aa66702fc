import json
import os
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from pages import data_of, in_browser, timed_in_browser
from small_models import assert_refused, save_model

node = helper.make_node
MARKUP = '</script><img src=x onerror="throw 1"><!--\'&\u2028'
ARCH = ("--device", "cpu", "--arch", "sm_80")
EVERY_VIEW = """
    const counts = {};
    for (const view of ["graph", "layers", "roofline", "memory"]) {
      click(byId("tab-" + view));
      counts[view] = all(view === "roofline" ? "#view circle" : "#view [data-layer]").length;
      if (/NaN|undefined|Infinity/.test(byId("view").innerHTML)) faults.push(view + " shows a missing number");
    }
    click(byId("tab-graph"));
    const boxes = all(".graph rect").map((box) => box.getBoundingClientRect());
    const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    counts.overlapping = boxes.filter((a) => boxes.some((b) => meet(a, b))).length;
"""


@pytest.fixture
def branches():
    """Two convolutions fill a concatenation, whose first half a third one reads."""
    nodes = [
        node("Conv", ["x", "w"], ["a"], "first", pads=[1] * 4),
        node("Conv", ["a", "w"], ["b"], MARKUP, pads=[1] * 4),
        node("Conv", ["a", "v"], ["c"], "third"),
        node("Sigmoid", ["c"], ["gate"], "gate"),
        node("Concat", ["a", "b"], ["both"], "join", axis=1),
        node("MaxPool", ["both"], ["y"], "pool", kernel_shape=[2, 2]),
    ]
    weights = {"w": np.full((16, 16, 3, 3), 0.01, np.float32), "v": np.full((16, 16, 1, 1), 0.1, np.float32)}
    outputs = {"y": ("f4", None), "c": ("f4", None), "gate": ("f4", None)}
    return save_model("net.onnx", nodes, {"x": ("f4", [1, 16, 8, 8])}, outputs, weights)


@pytest.fixture
def gpu(device, stand_in):
    return (stand_in(capability=80) if device == "cpu" else {}) | {"TENON_TUNE_SHORTLIST": 1}


def layer_with(engine, name):
    return next(layer for layer in engine["layers"] if name in layer["nodes"] and not layer["name"].startswith("copy"))


def test_without_a_gpu_all_but_the_times(tenon, branches, no_driver):
    tenon("build", branches, "-o", "e", *ARCH, "--precision", "fp16")
    assert "without times" in tenon("explore", "e", "-o", "page.html", env=no_driver).stderr
    (engine,) = data_of("page.html")["engines"]
    first, second, third, pool = (layer_with(engine, name) for name in ("first", MARKUP, "third", "pool"))
    writers = {
        name: [engine["layers"][i] for i in layer["tensors"][1]["writers"]]
        for name, layer in [("third", third), ("pool", pool)]
    }
    assert writers == {"third": [first], "pool": [first, second]}
    assert layer_with(engine, "gate")["remarks"] == ["not fused with 'third': its result is an output"]
    for layer in engine["layers"]:
        assert layer["us"] is None
        assert layer["method"] == layer["variant"].split()[0]
        assert layer["registers"] > 0
        assert 0 < layer["occupancy"] <= 1
        assert "struct Problem" in engine["kernels"][layer["kernel"]]["source"]
    assert all(b["offset"] + b["bytes"] <= engine["arenaBytes"] for b in engine["buffers"] if b["space"] == "arena")
    assert "<img" not in Path("page.html").read_text(encoding="utf-8")

    tenon("build", "e", "-o", "stripped", *ARCH, "--strip")
    assert b"struct Problem" not in Path("stripped").read_bytes()
    tenon("explore", "stripped", "-o", "page.html", "--device", "cpu")
    assert {kernel["source"] for kernel in data_of("page.html")["engines"][0]["kernels"]} == {""}


def test_layers_are_ranked_by_time_lost(tenon, branches, gpu):
    result = json.loads(tenon("explore", branches, "-o", "page.html", "--iterations", "3", "--json", env=gpu).stdout)
    lost = [layer["lost_ms"] for layer in result["ranking"]]
    assert len(lost) == result["kernels"]
    assert lost == sorted(lost, reverse=True)
    (engine,) = data_of("page.html")["engines"]
    for layer in result["ranking"]:
        peak = engine["flopsPerUs"][layer["precision"]]
        least_ms = max(layer.get("flops", 0) / peak, layer["bytes"] / engine["bytesPerUs"]) / 1000
        assert layer["lost_ms"] == pytest.approx(max(0, layer["median_ms"] - least_ms))


def test_a_profile_of_tensorrts_is_matched_by_its_nodes(tenon, branches):
    names = ["Reformatting CopyNode for Input Tensor 0 to first", "first", "third + PWN(gate, other)", "pool"]
    profile = [{"count": 3}] + [{"name": name, "averageMs": 0.002 * i} for i, name in enumerate(names)]
    Path("profile.json").write_text(json.dumps(profile, indent=1), encoding="utf-8-sig")
    tenon("explore", branches, "profile.json", "-o", "page.html", *ARCH)
    data = data_of("page.html")
    (engine,), comparison = data["engines"], data["comparison"]
    assert [layer["us"] for layer in comparison["layers"]] == [0, 2, 4, 6]
    groups = {
        tuple(group["second"]): {name for i in group["first"] for name in engine["layers"][i]["nodes"]}
        for group in comparison["groups"]
    }
    assert (groups[0,], groups[2,], groups[3,]) == (set(), {"third", "gate"}, {"pool"})


def test_bad_input(tenon, branches):
    def refused(*arguments):
        return tenon("explore", *arguments, check=False)

    tenon("build", branches, "-o", "e", *ARCH)
    assert_refused(refused("e"), "-o", status=2)
    assert_refused(refused("e", "e", "e", "-o", "p"), "at most one", status=2)
    assert_refused(refused("e", "-o", "p", "--precision", "fp16"), "settled", status=2)
    assert_refused(refused("e", "-o", "p", "--line-info", "sources"), "settled", status=2)
    assert_refused(refused("e", "-o", "e"), "overwrite")
    assert_refused(refused("e", "-o", "p", "--arch", "sm_75"), "sm_80")
    assert_refused(refused(branches, "-o", "p", "--device", "cpu"), "--arch")
    for text in ["[", "[]", "{}", '[{"name": "a"}]', '[{"name": "a", "medianMs": -1}]', "[3]"]:
        Path("bad.json").write_text(text)
        assert_refused(refused("e", "bad.json", "-o", "p", "--device", "cpu"), "bad.json")
    assert not Path("p").exists()


def test_the_page_in_a_browser(tenon, branches, gpu):
    tenon("build", branches, "-o", "half", "--precision", "fp16", env=gpu)
    tenon("explore", branches, "half", "-o", "page.html", "--iterations", "3", env=gpu)
    engine = data_of("page.html")["engines"][0]
    script = """
        const compared = all("#view tbody tr").length;
        %s
        const camera = () => all(".graph > g")[0].getAttribute("transform");
        const cameras = [camera()], surface = all(".graph")[0];
        surface.dispatchEvent(new WheelEvent("wheel", {deltaY: -100}));
        cameras.push(camera());
        surface.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 30}));
        cameras.push(camera());

        const fills = () => all(".graph [data-layer] rect").map((box) => box.getAttribute("fill")).join();
        const before = fills();
        byId("colour").value = "time";
        byId("colour").dispatchEvent(new Event("change"));
        const recoloured = fills() !== before;

        click(byId("tab-layers"));
        const head = all("#view th").find((th) => th.textContent === "Registers");
        click(head);
        const registers = all("#view tbody tr").map((row) => Number(row.cells[head.cellIndex].textContent));

        byId("search").value = "ONERROR";
        byId("search").dispatchEvent(new Event("input"));
        byId("search").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
        return {counts, compared, cameras, recoloured, registers, details: byId("details").textContent,
                shown: all("#view tbody tr").filter((row) => row.offsetHeight).length,
                loaded: performance.getEntriesByType("resource").length + document.images.length};
    """
    seen = in_browser("page.html", script % EVERY_VIEW)
    count = len(engine["layers"])
    assert (seen["counts"]["graph"], seen["counts"]["layers"], seen["counts"]["overlapping"]) == (count, count, 0)
    assert seen["counts"]["memory"] == sum(buffer["space"] == "arena" for buffer in engine["buffers"])
    assert seen["compared"] == len(data_of("page.html")["comparison"]["groups"])
    assert len(set(seen["cameras"])) == 3
    assert seen["recoloured"]
    assert seen["registers"] == sorted((layer["registers"] for layer in engine["layers"]), reverse=True)
    assert (seen["shown"], seen["loaded"]) == (1, 0)
    assert MARKUP in seen["details"]
    assert "struct Problem" in seen["details"]


def test_two_thousand_layers_open_in_three_seconds(tenon):
    nodes = []
    for i in range(1000):
        nodes += [node("Softmax", [f"x{i}"], [f"s{i}"]), node("MatMul", [f"s{i}", f"x{i // 10 * 10}"], [f"x{i + 1}"])]
    save_model("deep.onnx", nodes, {"x0": ("f4", [8, 8])}, {"x1000": ("f4", [8, 8])})
    tenon("explore", "deep.onnx", "-o", "page.html", *ARCH, "--precision", "fp32")
    script = 'document.body.offsetHeight; return all(".graph [data-layer]").length;'
    layers, seconds = timed_in_browser("page.html", script)
    assert layers == 2000
    assert 0 < seconds < 3


@pytest.mark.parametrize("name", ["resnet50", "yolov8n"])
def test_real_models(tenon, name):
    model = Path(os.environ.get("TENON_TEST_MODELS", "absent"), f"{name}.onnx")
    if not model.is_file():
        pytest.skip(f"needs outside data: {model.name} in the folder TENON_TEST_MODELS")
    tenon(
        "explore", model, "-o", "page.html", "--device", "cpu", "--arch", "sm_90a", "--precision", "fp16", timeout=900
    )
    layers = data_of("page.html")["engines"][0]["layers"]
    counts = in_browser("page.html", EVERY_VIEW + "return counts;")
    assert (counts["graph"], counts["layers"], counts["overlapping"]) == (len(layers), len(layers), 0)
    assert counts["roofline"] == sum(layer["flops"] > 0 for layer in layers)
    assert counts["memory"] > 0
