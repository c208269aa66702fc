"""The benchmark's detectors, on small images."""

import pytest

from bench.cases import Case
from bench.engine import MAX_RELATIVE_ERROR
from bench.programs import relative_error

torch = pytest.importorskip("torch")
yolo, zoo = pytest.importorskip("bench.yolo"), pytest.importorskip("bench.zoo")

# As Ultralytics gives them for fused models, less the 16 constants that weigh a side's bins.
PARAMETERS = {"yolov8n": 3_151_888, "yolov8s": 11_156_528, "yolo11n": 2_616_232, "yolo26n": 2_408_932}


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_a_yolo_has_its_published_size(name, count):
    with torch.device("meta"):
        model = yolo.MODELS[name](640)
        assert model(torch.empty(2, 3, 640, 640)).shape == (2, 84, 8400)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n", "rt_detr"])
@torch.no_grad()
def test_the_check_passes_rounding_and_fails_another_image(name):
    case = Case(name, 2, 160)
    model, x = zoo.make(case), zoo.inputs(case)["x"]
    expected = model(x).numpy()
    assert relative_error(expected[::-1], expected) > 20 * MAX_RELATIVE_ERROR
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.weight.copy_(layer.weight.half())
            layer.register_forward_pre_hook(lambda _layer, inputs: inputs[0].half().float())
    assert 0 < relative_error(model(x).numpy(), expected) < MAX_RELATIVE_ERROR
