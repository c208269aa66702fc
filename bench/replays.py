"""Replays the engines that `python -m bench --exports FOLDER` left there, and checks that the bits never change."""

import sys
import time
from pathlib import Path

import numpy as np
import tenon
import torch

from bench.cases import Case
from bench.programs import BenchError, load_arrays, new_parser, positive_integer


def differing_replays(engine_file: Path, inputs_file: Path, replays: int, device: str) -> int:
    """Two inputs take turns. With one, a kernel that read too early would find the right values from the run before."""
    engine = tenon.load(engine_file, device=device)
    given = load_arrays(inputs_file)
    mirrored = {name: np.flip(array, -1).copy() for name, array in given.items()}
    turns = [{name: torch.from_numpy(x).to(device) for name, x in arrays.items()} for arrays in (given, mirrored)]
    first = [engine(**inputs).view(torch.int32).clone() for inputs in turns]
    if torch.equal(*first):
        raise BenchError(f"{engine_file} gives one output for two inputs, so replays would show nothing")
    differences = torch.zeros(replays, dtype=torch.bool, device=device)
    for replay, verdict in enumerate(differences):
        changed = engine(**turns[replay % 2]).view(torch.int32) != first[replay % 2]
        torch.any(changed.flatten(), 0, out=verdict)
    return int(differences.sum())


def main() -> None:
    parser = new_parser("bench.replays", __doc__, runs_program=False)
    parser.add_argument("engines", type=Path, nargs="+", metavar="ENGINE", help="such as FOLDER/*.engine")
    parser.add_argument("--replays", type=positive_integer, default=100_000)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    failures = 0
    for file in options.engines:
        began = time.monotonic()
        inputs = Case.parse(Path(file.stem).stem).inputs(file.parent)
        count = differing_replays(file, inputs, options.replays, options.device)
        print(f"{file.stem}: {count} of {options.replays} differ ({time.monotonic() - began:.0f} s)", flush=True)
        failures += count
    if failures:
        raise BenchError("some replays gave other bits")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError, TypeError, ValueError, tenon.Error) as failure:
        sys.exit(f"bench.replays: {failure}")
