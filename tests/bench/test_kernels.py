import onnx
import onnxruntime
import pytest

from bench import kernels
from bench.kernel_cases import kernel_cases
from bench.programs import tenon_outputs

CASES = kernel_cases(side=64)


@pytest.mark.parametrize("name", CASES)
def test_each_model_computes_what_onnx_runtime_does(name, program, tmp_path):
    case, path = CASES[name], tmp_path / "model.onnx"
    onnx.save(case.model(), path)
    (expected,) = onnxruntime.InferenceSession(path).run(None, case.inputs)
    actual = tenon_outputs(program, path, case.inputs, "--device=cpu")["y"]
    assert abs(actual - expected).max() <= case.error_limit * abs(expected).max()


@pytest.mark.parametrize("name", CASES)
def test_the_reference_accepts_a_right_output_and_no_other(name):
    pytest.importorskip("torch")
    case, peer = CASES[name], kernels.Peer("cpu")
    (output,) = onnxruntime.InferenceSession(case.model().SerializeToString()).run(None, case.inputs)
    assert peer.error(case, output) <= case.error_limit
    output.flat[-1] += abs(output).max() / 10
    assert peer.error(case, output) > case.error_limit


def test_a_row_shows_its_share_or_its_failure():
    row = {"title": "Scan", "peer": "copy"}
    timed = row | {"median_ms": 0.2, "bytes_per_second": 2.7e12, "share": 0.9}
    assert kernels.row_line(timed) == "| Scan | 0.200 | 2700 | - | 90% | copy | - | - |"
    assert kernels.row_line(row | {"failure": "wrong output"}) == "| Scan | failed | - | - | - | copy | - | - |"
