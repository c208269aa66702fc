"""Times calls that queue work on a GPU."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any


def time_calls(
    function: Callable[..., Any], inputs: Sequence[Sequence[Any]], wait: Callable[[], None], calls: int
) -> dict[str, float]:
    """Microseconds. The inputs take turns and the last output is still held, so every buffer moves at every call."""
    host, waited, queued = [], [], []
    for call in range(2 * calls):
        arrays = inputs[call % len(inputs)]
        start = time.perf_counter()
        result = function(*arrays)
        returned = time.perf_counter()
        wait()
        host.append(returned - start)
        waited.append(time.perf_counter() - start)
    for _ in range(5):
        start = time.perf_counter()
        for call in range(calls):
            result = function(*inputs[call % len(inputs)])
        wait()
        queued.append((time.perf_counter() - start) / calls)
    del result
    times = {"host_us": host[calls:], "queued_us": queued, "waited_us": waited[calls:]}
    return {name: round(1e6 * statistics.median(each), 2) for name, each in times.items()}
