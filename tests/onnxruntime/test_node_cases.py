"""ONNX's cases for its operators give the same bits through the provider as through Tenon alone.

A sample runs by default, and TENON_ALL_NODE_CASES=1 runs them all.
"""

import os
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

STEP = 1 if os.environ.get("TENON_ALL_NODE_CASES") else 7
NUMPYS_TYPES = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
}


def outcome(case, package, usual, open_session):
    graph, content = case.model.graph, case.model.SerializeToString()
    if any(port.type.tensor_type.elem_type not in NUMPYS_TYPES for port in (*graph.input, *graph.output)):
        return "not NumPy's types"
    if any(word in case.name for word in ("bernoulli", "training_dropout")):
        return "random"
    values = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0]]
    inputs = {port.name: np.array(value) for port, value in zip(graph.input, values, strict=True)}
    try:
        # Such as a model of an opset that it does not know yet.
        onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession(
            onnxruntime.SessionOptions(), content, False, False
        )
    except Exception:
        return "ONNX Runtime cannot read"
    try:
        alone = package.load(case.model, **usual)(inputs)
    except package.Error as error:
        shared = shared_outcome(case, inputs, open_session)
        return (
            "fails in the run, as Tenon alone does"
            if "outside its range" in shared and str(error) in shared
            else shared
        )
    expected = [alone[port.name] for port in graph.output] if isinstance(alone, dict) else [alone]
    try:
        actual = open_session(case.model).run(None, inputs)
    except Exception as error:
        return f"WRONG: {error}"
    return "equal" if all(map(is_equal, actual, expected)) else "WRONG: other results"


def is_equal(a, b):
    return a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


def shared_outcome(case, inputs, open_session):
    """What Tenon alone refuses must run as it does without the provider."""
    try:
        alone = onnxruntime.InferenceSession(case.model.SerializeToString(), providers=["CPUExecutionProvider"])
        expected = alone.run(None, inputs)
    except Exception:
        return "neither runs"
    try:
        for a, b in zip(open_session(case.model, shares=True).run(None, inputs), expected, strict=True):
            np.testing.assert_allclose(a, b, case.rtol, case.atol, strict=True)
    except Exception as error:
        return f"WRONG: {error}"
    return "shared with ONNX Runtime"


def test_the_cases(package, usual, open_session):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(collect_testcases(None), key=lambda case: case.name)[::STEP]
    outcomes = {case.name: outcome(case, package, usual, open_session) for case in cases}
    counts = Counter(outcomes.values())
    print(counts)
    wrong = [f"{name}: {text}" for name, text in outcomes.items() if text.startswith("WRONG")]
    assert not wrong, "\n".join(wrong)
    assert counts["equal"] > len(cases) / 2
