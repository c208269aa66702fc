"""Checks real models against ONNX Runtime: one engine for each precision, with ranges, run at three shapes."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path

from bench.models.catalog import MODELS, RUNS, Export
from bench.models.check import LIMITS, check
from bench.models.weights import hub_answers, save_weights
from bench.programs import (
    CORES,
    ROOT,
    TIMEOUT_SECONDS,
    BenchError,
    list_of,
    new_parser,
    output_of,
    output_of_module,
    positive_integer,
)
from bench.table import ABSENT, Row, figure, line

# Each build compiles on every core, and holds a CUDA context. Several at once fill the gaps that one leaves.
DEFAULT_JOBS = max(1, min(CORES * 3 // 4, 12))


def error_cells(row: Row) -> str:
    return ", ".join("NaN" if error is None else f"{error:.1e}" for error in row.get("errors", [])) or ABSENT


COLUMNS: dict[str, Callable[[Row], str]] = {
    "Model": lambda row: MODELS[row["model"]].title,
    "Weights": lambda row: str(row.get("weights", ABSENT)),
    "Precision": lambda row: str(row["precision"]),
    "Errors": error_cells,
    "Launches": figure("kernels", ".0f"),
    "Result": lambda row: "FAILED" if "failure" in row else "matches",
}
HEADER = line(COLUMNS) + "\n" + "|---" * len(COLUMNS) + "|"


def row_line(row: Row) -> str:
    return line(cell(row) for cell in COLUMNS.values())


def parse_options() -> argparse.Namespace:
    parser = new_parser("bench.models", __doc__)
    add = parser.add_argument
    add("--device", default="cuda:0", help="cpu, or a GPU as `tenon` names it; cuda:0 by default")
    add("--precisions", type=list_of(LIMITS), help=f"from {','.join(LIMITS)}; by default fp32 and, on a GPU, fp16")
    add("--models", type=list_of(MODELS), default=list(MODELS), help=f"from {','.join(MODELS)}; all by default")
    add("--weights", type=Path, metavar="FOLDER", help="what --save-weights wrote, for when the hub is out of reach")
    add("--save-weights", type=Path, metavar="FOLDER", help="check nothing; save the trained weights here")
    add("--out", type=Path, default=ROOT / "build" / "bench", metavar="FOLDER", help="for models.json and models.md")
    add("--exports", type=Path, metavar="FOLDER", help="keep the exported models here, and reuse those it holds")
    add("--jobs", type=positive_integer, default=DEFAULT_JOBS, help="how many exports, and how many builds, at once")
    add("--timeout", type=positive_integer, default=TIMEOUT_SECONDS, metavar="SECONDS", help="for each step")
    options = parser.parse_args()
    options.precisions = options.precisions or (["fp32"] if options.device == "cpu" else ["fp32", "fp16"])
    if options.device == "cpu" and options.precisions != ["fp32"]:
        parser.error("the CPU computes these models in fp32 alone; leave out --precisions")
    if options.weights and not options.weights.is_dir():
        parser.error(f"--weights {options.weights} is not a folder; --save-weights makes one")
    return options


def start_exports(options: argparse.Namespace, folder: Path, pool: ThreadPoolExecutor) -> dict[Future[None], str]:
    missing = [name for name in options.models if not Export(folder, name).origin.exists()]
    repositories = [hub for name in missing if (hub := MODELS[name].hub) and not MODELS[name].hub_file]
    env = {"OMP_NUM_THREADS": str(max(2, CORES // options.jobs))}
    if repositories and not hub_answers(repositories[0]):
        print("The hub is out of reach, so weights come from its cache or --weights, or are random", file=sys.stderr)
        env["HF_HUB_OFFLINE"] = "1"

    def prepare(name: str) -> None:
        if name in missing:
            saved = [options.weights] if options.weights else []
            output_of_module("bench.models.prepare", name, folder, *saved, env=env, timeout=options.timeout)

    return {pool.submit(prepare, name): name for name in options.models}


def check_all(options: argparse.Namespace, folder: Path) -> list[Row]:
    """Builds each model as soon as it is exported. Saves after every row, so a run cut short keeps what it had."""
    version = output_of(options.tenon, "--version").strip()
    options.out.mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []

    def record(row: Row) -> None:
        print(row_line(row), flush=True)
        if "failure" in row:
            print(f"{row['model']} {row['precision']} failed: {row['failure']}", file=sys.stderr, flush=True)
        rows.append(row)
        rows.sort(key=lambda row: (options.models.index(row["model"]), options.precisions.index(row["precision"])))
        results = {"tenon": version, "device": options.device, "rows": rows}
        (options.out / "models.json").write_text(json.dumps(results, indent=1) + "\n")
        (options.out / "models.md").write_text("\n".join([HEADER, *map(row_line, rows)]) + "\n")

    def check_row(exported: Future[None], name: str, precision: str) -> Future[None]:
        export, shapes = Export(folder, name), [MODELS[name].shapes(run) for run in range(RUNS)]
        row: Row = {"model": name, "precision": precision, "limit": LIMITS[precision], "shapes": shapes}
        try:
            exported.result()
            row["weights"] = export.origin.read_text()
            row |= check(options.tenon, export, options.device, precision, options.timeout)
        except (BenchError, OSError) as error:
            row["failure"] = str(error)
        return recorder.submit(record, row)

    print(HEADER, flush=True)
    with (
        ThreadPoolExecutor(1) as recorder,
        ThreadPoolExecutor(options.jobs) as exporters,
        ThreadPoolExecutor(options.jobs) as builders,
    ):
        exports = start_exports(options, folder, exporters)
        checks = [
            builders.submit(check_row, exported, exports[exported], precision)
            for exported in as_completed(exports)
            for precision in options.precisions
            if precision == "fp32" or not MODELS[exports[exported]].makes_choices
        ]
        for checked in checks:
            checked.result().result()
    return rows


def run(options: argparse.Namespace) -> None:
    if options.save_weights:
        for name in options.models:
            if (MODELS[name].hub or MODELS[name].shipped) and not MODELS[name].network:
                print(f"{options.save_weights / name}: {save_weights(name, options.save_weights) / 1e6:.1f} MB")
        return
    with tempfile.TemporaryDirectory() as scratch:
        rows = check_all(options, options.exports or Path(scratch))
    if failures := sum("failure" in row for row in rows):
        raise BenchError(f"{failures} of {len(rows)} rows failed; see {options.out / 'models.json'}")


if __name__ == "__main__":
    try:
        run(parse_options())
    except (BenchError, OSError) as failure:
        sys.exit(f"bench.models: {failure}")
