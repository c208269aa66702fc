from xml.etree import ElementTree

import pytest

from bench import chart, table
from bench.programs import ROOT


def row(model, batch, tenon_ms, peer_ms, kernel_set="best"):
    times = {"median_ms": tenon_ms, "pytorch_ms": {"compile": peer_ms}}
    return {"model": model, "batch": batch, "kernel_set": kernel_set, **times}


def section(suite, rows, gpu="<A&B>"):
    begin, end = table.markers(suite)
    return f"{begin}\n{table.markdown({'gpu': gpu, 'cpu_cores': 1, 'tenon': 'tenon 1', 'rows': rows})}\n{end}\n"


def test_bars_are_as_long_as_the_speed_ups():
    rows = [row("resnet50", 1, 0.1, 0.3), row("resnet50", 64, 2, 3), row("vit_b16", 1, 1, 0.5)]
    left_out = [row("resnet50", 1, 0.2, 0.3, "portable"), row("yolov8n", 1, 0.2, None), row("yolov8s", 1, None, 1)]
    picture = ElementTree.fromstring(chart.svg(section("main", rows + left_out)))
    unit = float(picture.find("{*}line").get("x1")) - chart.LEFT
    assert [float(bar.get("width")) / unit for bar in picture.findall("{*}rect")] == pytest.approx([3, 1.5, 0.5], 1e-2)
    words = [text.text for text in picture.findall("{*}text")]
    assert {"ResNet-50", "3.00x", "batch 64, 2.000 ms", "ViT-B/16", "0.50x"} <= set(words)
    assert "<A&B>" in words[1] and "YOLOv8n" not in words


def test_the_slowest_model_of_any_suite_is_named():
    page = section("main", [row("resnet50", 1, 1, 3), row("resnet50", 64, 1, 1.1, "portable")])
    assert "is ResNet-50: 3.00x at batch 1<" in chart.svg(page)
    page += section("others", [row("torchvision.vgg16", 1, 1, 10), row("torchvision.vgg16", 8, 1, 1.25)])
    assert "is VGG-16: 1.25x at batch 8<" in chart.svg(page)
    page += section("transformers", [row("lstm", 16, 1, 0.75)], "Another GPU")
    assert "is BiLSTM: 0.75x at batch 16 on one Another GPU<" in chart.svg(page)
    assert len(ElementTree.fromstring(chart.svg(page)).findall("{*}rect")) == 1


def test_the_readme_shows_the_published_tables():
    assert (ROOT / "docs" / "speed.svg").read_text() == chart.svg((ROOT / "docs" / "performance.md").read_text())
