"""Times Tenon beside best PyTorch on this machine's GPU, checks Tenon's outputs, and writes the results in the docs."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import chart, table
from bench.cases import BOTH_SETS, LIBRARIES, NAMED, SUITES, Case, cases_of, model_named
from bench.engine import Setup, measure_dynamic_engine, measure_engine
from bench.programs import (
    CORES,
    ROOT,
    TIMEOUT_SECONDS,
    BenchError,
    Word,
    list_of,
    new_parser,
    output_of,
    output_of_module,
    positive_integer,
)

# Each PyTorch process holds a few GB of memory and a CUDA context.
MAX_PROCESSES = 16
THREADS_PER_PROCESS = 4


def batch_sizes(text: str) -> list[int]:
    return sorted({positive_integer(size) for size in text.split(",")})


def model_names(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in NAMED and not (name.startswith(LIBRARIES) and re.fullmatch(r"[\w.]+", name)):
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(NAMED)}, torchvision.NAME, timm.NAME")
    return names


def parse_options() -> argparse.Namespace:
    parser = new_parser("bench", __doc__)
    add = parser.add_argument
    add("--suite", choices=SUITES, default="main", help="which table to measure")
    add("--models", type=model_names, help=f"instead of a suite: from {','.join(NAMED)}, torchvision.NAME, timm.NAME")
    add("--batches", type=batch_sizes, help="such as 1,64; by default each model has its own")
    add("--kernels", type=list_of(BOTH_SETS), help="best, portable or best,portable")
    add("--dynamic", action="store_true", help="also time an engine with ranges, at its typical shape")
    add("--no-peer", action="store_true", help="do not time PyTorch")
    add("--out", type=Path, default=ROOT / "build" / "bench", metavar="FOLDER", help="where results.json goes")
    add("--exports", type=Path, metavar="FOLDER", help="keep models and engines here, and reuse the models")
    add("--cache-dir", type=Path, metavar="FOLDER", help="build with this cache, and do not time the builds")
    add("--timeout", type=positive_integer, default=TIMEOUT_SECONDS, metavar="SECONDS", help="for each step")
    add("--page", type=Path, default=ROOT / "docs" / "performance.md", help="the page that shows the table")
    add("--table", type=Path, nargs="+", metavar="RESULTS", help="measure nothing; put these results in the page")
    return parser.parse_args()


def gpu_name() -> str:
    try:
        return output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()[0]
    except (BenchError, IndexError) as error:
        raise BenchError(f"nvidia-smi shows no GPU ({error}). To time the CPU, use `python -m bench.cpu`.") from error


def run_module(module: str, case: Case, *arguments: Word, timeout: float) -> str:
    env = {"OMP_NUM_THREADS": str(min(CORES, THREADS_PER_PROCESS))}
    return output_of_module(module, str(case), *arguments, env=env, timeout=timeout)


def start_exports(
    pool: Executor, cases: list[Case], dynamic: bool, folder: Path, timeout: float
) -> dict[Path, Future[str]]:
    """Exports what the folder lacks, the largest first. Each file's future holds its failure, if any."""
    jobs = {case.expected(folder): (case, "static") for case in sorted(cases, key=lambda case: -case.batch)}
    if dynamic:
        jobs |= {case.dynamic_onnx(folder): (case, "dynamic") for case in cases}
    missing = {file: job for file, job in jobs.items() if not file.exists()}
    print(f"Exporting {len(missing)} of {len(jobs)} models", file=sys.stderr)
    return {
        file: pool.submit(run_module, "bench.export", case, kind, folder, timeout=timeout)
        for file, (case, kind) in missing.items()
    }


