"""Times engines that were built without a GPU beside tuned ones, and records the tuner's timings for the cost model.

python -m bench.cost_model --record tests/kernels/timings.tsv, then python -m tools.fit_cost_model
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Case
from bench.programs import ROOT, TIMEOUT_SECONDS, json_of, output_of, output_of_module

MODELS = ("resnet50", "yolov8n", "vit_b16")
MOST_LOSS = 1.12


@dataclass(frozen=True)
class Build:
    case: Case
    kernels: str

    def __str__(self) -> str:
        return f"{self.case}-{self.kernels}"

    def engine(self, folder: Path, kind: str) -> Path:
        return folder / f"{self}.{kind}.engine"

    def run(self, tenon: Path, folder: Path, kind: str, *words: str, **variables: str) -> None:
        options = ["--precision=fp16", "--no-check", "--strip", f"--kernels={self.kernels}", *words]
        options.append(f"--shape=x={self.case.batch}x3x{self.case.size}x{self.case.size}")
        model = self.case.dynamic_onnx(folder)
        output_of(tenon, "build", model, "-o", self.engine(folder, kind), *options, env=variables)


def export(case: Case, folder: Path) -> None:
    if not case.dynamic_onnx(folder).exists():
        output_of_module("bench.export", str(case), "dynamic", folder, env={}, timeout=TIMEOUT_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cost_model", description=__doc__)
    parser.add_argument("--tenon", type=Path, default=ROOT / "build" / "tenon")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "cost_model", help="for the models and engines")
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--gpu", default="h100", help="the card that is here, as `tenon build --gpu` knows it")
    parser.add_argument("--jobs", type=int, default=1, help="builds at a time; several disturb one another's timings")
    parser.add_argument("--record", type=Path, help="write the timings here")
    options = parser.parse_args()
    tenon, folder = options.tenon.resolve(), options.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    builds = [Build(Case(m, b), k) for m in options.models for b in options.batches for k in ("best", "portable")]

    # Timings that come from a cache are not recorded.
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:

        def build_both(build: Build) -> None:
            own = f"{cache}/{build}"
            build.run(tenon, folder, "tuned", f"--cache-dir={own}", TENON_TUNE_RECORD=f"{own}.tsv")
            build.run(tenon, folder, "untuned", f"--cache-dir={own}", "--device=cpu", f"--gpu={options.gpu}")

        list(pool.map(lambda model: export(Case(model, 1), folder), options.models))
        list(pool.map(build_both, builds))
        if options.record:
            options.record.write_text("".join(f"case\t{b}\n{Path(cache, f'{b}.tsv').read_text()}" for b in builds))

    print("| Case | Tuned, ms | Built with no GPU, ms | Ratio |\n|---|---|---|---|")
    worst = 0.0
    for build in builds:
        tuned, untuned = (
            json_of(tenon, "bench", build.engine(folder, kind), "--device=cuda:0")["median_ms"]
            for kind in ("tuned", "untuned")
        )
        worst = max(worst, untuned / tuned)
        print(f"| {build} | {tuned:.3f} | {untuned:.3f} | {untuned / tuned:.2f} |", flush=True)
    if worst > MOST_LOSS:
        sys.exit(f"An engine built with no GPU takes {worst:.2f} times a tuned one's time, and may take {MOST_LOSS}")


if __name__ == "__main__":
    main()
