"""Fits the cost model's constants to the tuner's timings, and rewrites src/kernels/gpus/fitted.inc.

`python -m bench.cost_model --record` makes the timings. The formula here is `tiled_us` of cost_model.cpp, whose loss on
the same timings tests/kernels/cost_model_test.cpp bounds.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

ROOT = Path(__file__).resolve().parent.parent
TIMINGS = ROOT / "tests" / "kernels" / "timings.tsv"
FITTED = ROOT / "src" / "kernels" / "gpus" / "fitted.inc"
CYCLES_PER_US, L2_SPEEDUP, MEMORY_SHARE = 1700, 4, 0.8
FEWEST_TIMINGS = 6
# The fields of TileFit, in order, with the values that a fit starts from and is drawn back to.
START = {
    "launch_us": 1.1,
    "multiply": 1.0,
    "bytes_per_cycle": 94.0,
    "latency_cycles": 700.0,
    "overlap": 3.0,
    "unhidden": 1.0,
    "wave_cycles": 200.0,
    "issued": 0.1,
    "crowding": 0.5,
    "evenness": 0.3,
    "line_cycles": 1.0,
}


@dataclass(frozen=True)
class Timings:
    """Each array has an element for each candidate that was timed."""

    cases: list[str]
    kinds: list[str]  # Such as "gemm_wgmma turns": those that get a fit of their own.
    case: NDArray[np.intp]
    layer: NDArray[np.intp]
    kind: NDArray[np.intp]  # Or -1 for one that keeps its recorded estimate.
    uses: Numbers
    us: Numbers
    recorded: Numbers
    figures: Numbers  # The GPU's two, TileWork's eight and the bytes of memory, as rows.


def read_timings(path: Path) -> Timings:
    cases: list[str] = []
    names, rows, layer, about = [], [], -1, []
    for first, *fields in (line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#")):
        if first == "case":
            cases.append(fields[0])
        elif first == "layer":
            layer, about = layer + 1, fields[1:]
        else:
            names.append(f"{first} {fields[0].split()[0]}" if len(fields) > 3 else "")
            rows.append([len(cases) - 1, layer, about[0], *fields[1:3], *about[1:], *(fields[3:] or ["1"] * 9)])
    kinds = sorted(name for name, count in Counter(names).items() if name and count >= FEWEST_TIMINGS)
    table = np.array(rows, dtype=np.float64).T
    kind = np.array([kinds.index(name) if name in kinds else -1 for name in names])
    case, layers = table[:2].astype(np.intp)
    return Timings(cases, kinds, case, layers, kind, table[2], table[3], table[4], table[5:])


def estimates(timings: Timings, constants: Numbers) -> Numbers:
    """`constants` has a row for each kind."""
    units, bytes_per_us, blocks, resident, multiplies, loaded, in_flight, unhidden, takes_turns, lines, moved = (
        timings.figures
    )
    fit = dict(zip(START, constants[timings.kind].T, strict=True))
    share = blocks / units
    most = np.maximum(1, np.ceil(share))
    room = np.maximum(0, 1 - most / resident)
    evenness = np.minimum(1, fit["evenness"])
    in_turn = most - evenness * (most - np.maximum(1, share)) + fit["crowding"] * np.minimum(1, share) * room
    l2_rate = L2_SPEEDUP * bytes_per_us / CYCLES_PER_US / np.clip(blocks, 1, units)
    ring_rate = np.minimum(resident, in_turn) * in_flight / fit["latency_cycles"]
    port_cycles = loaded / fit["bytes_per_cycle"] + lines * fit["line_cycles"]
    limits = np.array([fit["multiply"] * multiplies, port_cycles, loaded / l2_rate, loaded / ring_rate])
    longest = limits.max(0)
    busy = longest * ((limits / longest) ** fit["overlap"]).sum(0) ** (1 / fit["overlap"]) + fit["issued"] * unhidden
    wave = fit["unhidden"] * unhidden + fit["wave_cycles"]
    by_turns = np.maximum(in_turn * busy + wave, np.ceil(most / 2) * (busy + wave))
    cycles = np.where(takes_turns > 0, by_turns, in_turn * busy + np.ceil(most / resident) * wave)
    tiled = fit["launch_us"] + np.hypot(cycles / CYCLES_PER_US, MEMORY_SHARE * moved / bytes_per_us)
    return np.where(timings.kind >= 0, tiled, timings.recorded)


def least_of_layer(timings: Timings, values: Numbers) -> Numbers:
    return np.minimum.reduceat(values, np.flatnonzero(np.diff(timings.layer, prepend=-1)))[timings.layer]


def losses(timings: Timings, estimated: Numbers) -> dict[str, float]:
    """For each case, the time of the kernels that the estimates choose over that of the quickest."""
    order = np.lexsort((estimated, timings.layer))
    chosen = order[np.flatnonzero(np.diff(timings.layer[order], prepend=-1))]
    taken, least = (
        np.bincount(timings.case[chosen], (timings.uses * us)[chosen])
        for us in (timings.us, least_of_layer(timings, timings.us))
    )
    return dict(zip(timings.cases, taken / least, strict=True))


def least_squares(residuals: Callable[[Numbers], Numbers], point: Numbers) -> Numbers:
    """Levenberg and Marquardt's method, with slopes by differences."""
    damping, step = 1.0, 1e-3
    for _ in range(25):
        here = residuals(point)
        slopes = np.array([(residuals(point + step * axis) - here) / step for axis in np.eye(len(point))])
        while damping < 1e6:
            moved = point - np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(point)), slopes @ here)
            if (residuals(moved) ** 2).sum() < (here**2).sum():
                point, damping = moved, damping / 4
                break
            damping *= 4
    return point


