"""From a PyTorch module to an engine, through PyTorch's own ONNX exporter."""

import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from typing_extensions import Unpack

from ._engine import Engine
from ._errors import ArgumentError, UnsupportedError
from ._options import Options, to_native


def _named_examples(module: Any, examples: Any) -> dict[str, Any]:
    """In the order of `forward`'s parameters, and under their names."""
    parameters = inspect.signature(module.forward).parameters
    if isinstance(examples, Mapping):
        return {name: examples[name] for name in (*parameters, *examples) if name in examples}
    values = examples if isinstance(examples, tuple | list) else [examples]
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return {names[i] if i < len(names) else f"input_{i}": value for i, value in enumerate(values)}


def _named_outputs(result: Any, name: str = "") -> dict[str, Any]:
    """The tensors in nested dicts, tuples and lists."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        parts = [(f"{name}.{key}" if name else str(key), value) for key, value in result.items()]
    elif isinstance(result, tuple | list):
        parts = [(f"{name or 'output'}_{i}", value) for i, value in enumerate(result)]
    else:
        return {name or "output": result} if hasattr(result, "dtype") else {}
    return {inner: tensor for key, value in parts for inner, tensor in _named_outputs(value, key).items()}


def _export(
    module: Any,
    examples: dict[str, Any],
    by_name: bool,
    shapes: Mapping[str, Sequence[tuple[int, int, int]]],
    path: str,
) -> None:
    import torch

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def outputs(self, arrays: Sequence[Any]) -> dict[str, Any]:
            return _named_outputs(
                self.model(**dict(zip(examples, arrays, strict=True))) if by_name else self.model(*arrays)
            )

        def forward(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(self.outputs(arrays).values())

    arrays, open_sizes = [], []
    for name, example in examples.items():
        axes = [axis for axis, (least, _, most) in enumerate(shapes.get(name, ())) if least < most]
        # The exporter takes a size of 1 for a constant.
        repeats = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(example.shape)]
        arrays.append(example.repeat(repeats) if 2 in repeats else example.clone())
        open_sizes.append(dict.fromkeys(axes, torch.export.Dim.DYNAMIC))
    flat = Flat().eval()
    with torch.no_grad():
        names = [f"{name}_out" if name in examples else name for name in flat.outputs(arrays)]
        if not names:
            raise ArgumentError("the module returns no tensor")
        torch.onnx.export(
            flat,
            (arrays,),
            path,
            input_names=list(examples),
            output_names=names,
            dynamic_shapes=(open_sizes,) if any(open_sizes) else None,
            dynamo=True,
            verbose=False,
        )


def compile(module: Any, example_inputs: Any, **options: Unpack[Options]) -> Engine:
    """Exports a torch.nn.Module, as it is in eval mode, and compiles it.

    `example_inputs` is a tensor, or a tuple or a dict of them. Inputs are named after `forward`'s parameters, and have
    the examples' shapes unless `shapes` gives a range. The device is the examples' GPU, if they are on one.
    """
    missing = [name for name in ("torch", "onnxscript") if find_spec(name) is None]
    if missing:
        raise UnsupportedError(f"tenon.compile needs PyTorch's ONNX exporter. Run `pip install {' '.join(missing)}`")
    import torch

    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(f"tenon.compile takes a torch.nn.Module, not {type(module).__name__}")
    examples = _named_examples(module, example_inputs)
    for name, example in examples.items():
        if not isinstance(example, torch.Tensor):
            raise ArgumentError(f"the example for {name!r} must be a tensor, not {type(example).__name__}")
        if example.is_cuda and options.get("device") is None:
            options["device"] = str(example.device)
    shapes = to_native({**options, "calibration": None}).shapes()
    if unknown := shapes.keys() - examples.keys():
        raise ArgumentError(f"shapes names {sorted(unknown)}, and the inputs are {list(examples)}")

    modes = {part: part.training for part in module.modules()}
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        path = os.path.join(folder, f"{type(module).__name__}.onnx")
        try:
            _export(module, examples, isinstance(example_inputs, Mapping), shapes, path)
        finally:
            for part, training in modes.items():
                part.training = training
        return Engine(path, **options)
