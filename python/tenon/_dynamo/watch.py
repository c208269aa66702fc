"""Notices that a weight has changed, at a cost that each call can bear.

A tensor's version counter misses what is written through `.data`, and inference tensors have none. So a weight's
storage is marked copy-on-write instead. It has no other owner, so nothing is ever copied, but PyTorch drops the mark
when any code asks for a pointer to write through. A checksum then tells whether that code did write.
"""

import ctypes
import threading
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._errors import UnsupportedError

_WORDS_AT_ONCE = 1 << 22
_is_marked = torch._C._is_cow_tensor
_address_of = torch._C._data_address
_storage_of = torch.Tensor.untyped_storage


def _checksum(storage: Any) -> Any:
    """For a GPU's storage it is a tensor there, so that many can be waited for at once."""
    words = torch.empty(0, dtype=torch.uint8 if storage.nbytes() % 4 else torch.int32, device=storage.device)
    words.set_(storage)
    if not words.is_cuda:
        return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(_address_of(words)))
    total = torch.zeros((), dtype=torch.int64, device=storage.device)
    for index, chunk in enumerate(words.split(_WORDS_AT_ONCE)):
        # An odd factor for each place, so that no change to one word goes unseen.
        factors = torch.arange(len(chunk), device=storage.device).add_(1 + index * _WORDS_AT_ONCE)
        factors.mul_(0x5851F42D4C957F2D)
        total += factors.bitwise_xor_(factors >> 29).mul_(0x2545F4914F6CDD1D).bitwise_or_(1).mul_(chunk).sum()
    return total


class _Marks:
    """One for the process, since engines share weights, and one's new mark must not hide a change from another."""

    def __init__(self) -> None:
        self.renewals = 0
        self._lock = threading.Lock()
        self._sums: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def contents(self, weights: Sequence[Any]) -> list[tuple[int, int]]:
        """For each, what changes if its elements do. It marks those that can be."""
        with self._lock:
            storages = [weight.untyped_storage() for weight in weights]
            stale = {
                storage: weight
                for storage, weight in zip(storages, weights, strict=True)
                if not _is_marked(weight) or storage not in self._sums
            }
            sums = [_checksum(storage) for storage in stale]
            for (storage, weight), total in zip(stale.items(), sums, strict=True):
                self._sums[storage] = int(total)
                # Other memory is a file's, NumPy's or another process's too, and is summed at every call.
                if storage.resizable() and not (storage.device.type == "cpu" and storage.is_shared()):
                    self.renewals += 1
                    torch._lazy_clone(weight)
            return [(self._sums[storage], w.storage_offset()) for storage, w in zip(storages, weights, strict=True)]


_MARKS = _Marks()


def _words_at(address: int, count: int) -> Any:
    memory: Any = (ctypes.c_uint64 * count).from_address(address)
    return np.frombuffer(memory, np.uint64)


def _words_of_a_mark() -> Any:
    """Where a storage's C++ object holds its mark: the words that change as one is set, and again as it is dropped."""
    probe = torch.zeros(1, device="cpu")
    start = _words_at(probe.untyped_storage()._cdata, 6)
    before = start.copy()
    torch._lazy_clone(probe)
    marked = start.copy()
    probe.data_ptr()
    words = np.flatnonzero((marked != before) & (marked != start))
    if not len(words):
        raise UnsupportedError(f'backend="tenon" cannot watch the weights of PyTorch {torch.__version__}')
    return words


class _Glance:
    """Reads many storages' marks at once. Asking PyTorch about each takes longer than a small network does."""

    _words = _words_of_a_mark()

    def __init__(self, storages: Sequence[Any]) -> None:
        self._identities = list(map(id, storages))
        self._alive = weakref.WeakSet(storages)
        self._count = len(self._alive)
        places = np.array([storage._cdata // 8 for storage in storages], np.int64)[:, None] + self._words
        first = int(places.min(initial=1 << 60))
        self._memory, self._places = _words_at(8 * first, int(places.max(initial=first)) + 1 - first), places - first
        self._marks = self._memory.take(self._places).tobytes()

    def sees_the_same(self, storages: Sequence[Any]) -> bool:
        # An identity passes to another object once its own has ended. Only storages that are at hand are read.
        is_at_hand = list(map(id, storages)) == self._identities and len(self._alive) == self._count
        return is_at_hand and self._memory.take(self._places).tobytes() == self._marks


class Watch:
    """Over the weights that one engine holds."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._contents = _MARKS.contents(weights)
        self._renewals = -1
        self._glance: _Glance | None = None
        # A weight that is only part of a storage may move within it.
        self._offsets = [
            (place, weight.storage_offset())
            for place, weight in enumerate(weights)
            if weight.nbytes != weight.untyped_storage().nbytes()
        ]

    def changed(self, weights: Sequence[Any]) -> list[int]:
        """The places of those that differ from the ones it was made with."""
        # In this order: a mark is counted before anyone can rely on it.
        storages, glance = list(map(_storage_of, weights)), self._glance
        is_untouched = glance is not None and glance.sees_the_same(storages)
        is_in_place = all(weights[place].storage_offset() == offset for place, offset in self._offsets)
        if is_untouched and is_in_place and self._renewals == _MARKS.renewals:
            return []
        renewals = _MARKS.renewals
        contents = _MARKS.contents(weights)
        places = [place for place, content in enumerate(contents) if content != self._contents[place]]
        if not places:
            glance = _Glance(storages)
            self._glance = glance if all(map(_is_marked, weights)) else None
            self._renewals = renewals
        return places
