"""Writes a detector as CUDA-BEVFusion's five ONNX files, and a settings file."""

import copy
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from bench.bevfusion.lidar import SparseConv
from bench.bevfusion.model import Detector
from bench.bevfusion.sizes import HEAD_OUTPUTS
from bench.sparse_models import bevfusion_backbone

OPSET = 13


def lidar_model(model: Detector) -> onnx.ModelProto:
    result = bevfusion_backbone("xyz", model.sizes.settings.lidar_grid, width=model.sizes.width // 4)
    layers = [layer for layer in model.lidar.modules() if isinstance(layer, SparseConv)]
    nodes = [node for node in result.graph.node if node.op_type == "SparseConvolution"]
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    for layer, node in zip(layers, nodes, strict=True):
        weight, bias = (x.half().cpu().numpy() for x in (layer.product.weight.view(layer.shape), layer.product.bias))
        for name, array in zip(node.input[1:], (weight, bias), strict=True):
            stored[name].CopyFrom(numpy_helper.from_array(array, name))
        for attribute in node.attribute:
            if attribute.name == "input_dynamic_range":
                attribute.f = layer.product.input_range
            elif attribute.name == "weight_dynamic_ranges":
                attribute.floats[:] = np.abs(weight).max(axis=(1, 2, 3, 4)).tolist()
    return result


def write_models(model: Detector, t: dict[str, Tensor], folder: Path) -> None:
    """`t` is the model's results on some frame."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "camera.backbone": (
            model.camera,
            {"img": t["img"], "depth": t["depth"]},
            ["camera_feature", "camera_depth_weights"],
        ),
        "camera.vtransform": (model.vtransform, {"feat_in": t["feat_in"]}, ["feat_out"]),
        "fuser": (model.fuser, {"camera": t["feat_out"], "lidar": t["lidar"]}, ["middle"]),
        "head.bbox": (model.head, {"middle": t["middle"]}, list(HEAD_OUTPUTS)),
    }
    for name, (network, inputs, outputs) in files.items():
        ports = {"input_names": list(inputs), "output_names": outputs}
        arguments, path = tuple(x.cpu().contiguous() for x in inputs.values()), str(folder / f"{name}.onnx")
        # The tracing exporter, which made the published files, warns of its age and of every static size.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(copy.deepcopy(network).cpu(), arguments, path, **ports, opset_version=OPSET, dynamo=False)
    onnx.save(lidar_model(model), folder / "lidar.backbone.xyz.onnx")
    (folder / "bevfusion.json").write_text(model.sizes.settings.to_json())
