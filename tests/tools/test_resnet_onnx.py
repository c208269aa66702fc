import numpy as np
import onnx
import onnxruntime
import pytest

from tools.resnet_onnx import resnet_model


def checkpoint(filter_sizes):
    """A ResNet two channels wide, with one block in each stage."""
    generator, weights = np.random.default_rng(0), {}

    def add(conv, norm, inputs, size):
        weights[f"{conv}.weight"] = generator.uniform(0, 0.3, (2, inputs, size, size))
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = generator.uniform(0.5, 1, 2)

    add("conv1", "bn1", 3, 7)
    for stage in range(1, 5):
        for index, size in enumerate(filter_sizes, 1):
            add(f"layer{stage}.0.conv{index}", f"layer{stage}.0.bn{index}", 2, size)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 2, 1)
    weights |= {"fc.weight": generator.uniform(0, 1, (5, 2)), "fc.bias": np.zeros(5)}
    return {name: values.astype(np.float32) for name, values in weights.items()}


@pytest.mark.parametrize(("filter_sizes", "strided"), [((3, 3), "conv1"), ((1, 3, 1), "conv2")])
def test_every_weight_is_used_and_the_first_3x3_strides(filter_sizes, strided):
    weights = checkpoint(filter_sizes)
    model = resnet_model(weights)
    onnx.checker.check_model(model, full_check=True)
    assert {tensor.name for tensor in model.graph.initializer} == set(weights)
    nodes = [node for node in model.graph.node if node.op_type == "Conv" and node.name.startswith("layer2")]
    halving = [node.name for node in nodes if onnx.helper.get_node_attr_value(node, "strides") == [2, 2]]
    assert halving == [f"layer2.0.{strided}", "layer2.0.downsample.0"]


def test_fp16_weights_give_nearly_the_same_logits():
    image = np.random.default_rng(1).random((3, 3, 224, 224), np.float32)
    models = (resnet_model(checkpoint((3, 3)), fp16_weights).SerializeToString() for fp16_weights in (False, True))
    exact, rounded = (onnxruntime.InferenceSession(model).run(None, {"image": image})[0] for model in models)
    assert exact.shape == (3, 5)
    np.testing.assert_allclose(rounded, exact, rtol=5e-3)
