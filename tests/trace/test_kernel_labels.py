"""What profilers and debuggers see of Tenon's kernels: their names, NVTX ranges and lines."""

import re
from pathlib import Path

import numpy as np
from onnx import helper
from small_models import linear, save_model


def test_names_are_ours_and_equal_layers_share_a_kernel(tenon):
    nodes = [
        helper.make_node("Conv", [source, f"w{i}"], [f"secret{i}"], f"secret_conv{i}", pads=[1] * 4)
        for i, source in enumerate(["x", "secret0", "secret1", "secret2"])
    ]
    nodes.append(helper.make_node("MaxPool", ["secret3"], ["y"], kernel_shape=[2, 2], strides=[2, 2]))
    weights = {f"w{i}": np.full((64, 64, 3, 3), i + 1, "f2") for i in range(4)}
    save_model("m.onnx", nodes, {"x": ("f2", [1, 64, 16, 16])}, {"y": ("f2", [1, 64, 8, 8])}, weights)
    tenon("build", "m.onnx", "-o", "m.engine", "--device", "cpu", "--arch", "sm_90a", "--strip")
    images = Path("m.engine").read_bytes().split(b"\x7fELF")[1:]
    names = [re.search(rb"\.text\.(tenon_\w+)", image)[1].decode() for image in images]
    assert "tenon_pool2x2s2_max" in names
    convolutions = [name for name in names if name.startswith("tenon_conv3x3_64to64_")]
    assert 1 <= len(convolutions) < 4
    assert not any("secret" in name for name in names)


def test_ranges_name_the_run_and_each_layer(tenon, build_folder):
    listener = {"NVTX_INJECTION64_PATH": build_folder / "libtenon_stand_in_libraries.so"}
    for flags, layers in [([], 1), (["--no-graphs"], None)]:
        result = tenon("bench", linear("m.onnx", batch=2), "--iterations", 1, "--no-check", *flags, env=listener)
        ranges = [line for line in result.stderr.splitlines() if line.startswith("range ")]
        runs = ranges.count("range network")
        assert runs > 1
        assert ranges.count("range matmul 4->3 [2, 3]: product, relu") == (layers or runs)
        assert ranges.count("range ends") == len(ranges) / 2


def test_line_information_leads_to_files(tenon):
    build = ["build", linear("m.onnx", batch=2), "-o", "m.engine", "--device", "cpu", "--arch", "sm_80"]
    tenon(*build)
    assert b".debug_line" not in Path("m.engine").read_bytes()
    for _ in range(2):  # The second time, the kernel comes from the cache.
        tenon(*build, "--line-info", "my sources")
        engine = Path("m.engine").read_bytes()
        (source,) = Path("my sources").glob("kernel_*.cu")
        assert b".debug_line" in engine
        assert source.name.encode() in engine
        assert b"/tenon-sources/kernels/device" in engine
        assert b"my sources" not in engine
        assert (Path("my sources") / re.search(r'#include "(.*)"', source.read_text())[1]).is_file()
        source.unlink()
