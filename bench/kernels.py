"""Times single operators as a share of this GPU's copy bandwidth, or of cuBLAS, and checks their outputs."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import table
from bench.engine import ON_GPU
from bench.kernel_cases import KernelCase, kernel_cases
from bench.programs import ROOT, BenchError, json_of, load_arrays, new_parser, output_of, positive_integer

TIMED_RUNS = 100
COPY_BYTES = 1 << 28
TIMEOUT_SECONDS = 60

COLUMNS: dict[str, Callable[[table.Row], str]] = {
    "Operator": lambda row: str(row["title"]),
    "Tenon, ms": table.tenon_time,
    "GB/s": table.figure("bytes_per_second", ".0f", 1e9),
    "TFLOP/s": table.figure("flops_per_second", ".0f", 1e12),
    "Share": table.figure("share", ".0%"),
    "Of": lambda row: str(row["peer"]),
    "Launches": table.figure("kernels", ".0f"),
    "Error": table.figure("error", ".1e"),
}
HEADER = table.line(COLUMNS) + "\n" + "|---" * len(COLUMNS) + "|"


class Peer:
    """PyTorch on the GPU: the reference for results, and the yardstick for speed."""

    def __init__(self, device: str = "cuda:0") -> None:
        import torch  # Slow, and only the benchmarks install it.

        self.torch: Any = torch
        self.device = device

    def tensor(self, array: Any) -> Any:
        return self.torch.from_numpy(array).to(self.device)

    def error(self, case: KernelCase, output: Any) -> float:
        """The largest difference over the largest expected value; infinite for NaN or a wrong shape."""
        given = {name: self.tensor(array) for name, array in (case.inputs | case.constants).items()}
        expected = case.reference(**{name: x.double() if x.is_floating_point() else x for name, x in given.items()})
        actual = self.tensor(output).double()
        if actual.shape != expected.shape or not actual.isfinite().all():
            return float("inf")
        return float((actual - expected).abs().max() / expected.abs().max())

    def median_ms(self, action: Callable[[], object]) -> float:
        marks = [self.torch.cuda.Event(enable_timing=True) for _ in range(TIMED_RUNS + 1)]
        for _ in range(TIMED_RUNS // 5):
            action()
        marks[0].record()
        for mark in marks[1:]:
            action()
            mark.record()
        marks[-1].synchronize()
        return statistics.median(float(marks[i].elapsed_time(marks[i + 1])) for i in range(TIMED_RUNS))

    def copy_bytes_per_second(self) -> float:
        """Counts what is read and what is written."""
        source = self.torch.rand(COPY_BYTES // 4, device=self.device)
        target = self.torch.empty_like(source)
        return 2 * COPY_BYTES / self.median_ms(lambda: target.copy_(source)) * 1e3

    def product_ms(self, case: KernelCase) -> float:
        """The faster of B as it is and B stored transposed, where a constant leaves the choice."""
        a, b = (self.tensor((case.inputs | case.constants)[name]) for name in "ab")
        turned, result = b.T.contiguous().T, a @ b
        plain_ms = self.median_ms(lambda: self.torch.mm(a, b, out=result))
        if "b" in case.inputs:
            return plain_ms
        return min(plain_ms, self.median_ms(lambda: self.torch.mm(a, turned, out=result)))


def prepare(tenon: Path, case: KernelCase, folder: Path, timeout: float) -> None:
    """Leaves an engine, its inputs and its outputs in the folder."""
    folder.mkdir()
    model, engine, inputs = folder / "model.onnx", folder / "model.engine", folder / "inputs.npz"
    onnx.save(case.model(), model)
    precision = "fp16" if case.is_product else "fp32"
    options = ["--precision", precision, "--cache-dir", str(folder / "cache")]
    output_of(tenon, "build", model, "-o", engine, *options, timeout=timeout)
    np.savez(inputs, **case.inputs)  # type: ignore[arg-type]  # An input could be named allow_pickle.
    output_of(tenon, "run", engine, "--inputs", inputs, "--outputs", folder / "outputs.npz", ON_GPU, timeout=timeout)


def measure(options: argparse.Namespace, case: KernelCase, folder: Path, peer: Peer, copy_rate: float) -> table.Row:
    """An engine whose output is wrong is not timed."""
    output = load_arrays(folder / "outputs.npz")["y"]
    error = peer.error(case, output)
    if error > case.error_limit:
        raise BenchError(f"wrong output: its error is {error:.1e}, and the limit {case.error_limit:.0e}")
    arguments = ["--inputs", str(folder / "inputs.npz"), "--iterations", str(TIMED_RUNS), "--layers", ON_GPU]
    timing = json_of(options.tenon, "bench", folder / "model.engine", *arguments, timeout=options.timeout)
    row = {key: timing.get(key) for key in ("median_ms", "kernels", "layers")} | {"error": error}
    milliseconds = timing["median_ms"]
    if case.is_product:
        flops, peer_ms = 2 * output.size * case.inputs["a"].shape[1], peer.product_ms(case)
        return row | {
            "flops_per_second": flops / milliseconds * 1e3,
            "peer_ms": peer_ms,
            "share": peer_ms / milliseconds,
        }
    rate = (output.nbytes + sum(array.nbytes for array in case.inputs.values())) / milliseconds * 1e3
    return row | {"bytes_per_second": rate, "share": rate / copy_rate}


def row_line(row: table.Row) -> str:
    return table.line(cell(row) for cell in COLUMNS.values())


def markdown(results: dict[str, Any]) -> str:
    caption = (
        f"{results['gpu']}; {results['tenon']}, PyTorch {results['pytorch']}. "
        f"A copy reads and writes {results['copy_bytes_per_second'] / 1e9:.0f} GB/s."
    )
    return "\n".join([caption, "", HEADER, *map(row_line, results["rows"])])


def run(options: argparse.Namespace, scratch: Path) -> None:
    """Saves the results after every row, so that a run that is cut short keeps what it had."""
    version = output_of(options.tenon, "--version").strip()
    cases = kernel_cases()
    if unknown := [name for name in options.only or [] if name not in cases]:
        raise BenchError(f"{unknown[0]!r} is not one of {', '.join(cases)}")
    cases = {name: cases[name] for name in options.only or cases}
    options.out.mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(options.jobs or len(cases)) as pool:
        jobs = {
            name: pool.submit(prepare, options.tenon, case, scratch / name, options.timeout)
            for name, case in cases.items()
        }
        peer = Peer()
    if not peer.torch.cuda.is_available():
        raise BenchError("PyTorch finds no GPU; this benchmark needs one, and a PyTorch built for CUDA")

    # From here on one thing runs at a time.
    copy_rate = peer.copy_bytes_per_second()
    rows: list[table.Row] = []
    results = {
        "gpu": peer.torch.cuda.get_device_name(0),
        "tenon": version,
        "pytorch": str(peer.torch.__version__),
        "copy_bytes_per_second": copy_rate,
        "rows": rows,
    }
    print(markdown(results), flush=True)
    for name, case in cases.items():
        row: table.Row = {"case": name, "title": case.title, "peer": "cuBLAS" if case.is_product else "copy"}
        try:
            jobs[name].result()
            row |= measure(options, case, scratch / name, peer, copy_rate)
        except (BenchError, OSError, RuntimeError) as error:
            row["failure"] = str(error)
            print(f"{name} failed: {error}", file=sys.stderr)
        print(row_line(row), flush=True)
        rows.append(row)
        (options.out / "kernels.json").write_text(json.dumps(results, indent=1) + "\n")
        (options.out / "kernels.md").write_text(markdown(results) + "\n")
    if any("failure" in row for row in rows):
        raise BenchError(f"some cases failed; see {options.out / 'kernels.json'}")


def parse_options() -> argparse.Namespace:
    parser = new_parser("bench.kernels", __doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "build" / "bench", metavar="FOLDER", help="for kernels.json and kernels.md")
    add("--only", nargs="+", metavar="CASE", help="such as scan histogram; all by default")
    add("--jobs", type=positive_integer, help="engines built at once; all by default, and 1 gives the steadiest tuning")
    add("--timeout", type=positive_integer, default=TIMEOUT_SECONDS, metavar="SECONDS", help="for each step")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as temporary:
            run(parse_options(), Path(temporary))
    except (BenchError, OSError, ImportError) as failure:
        sys.exit(f"bench: {failure}")
