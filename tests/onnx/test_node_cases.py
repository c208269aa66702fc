"""ONNX's own cases for its operators, at ONNX's own tolerances."""

import fnmatch
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_models import assert_same, run_model

# An .npz file cannot hold bfloat16.
PLAIN_TYPES = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
TRAINING_OR_RANDOM = re.compile(r"training_dropout|adagrad|adam|momentum|bernoulli")


def is_plain(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    plain = all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in ports)
    return plain and not TRAINING_OR_RANDOM.search(case.name)


def read_known_failures():
    """Patterns of names, each with the reason that heads its paragraph."""
    reasons = {}
    for paragraph in Path(__file__).with_name("known_failures.txt").read_text(encoding="utf-8").split("\n\n"):
        lines = paragraph.splitlines()
        reason = " ".join(line.removeprefix("# ") for line in lines if line.startswith("#"))
        assert reason, f"no reason is given for {lines}"
        reasons.update((line, reason) for line in lines if not line.startswith("#"))
    return reasons


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
    CASES = {case.name: case for case in collect_testcases(None) if is_plain(case)}
KNOWN_FAILURES = read_known_failures()
IS_OLDER_ONNX = tuple(int(part) for part in onnx.__version__.split(".")[:2]) < (1, 24)
if IS_OLDER_ONNX:
    CORRECTED = ["test_maxunpool_export_with_output_shape", "test_resize_downsample_scales_*_align_corners"]
    KNOWN_FAILURES |= dict.fromkeys(CORRECTED, "onnx 1.24 corrected the expected values")


def marked(name):
    reasons = [reason for pattern, reason in KNOWN_FAILURES.items() if fnmatch.fnmatchcase(name, pattern)]
    marks = [pytest.mark.xfail(reason=reason, strict=True, raises=(AssertionError, RuntimeError)) for reason in reasons]
    return pytest.param(name, marks=marks)


def by_name(ports, values):
    arrays = (onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values)
    return dict(zip((port.name for port in ports), arrays, strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all the cases, since making thousands is slow."""
    return tmp_path_factory.mktemp("cases")


@pytest.mark.parametrize("name", [marked(name) for name in sorted(CASES)])
def test_case(tenon, device, folder, name):
    case = CASES[name]
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        actual = run_model(tenon, device, folder, case.model, by_name(graph.input, inputs))
        assert_same(actual, by_name(graph.output, outputs), case.rtol, case.atol)


@pytest.mark.skipif(IS_OLDER_ONNX, reason="the list is for the newest cases")
def test_every_known_failure_is_a_case():
    assert [pattern for pattern in KNOWN_FAILURES if not fnmatch.filter(CASES, pattern)] == []
