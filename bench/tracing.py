"""Checks `tenon profile` on a GPU: against torch.profiler, for its cost, over a million launches, and on Tenon itself.

The exit status is 1 if any check misses its bound.
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.programs import ROOT, BenchError, list_of, new_parser, output_of

# Whether it holds, and what was seen.
Checks = Iterator[tuple[bool, str]]

TIME_TOLERANCE = 0.05
MOST_SLOWDOWN = 0.10
MOST_GROWTH_BYTES = 64e6
LAUNCHES = 1_000_000


def workload(folder: Path, *arguments: str | int) -> list[str | int | Path]:
    return [sys.executable, ROOT / "bench" / "tracing_workload.py", folder / "result.json", *arguments]


def result_in(folder: Path) -> Any:
    return json.loads((folder / "result.json").read_text())


def traced(tenon: Path, *words: str | int | Path) -> Any:
    report = json.loads(output_of(tenon, "profile", "--json", *words))
    if report["warnings"]:
        raise BenchError("; ".join(report["warnings"]))
    return report


def check_resnet(tenon: Path, folder: Path) -> Checks:
    output_of(*workload(folder, "reference"))
    reference = result_in(folder)
    kernels = traced(tenon, "--paused", "--", *workload(folder, "resnet"))["kernels"]
    # A graph that was made before the profiler started shows its memsets as the driver's own kernels.
    theirs = [kernel for kernel in reference["kernels"] if not kernel[0].startswith("memset")]
    memsets = len(reference["kernels"]) - len(theirs)
    counts = [sum(kernel["count"] for kernel in kernels), len(theirs)]
    by_name = sorted(kernel["count"] for kernel in kernels) == sorted(Counter(name for name, _ in theirs).values())
    seen = f"ResNet-50 kernels: {counts[0]}, and {counts[1]} by torch.profiler beside {memsets} memsets"
    if not by_name:
        ours = Counter({kernel["name"][:80]: kernel["count"] for kernel in kernels})
        seen += f"; only it has {Counter(name[:80] for name, _ in theirs) - ours}"
    yield counts[0] == counts[1] and by_name, seen
    times = [sum(kernel["total_us"] for kernel in kernels) / 1e3, sum(time for _, time in theirs) / 1e3]
    yield abs(times[0] / times[1] - 1) < TIME_TOLERANCE, f"their time: {times[0]:.2f} ms, and {times[1]:.2f} ms"
    for case, slowed in result_in(folder)["run_ms"].items():
        plain = reference["run_ms"][case]
        slowdown = slowed / plain - 1
        seen = f"{case}: {plain:.3f} ms, traced {slowed:.3f} ms ({slowdown:+.1%})"
        yield slowdown < MOST_SLOWDOWN, f"{seen}; under torch.profiler {reference['profiled_ms'][case]:.3f} ms"


def check_million(tenon: Path, folder: Path) -> Checks:
    report = traced(tenon, "--paused", "--", *workload(folder, "launches", LAUNCHES))
    count = sum(kernel["count"] for kernel in report["kernels"])
    yield count == LAUNCHES, f"{LAUNCHES} launches: {count} traced, {report['lost_records']} lost"
    growth = result_in(folder)["growth_bytes"]
    yield growth < MOST_GROWTH_BYTES, f"memory grew by {growth / 1e6:.1f} MB after the first tenth of them"


def check_tenon(tenon: Path, folder: Path) -> Checks:
    """The doctor is a short program of ours that copies, and runs a graph of one kernel."""
    command: list[str | Path] = ["sh", "-c", '"$0" doctor || true', tenon]
    report = traced(tenon, "--host", "--", *command)
    names = {key: [total["name"] for total in report[key]] for key in ("kernels", "copies", "ranges")}
    yield "tenon_map" in names["kernels"] and "network" in names["ranges"], f"Tenon with --host: {names}"
    log = folder / "profile.log"
    output_of(*command, env={"CUDA_PROFILE": "1", "CUDA_PROFILE_LOG": str(log)})
    lines = log.read_text().splitlines() if log.exists() else []
    complete = any(all(part in line for part in ("tenon_map", "cputime=", "occupancy=")) for line in lines)
    yield complete, "\n      ".join(["Tenon with CUDA_PROFILE=1:", *lines[:12]])


CHECKS = {"tenon": check_tenon, "resnet": check_resnet, "million": check_million}


def main() -> int:
    parser = new_parser("bench.tracing", __doc__)
    parser.add_argument("--checks", type=list_of(CHECKS), default=list(CHECKS), help=", ".join(CHECKS))
    arguments = parser.parse_args()
    missed = 0
    for name in arguments.checks:
        try:
            with tempfile.TemporaryDirectory() as folder:
                results = list(CHECKS[name](arguments.tenon, Path(folder)))
        except BenchError as error:
            results = [(False, f"{name}: {error}")]
        for holds, seen in results:
            print("ok   " if holds else "MISS ", seen, flush=True)
            missed += not holds
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
