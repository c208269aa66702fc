"""Writes one case's ONNX model, inputs and expected output: python -m bench.export MODEL BATCH FOLDER"""

import sys
from pathlib import Path

import numpy as np
import torch

from bench import zoo
from bench.cases import Case


def export(case: Case, folder: Path) -> None:
    model, x = zoo.make(case.model), zoo.images(case.model, case.batch)
    # The exporter runs the model to trace it, and that run's output is the reference.
    outputs = []
    model.register_forward_hook(lambda _model, _inputs, y: outputs.append(y))
    with torch.no_grad():
        torch.onnx.export(
            model, (x,), str(case.onnx(folder)), input_names=["x"], output_names=["y"], opset_version=17, dynamo=False
        )
    np.savez(case.inputs(folder), x=x.numpy())
    partial = folder / f"{case}.partial.npz"
    np.savez(partial, y=outputs[0].numpy())
    partial.replace(case.expected(folder))


if __name__ == "__main__":
    export(Case(sys.argv[1], int(sys.argv[2])), Path(sys.argv[3]))
