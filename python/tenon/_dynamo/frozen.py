"""One part of a graph as engines that hold its weights."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch

from .._engine import Engine
from .._errors import ArgumentError, Error, FileError, UnsupportedError
from .export import build_engine, follows_from, size_sources
from .notices import Notices
from .watch import Watch

_MOST_NUMBERS = 8
"""The engines to build for the values of a Python number that is no tensor's size."""
_MOST_CHANGES = 3
"""A weight that has changed so often is no constant, and becomes an input."""
_MOST_REMEMBERED = 256


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*places) if len(places) > 1 else lambda values: tuple(values[place] for place in places)


def _finisher(example: Any) -> Callable[[Any], Any]:
    """Puts an engine's dense output where, and as, PyTorch's operator would have left it."""
    device, rank = example.device, example.dim()
    strides = [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in example.stride()]
    order = sorted(range(rank), key=lambda axis: -(strides[axis] or 0))
    if 0 in strides or None in strides or order == sorted(order):
        return lambda tensor: tensor if tensor.device == device else tensor.to(device)
    back = [order.index(axis) for axis in range(rank)]
    return lambda tensor: tensor.to(device).permute(order).contiguous().permute(back)


@dataclass
class _Build:
    """For one set of weights: PyTorch gives all modules of a class the same graph."""

    engine: Engine
    watch: Watch
    held: list[int]
    pick_fed: Callable[[Sequence[Any]], Sequence[Any]]
    pick_held: Callable[[Sequence[Any]], Sequence[Any]]


class FrozenPart:
    """Any number of threads may call it. `instead` gives what to run from then on, if Tenon cannot take the graph."""

    def __init__(
        self,
        graph: Any,
        weights: set[int],
        options: Mapping[str, Any],
        notices: Notices,
        instead: Callable[[Error], Callable[..., Any]],
    ) -> None:
        self._graph, self._notices, self._instead = graph, notices, instead
        self._options = {**options, "log": notices.say}
        examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
        self._tensors = [place for place, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        # One whose size is open changes with it.
        self._weights = [i for i in self._tensors if i in weights and all(type(n) is int for n in examples[i].shape)]
        sources = size_sources(examples, self._tensors)
        numbers = [i for i, each in enumerate(examples) if i not in self._tensors and not follows_from(each, sources)]
        self._pick_numbers, self._pick_weights = _picker(numbers), _picker(self._weights)
        self._pick_first = _picker(self._weights[:1])
        self._finishers = [_finisher(node.meta["val"]) for node in graph.graph.output_node().args[0]]

        self._building = threading.RLock()
        self._builds: dict[tuple[Any, ...], _Build] = {}
        """By the numbers, and the identities of the weights."""
        self._likely: dict[tuple[Any, ...], _Build] = {}
        """By the numbers and the first weight alone, which is quick to look up."""
        self._changes: dict[tuple[Any, ...], Counter[int]] = {}
        """How often each weight was written or given other memory."""
        self._endings: dict[tuple[Any, ...], list[Any]] = {}

    def __call__(self, *values: Any) -> Any:
        build = self._likely.get((self._pick_numbers(values), *map(id, self._pick_first(values))))
        try:
            # The weights are looked at while the GPU works, and the outputs thrown away if one has changed.
            outputs = build.engine(*build.pick_fed(values)) if build else None
            if build is None or build.watch.changed(build.pick_held(values)):
                outputs = self._run_with_present_weights(values)
        except UnsupportedError as error:
            return self._instead(error)(*values)
        tensors = outputs.values() if isinstance(outputs, dict) else [outputs]
        return [finish(tensor) for finish, tensor in zip(self._finishers, tensors, strict=True)]

    def _run_with_present_weights(self, values: Sequence[Any]) -> Any:
        numbers, weights = self._pick_numbers(values), self._pick_weights(values)
        key = (numbers, *map(id, weights))
        with self._building:
            build = self._builds.get(key)
            changed = [build.held[place] for place in build.watch.changed(build.pick_held(values))] if build else []
            if build and not changed:
                self._likely[key[:2]] = build
                return build.engine(*build.pick_fed(values))
            if len({numbers, *(each[0] for each in list(self._builds))}) > _MOST_NUMBERS:
                raise UnsupportedError("a Python number that it takes keeps changing. Pass that in a tensor")
            self._drop(key, changed)
            for ending in self._endings.pop(key, []):
                ending.detach()
            changes = self._changes.get(key, Counter())
            if changes:
                self._notices.say("a weight has changed, so the model is being built again")
            if max(changes.values(), default=0) >= _MOST_CHANGES:
                self._notices.say("some weights keep changing, so they become inputs, which is slower")
            build, outputs = self._build(values, changes)
            # An engine lasts no longer than its weights' memory.
            for place in build.held:
                ending = weakref.finalize(values[place].untyped_storage(), _drop_from, weakref.ref(self), key, place)
                ending.atexit = False
                self._endings.setdefault(key, []).append(ending)
            self._builds[key] = self._likely[key[:2]] = build
            return outputs

    def _drop(self, key: tuple[Any, ...], changed: Sequence[int]) -> None:
        if self._builds.pop(key, None) is self._likely.get(key[:2]):
            self._likely.pop(key[:2], None)
        if changed:
            self._changes.setdefault(key, Counter()).update(changed)
        for old in list(self._changes)[:-_MOST_REMEMBERED]:
            self._changes.pop(old, None)
            self._endings.pop(old, None)

    def _build(self, values: Sequence[Any], changes: Counter[int]) -> tuple[_Build, Any]:
        held = [place for place in self._weights if changes[place] < _MOST_CHANGES]
        fed = sorted(set(self._tensors) - set(held))
        pick_fed, pick_held = _picker(fed), _picker(held)
        try:
            engine = build_engine(self._graph, values, fed, self._options)
            outputs = engine(*pick_fed(values))
        except Error as error:
            is_of_a_node = isinstance(error, ArgumentError | FileError) and "node '" in str(error)
            if not is_of_a_node and error.code != "internal":
                raise
            # If the inputs are at fault, PyTorch says so too.
            self._graph(*values)
            raise UnsupportedError(str(error)) from error
        return _Build(engine, Watch(pick_held(values)), held, pick_fed, pick_held), outputs


def _drop_from(reference: "weakref.ref[FrozenPart]", key: tuple[Any, ...], place: int) -> None:
    if part := reference():
        part._drop(key, [place])
