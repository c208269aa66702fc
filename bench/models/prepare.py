"""Writes one model's ONNX file, inputs and expected outputs: python -m bench.models.prepare NAME FOLDER [WEIGHTS]"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from bench.models.catalog import MODELS, RUNS, Export
from bench.models.samples import sample_inputs
from bench.models.weights import find_weights
from bench.programs import BenchError, save_arrays

TYPICAL_RUN = 1
# Between the outputs for two items of a batch, relative to one of them.
MIN_DIFFERENCE = 5e-3


def export_from_pytorch(export: Export, checkpoint: Path | None) -> None:
    import torch  # The shipped models need no PyTorch.

    from bench.export import write_onnx
    from bench.models import networks

    model = MODELS[export.name]
    example = {name: torch.from_numpy(values) for name, values in sample_inputs(model, TYPICAL_RUN).items()}
    name = model.network or export.name
    network = networks.make(name, checkpoint, list(example.values()))
    write_onnx(network, example, networks.output_names(name), model.dynamic_axes(), export.onnx)


def is_telling(values: NDArray[Any]) -> bool:
    if values.size == 0:
        return False
    differs = len(values) == 1 or np.linalg.norm(values[0] - values[-1]) > MIN_DIFFERENCE * np.linalg.norm(values[0])
    return bool(differs and np.isfinite(values).all())


def write_references(export: Export) -> None:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other models need the cores.
    session = onnxruntime.InferenceSession(export.onnx, settings, providers=["CPUExecutionProvider"])
    for run in range(RUNS):
        inputs = sample_inputs(MODELS[export.name], run)
        outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))
        for name, values in outputs.items():
            if not is_telling(values):
                raise BenchError(
                    f"ONNX Runtime's {name} ignores the input or is not finite, so a match would prove nothing"
                )
        save_arrays(export.inputs(run), inputs)
        save_arrays(export.expected(run), outputs)


def prepare(export: Export, saved_weights: Path | None) -> None:
    model = MODELS[export.name]
    weights = find_weights(model.network or export.name, saved_weights)
    if weights and weights.path.is_file():
        shutil.copyfile(weights.path, export.onnx)
    else:
        export_from_pytorch(export, weights.path if weights else None)
    if model.rewrite:
        from bench.models.rewrites import REWRITES

        REWRITES[model.rewrite](export.onnx, [sample_inputs(model, run) for run in range(RUNS)])
    write_references(export)
    export.origin.write_text(weights.origin if weights else "random")


if __name__ == "__main__":
    model_name, folder, *saved = sys.argv[1:]
    try:
        prepare(Export(Path(folder), model_name), Path(saved[0]) if saved else None)
    except BenchError as error:
        sys.exit(str(error))