def time_peer(case: Case, mode: str, lock: str, timeout: float) -> dict[str, Any]:
    """What bench.peer reports; nothing if it failed."""
    try:
        output = run_module("bench.peer", case, mode, lock, timeout=timeout)
        report: dict[str, Any] = json.loads(output.splitlines()[-1])
    except (BenchError, ValueError, IndexError) as error:
        print(f"PyTorch {case} {mode} failed: {error}", file=sys.stderr)
        return {}
    print(f"PyTorch {case} {mode}: {report['median_ms']:.3f} ms", file=sys.stderr)
    return report


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Saves the results after every row, so that a run that is cut short keeps what it had."""
    cases = [case for name in options.models or SUITES[options.suite] for case in cases_of(name, options.batches)]
    version = output_of(options.tenon, "--version").strip()
    results: dict[str, Any] = {"suite": options.suite, "gpu": gpu_name(), "cpu_cores": CORES, "tenon": version}
    results["rows"] = []
    options.out.mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)

    # The peers take longest, and those at a suite's end most of all. The exports fill the cores that they leave.
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(min(CORES, MAX_PROCESSES)) as pool:
        peers = {
            case: {mode: pool.submit(time_peer, case, mode, lock.name, options.timeout) for mode in case.peer_modes}
            for case in ([] if options.no_peer else reversed(cases))
        }
        exports = start_exports(pool, cases, options.dynamic, folder, options.timeout)
    reports = [peer.result() for modes in peers.values() for peer in modes.values() if peer.result()]
    results["pytorch"] = reports[0]["version"] if reports else None

    setup = Setup(options.tenon, folder, options.timeout, options.cache_dir)

    def attempt(figures: Callable[..., dict[str, Any]], export: Path, case: Case, kernel_set: str) -> dict[str, Any]:
        try:
            if export in exports:
                exports[export].result()
            return figures(setup, case, kernel_set)
        except (BenchError, OSError) as error:
            print(f"Tenon {case} {kernel_set} failed: {error}", file=sys.stderr)
            return {"failure": str(error)}

    # From here on one thing runs at a time: a build is timed, and tunes on the GPU.
    columns = table.columns(options.dynamic, builds=options.cache_dir is None)
    print(table.header(columns), flush=True)
    for case in cases:
        peer_ms = {mode: peer.result().get("median_ms") for mode, peer in peers.get(case, {}).items()}
        for kernel_set in options.kernels or model_named(case.model).kernel_sets:
            row = asdict(case) | {"kernel_set": kernel_set, "pytorch_ms": peer_ms}
            row |= attempt(measure_engine, case.expected(folder), case, kernel_set)
            if options.dynamic:
                row["dynamic"] = attempt(measure_dynamic_engine, case.dynamic_onnx(folder), case, kernel_set)
            print(table.row_line(row, columns), flush=True)
            results["rows"].append(row)
            (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    return results


def publish(path: Path, page: Path) -> None:
    """Puts a results.json in its suite's place in the page. The chart beside the page is drawn again."""
    try:
        results = json.loads(path.read_bytes())
        suite, text = results["suite"], table.markdown(results)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BenchError(f"{path} is not a results.json from `python -m bench` ({error!r})") from error
    table.write_between_markers(page, suite, text)
    page.with_name("speed.svg").write_text(chart.svg(page.read_text(encoding="utf-8")), encoding="utf-8")


def has_failed(row: dict[str, Any]) -> bool:
    return "failure" in row or "failure" in row.get("dynamic", {}) or None in row["pytorch_ms"].values()


def run(options: argparse.Namespace) -> None:
    if options.table:
        for path in options.table:
            publish(path, options.page)
        return
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(options, options.exports or Path(scratch))
    if any(has_failed(row) for row in results["rows"]):
        raise BenchError(f"some cases failed, so the docs are unchanged; see {options.out / 'results.json'}")
    if not (options.no_peer or options.models or options.batches or options.kernels):
        publish(options.out / "results.json", options.page)


if __name__ == "__main__":
    try:
        run(parse_options())
    except (BenchError, OSError) as failure:
        sys.exit(f"bench: {failure}")
