from xml.etree import ElementTree

import pytest

from bench import chart


def row(model, batch, tenon_ms, peer_ms, kernel_set="best"):
    times = {"median_ms": tenon_ms, "pytorch_ms": {"compile": peer_ms}}
    return {"model": model, "batch": batch, "kernel_set": kernel_set, **times}


def test_bars_are_as_long_as_the_speed_ups():
    rows = [row("resnet50", 1, 0.1, 0.3), row("resnet50", 64, 2, 3), row("vit_b16", 1, 1, 0.5)]
    left_out = [row("resnet50", 1, 0.2, 0.3, "portable"), row("yolov8n", 1, 0.2, None), row("yolov8s", 1, None, 1)]
    picture = ElementTree.fromstring(chart.svg({"gpu": "<A&B>", "rows": rows + left_out}))
    unit = float(picture.find("{*}line").get("x1")) - chart.LEFT
    assert [float(bar.get("width")) / unit for bar in picture.findall("{*}rect")] == pytest.approx([3, 1.5, 0.5], 1e-2)
    words = [text.text for text in picture.findall("{*}text")]
    assert {"ResNet-50", "3.00x", "batch 64, 2.000 ms", "ViT-B/16", "0.50x"} <= set(words)
    assert "<A&B>" in words[1] and "YOLOv8n" not in words
