"""Runs an engine over a Ray Data set, with an actor on each GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
from typing_extensions import Unpack

from ._engine import Engine, Source, open_source
from ._errors import ArgumentError, DeviceError
from ._options import Options, one_or_many, to_native

__all__ = ["run"]


class _Actor:
    def __init__(self, source: Any, options: Options, columns: Mapping[str, str], keep: list[str] | None) -> None:
        self.engine = Engine(ray.get(source), **options)
        self.columns = {name: columns.get(name, name) for name in self.engine.input_names}
        if unknown := columns.keys() - self.columns.keys():
            raise ArgumentError(f"columns names {sorted(unknown)}, and the model takes {list(self.columns)}")
        self.keep = keep
        self.least_rows, self.most_rows = 1, None
        if not self.engine._session.follows_calls:
            if not all(port.min_shape for port in self.engine.inputs):
                raise ArgumentError("every input needs a first axis, for the rows")
            self.least_rows = max(port.min_shape[0] for port in self.engine.inputs)
            self.most_rows = min(port.max_shape[0] for port in self.engine.inputs)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        if missing := [name for name in (*self.columns.values(), *(self.keep or ())) if name not in batch]:
            raise ArgumentError(f"the data set has no column {missing[0]!r}, only {list(batch)}. Give `columns`")
        inputs = [_stacked(batch[column], column) for column in self.columns.values()]
        step = self.most_rows or len(inputs[0])
        parts = [self._run([array[i : i + step] for array in inputs]) for i in range(0, len(inputs[0]), step)]
        keep = [name for name in batch if name not in self.columns.values()] if self.keep is None else self.keep
        if clashes := [name for name in keep if name in parts[0]]:
            raise ArgumentError(f"the output {clashes[0]!r} would replace a column. Leave that out with `keep`")
        return {name: batch[name] for name in keep} | {
            name: np.concatenate([part[name] for part in parts]) for name in parts[0]
        }

    def _run(self, inputs: list[Any]) -> dict[str, Any]:
        rows = len(inputs[0])
        # A short batch repeats its last row, which unlike zeros is sure to be valid.
        places = np.minimum(np.arange(max(rows, self.least_rows)), rows - 1)
        results = self.engine(*(array if len(places) == rows else array[places] for array in inputs))
        named = results if isinstance(results, dict) else {self.engine.outputs[0].name: results}
        for name, array in named.items():
            if array.shape[:1] != places.shape:
                raise ArgumentError(f"the output {name!r} is {list(array.shape)}, not a row for each of {len(places)}")
        return {name: array[:rows] for name, array in named.items()}


def _stacked(column: Any, name: str) -> Any:
    if column.dtype != object:
        return column
    try:
        return np.stack(column)
    except ValueError:
        raise ArgumentError(f"the rows of the column {name!r} differ in shape. Resize or pad them first") from None


def run(
    dataset: Any,
    source: Source | Engine,
    *,
    columns: Mapping[str, str] | None = None,
    keep: str | Sequence[str] | None = None,
    batch_size: int = 64,
    workers: int | None = None,
    **options: Unpack[Options],
) -> Any:
    """Gives a lazy data set with a column for each output. The rows of an actor that dies are run again, once each.

    `columns` gives each input's column, where the names differ. `keep` lists the columns to pass on: by default, all
    that are not inputs. `workers` is by default the cluster's GPUs. With device="cpu", the actors take a core each.
    The engine travels through Ray's object store, so the nodes need no shared files.
    """
    on_cpu = options.get("device") == "cpu"
    if not on_cpu and options.get("device") not in (None, "cuda"):
        raise ArgumentError("Ray chooses each actor's GPU, so the device is 'cuda' or 'cpu'")
    to_native(options)
    inherited = source._options_to_send() if isinstance(source, Engine) else {}
    settings = {**inherited, "allow_cpu": on_cpu, **options, "device": "cpu" if on_cpu else "cuda"}
    stored = ray.put(open_source(source))
    resources = ray.cluster_resources()
    if workers is None:
        # On the CPU, some cores are left for reading the data.
        workers = max(int(resources.get("CPU", 0)) // 2, 1) if on_cpu else int(resources.get("GPU", 0))
        if workers == 0:
            raise DeviceError("the Ray cluster has no GPU. Give `workers` to wait for some, or device='cpu'")
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(stored, settings, dict(columns or {}), None if keep is None else one_or_many(keep)),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        **({"num_cpus": 1} if on_cpu else {"num_gpus": 1}),
    )
