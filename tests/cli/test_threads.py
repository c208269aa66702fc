"""A system that refuses threads."""

import resource

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from small_models import assert_refused, colour_classifier, save_model


def room_for_few_threads():
    """Each thread's stack takes an eighth of what the process may map, so that memory itself does not run out."""
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 30, resource.getrlimit(resource.RLIMIT_STACK)[1]))


def test_the_shared_pool(tenon):
    square = ("f4", [512, 512])
    save_model("m.onnx", [helper.make_node("MatMul", ["x", "x"], ["y"])], {"x": square}, {"y": square})
    np.savez("in.npz", x=np.ones((512, 512), "f4"))
    command = ["run", "m.onnx", "--inputs", "in.npz", "--device", "cpu"]
    result = tenon(*command, env={"TENON_THREADS": 64}, preexec_fn=room_for_few_threads, check=False)
    assert_refused(result, "cannot start a thread", "TENON_THREADS")


@pytest.mark.parametrize("inputs", [["a.png", "--threads", 64], ["--live", *["a.mp4"] * 500]])
def test_the_pipeline(tenon, inputs):
    Image.new("RGB", (40, 40)).save("a.png")
    command = ["classify", colour_classifier("m.onnx"), *inputs, "--device", "cpu"]
    result = tenon(*command, env={"TENON_THREADS": 1}, preexec_fn=room_for_few_threads, check=False)
    assert (result.returncode, "cannot start a thread" in result.stderr) == (1, True)
