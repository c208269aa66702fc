"""Exports one case: python -m bench.export CASE KIND FOLDER

CASE is such as resnet50-64. KIND is `static` (the model, its inputs and its expected output) or `dynamic` (the model).
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bench import zoo
from bench.cases import Case


def write_onnx(
    model: nn.Module, inputs: dict[str, Tensor], outputs: list[str], axes: dict[str, dict[int, str]], path: Path
) -> None:
    """`axes` names each input's dynamic axes. The file appears whole or not at all."""
    partial = path.with_name(path.name + ".partial")
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(model, tuple(inputs.values()), str(partial), **names, opset_version=17, dynamo=False)
    partial.replace(path)


def export_static(case: Case, folder: Path) -> None:
    if case.architecture == "eva02":
        os.environ["TIMM_FUSED_ATTN"] = "0"  # The tracer fails on its call of PyTorch's fused attention.
    model, inputs = zoo.make(case), zoo.inputs(case)
    # The exporter runs the model to trace it, and that run's output is the reference.
    outputs = []
    model.register_forward_hook(lambda _model, _inputs, y: outputs.append(y))
    write_onnx(model, inputs, ["y"], {}, case.onnx(folder))
    np.savez(case.inputs(folder), **{name: x.numpy() for name, x in inputs.items()})
    partial = folder / f"{case}.partial.npz"
    np.savez(partial, y=outputs[0].numpy())
    partial.replace(case.expected(folder))


def export_dynamic(case: Case, folder: Path) -> None:
    # A trace with a batch of 1 could take a short cut that holds for no other.
    model, inputs = zoo.make(case), zoo.inputs(replace(case, batch=2))
    axes = {0: "batch", 1: "sequence"} if case.is_text else {0: "batch"}
    write_onnx(model, inputs, ["y"], dict.fromkeys(inputs, axes), case.dynamic_onnx(folder))


if __name__ == "__main__":
    name, kind, destination = sys.argv[1:]
    {"static": export_static, "dynamic": export_dynamic}[kind](Case.parse(name), Path(destination))