def fit_constants(timings: Timings, counted: NDArray[np.bool_]) -> Numbers:
    start = np.log(np.tile(list(START.values()), len(timings.kinds)))
    least = least_of_layer(timings, timings.us)
    # A layer counts by the root of its part in its model's time, and a slow candidate counts less than a quick one.
    per_layer = np.bincount(timings.layer)[timings.layer]
    part = timings.uses * least / np.bincount(timings.case, timings.uses * least / per_layer)[timings.case]
    weights = counted * np.sqrt(50 * part) * (least / timings.us) ** 2

    def residuals(point: Numbers) -> Numbers:
        errors = np.log(estimates(timings, np.exp(point).reshape(-1, len(START))) / timings.us)
        means = (np.bincount(timings.layer, weights * errors) / (np.bincount(timings.layer, weights) + 1e-9))[
            timings.layer
        ]
        # What decides a choice is the error that a layer's candidates do not share.
        return np.concatenate([np.sqrt(weights) * (errors - 0.7 * means), 0.12 * (point - start)])

    constants = np.exp(least_squares(residuals, start)).reshape(-1, len(START))
    return np.array([[float(f"{value:.3g}") for value in row] for row in constants])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fit_cost_model", description=__doc__)
    parser.add_argument("timings", nargs="?", type=Path, default=TIMINGS)
    parser.add_argument("--held-out", action="store_true", help="also give each model's loss under a fit without it")
    options = parser.parse_args()
    timings = read_timings(options.timings)
    constants = fit_constants(timings, np.ones(len(timings.us), bool))
    lines = [
        '{{"{}", "{}", {{{}}}}},\n'.format(*kind.split(), ", ".join(f"{value:g}" for value in row))
        for kind, row in zip(timings.kinds, constants, strict=True)
    ]
    FITTED.write_text("// Written by tools/fit_cost_model.py, from tests/kernels/timings.tsv.\n" + "".join(lines))

    columns = {
        "As recorded": losses(timings, timings.recorded),
        "Fitted": losses(timings, estimates(timings, constants)),
    }
    models = np.array([case.split("-")[0] for case in timings.cases])
    for model in sorted(set(models)) if options.held_out else []:
        others = losses(timings, estimates(timings, fit_constants(timings, models[timings.case] != model)))
        columns.setdefault("Held out", {}).update({k: loss for k, loss in others.items() if k.startswith(f"{model}-")})
    print(f"{'':24}", *(f"{title:>12}" for title in columns))
    for case in timings.cases:
        print(f"{case:24}", *(f"{column[case]:12.3f}" for column in columns.values()))


if __name__ == "__main__":
    main()
