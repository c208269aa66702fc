"""Exports BEVFusion with seeded weights, checks each of Tenon's stages against PyTorch, and times both."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.bevfusion.compare import Check, compare, cosine, same_bits
from bench.bevfusion.export import write_models
from bench.bevfusion.frames import read_frame, write_made_up_frame
from bench.bevfusion.peer import in_half_precision, time_peer
from bench.bevfusion.sizes import SIZES
from bench.bevfusion.weights import seeded_detector
from bench.programs import BenchError, Word, list_of, new_parser, output_of
from bench.sparse_models import load_tensor

PARTS = ("check", "time", "peer")
TIMEOUT_SECONDS = 7200  # A full-size frame takes minutes on a small CPU.


def print_table(title: str, heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


class Run:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.models = options, folder, folder / "model"
        self.start, self.failed = time.monotonic(), False
        self.tenon_ms: list[float] = []
        sizes = SIZES[options.size]
        self.folders: list[Path] = options.frames or [folder / "frame"]
        if not options.frames:
            write_made_up_frame(self.folders[0], sizes.settings, sizes.settings.max_points // 3)
        self.frames = [read_frame(path, sizes.settings) for path in self.folders]
        self.oracle = seeded_detector(sizes, self.frames[0], options.device)
        self.expected = [self.oracle.results(frame) for frame in self.frames]
        write_models(self.oracle, self.expected[0], self.models)
        self.note("wrote the models")

    def note(self, text: str) -> None:
        print(f"{time.monotonic() - self.start:.0f} s: {text}", file=sys.stderr, flush=True)

    def tenon(self, command: str, *words: Word) -> str:
        return output_of(self.options.tenon, command, *words, "--device", self.options.device, timeout=TIMEOUT_SECONDS)

    def bevfusion(self, *words: Word) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.tenon("bevfusion", *words, "--json").splitlines()]

    def report(self, title: str, checks: Sequence[Check]) -> None:
        self.failed |= not all(check.passed for check in checks)
        rows = ([check.name, check.found, "yes" if check.passed else "NO"] for check in checks)
        print_table(title, ["Result", "Found", "Right"], rows)

    def check_frames(self) -> None:
        stages, count = self.folder / "stages", len(self.folders)
        reports = self.bevfusion(self.models, *self.folders * 2, "--save-stages", stages, *self.options.flag)
        for index, (path, expected) in enumerate(zip(self.folders, self.expected, strict=True)):
            checks = compare(self.oracle, expected, stages / str(index), reports[index])
            self.report(
                f"{path}, against PyTorch in fp32",
                [*checks, same_bits(stages / str(index), stages / str(index + count))],
            )
        self.note("checked the frames")

    def check_voxels(self) -> None:
        model, result, checks = self.models / "lidar.backbone.xyz.onnx", self.folder / "sites.tensor", []
        if self.options.device != "cpu":
            self.tenon("build", model, "-o", self.folder / "lidar.engine", "--precision=fp16")
            model = self.folder / "lidar.engine"
        for features, coordinates in self.options.voxels:
            self.tenon(
                "run",
                model,
                f"--input=0={features}",
                f"--input=coordinates={coordinates}",
                f"--output=active_sites={result}",
            )
            found = load_tensor(result).tolist()
            expected = self.oracle.lidar.sites(
                torch.tensor(load_tensor(coordinates)[:, 1:], device=self.options.device).long()
            )
            checks.append(Check(str(coordinates), ", ".join(map(str, found)), found == expected))
        self.report("Active sites", checks)
        self.note("checked the voxels")

    def time_tenon(self) -> None:
        engine, on_gpu = self.folder / "bevfusion.engine", self.options.device != "cpu"
        saving: list[Word] = ["-o", engine] if on_gpu else []
        reports = self.bevfusion(self.models, *self.folders, "--time", "--layers", *saving, *self.options.flag)
        if on_gpu:
            again = self.bevfusion(engine, *self.folders)
            same = all(one["boxes"] == other["boxes"] for one, other in zip(reports, again, strict=True))
            self.report("The engine that was timed", [Check("boxes in a second process", "compared exactly", same)])
        columns = []
        for path, times in zip(self.folders, (report["times"] for report in reports), strict=True):
            column = {stage["name"]: stage["median_ms"] for stage in times["stages"]}
            columns.append(column | {"all together": times["network_ms"], "with copies": times["frame_ms"]})
            if self.options.layers and on_gpu and path is self.folders[-1]:
                rows = (
                    [one["stage"], f"{1000 * one['median_ms']:.1f}", one["name"], one["variant"]]
                    for one in times["layers"]
                )
                print_table(f"{path}, each kernel alone", ["Stage", "us", "Layer", "Kernel"], rows)
        self.print_times("Tenon, ms", columns)
        self.tenon_ms = [column["all together"] for column in columns]

    def time_pytorch(self) -> None:
        model, columns = in_half_precision(self.oracle), []
        for index, (frame, expected) in enumerate(zip(self.frames, self.expected, strict=True)):
            column, tensors = time_peer(model, frame)
            column["cosine of `middle`"] = cosine(tensors["middle"], expected["middle"])
            if self.tenon_ms:
                column["times Tenon's"] = column["all together"] / self.tenon_ms[index]
            columns.append(column)
        self.print_times(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, ms", columns)

    def print_times(self, title: str, columns: Sequence[dict[str, float]]) -> None:
        rows = ([name, *(f"{column[name]:.3f}" for column in columns)] for name in columns[0])
        print_table(title, ["Stage", *(path.name for path in self.folders)], rows)
        self.note("timed")


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("bench.bevfusion", __doc__)
    parser.add_argument("frames", nargs="*", type=Path, help="folders with points.tensor (default: a made-up one)")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu", help="cpu or cuda:N")
    parser.add_argument("--skip", type=list_of(PARTS), default=[], help=f"any of {','.join(PARTS)}")
    parser.add_argument("--layers", action="store_true", help="list each kernel's time on the last frame")
    parser.add_argument("--folder", type=Path, help="keep the models, the engine and the stages' results there")
    parser.add_argument("--flag", action="append", default=[], help="for Tenon, as in --flag=--kernels=portable")
    parser.add_argument(
        "--voxels",
        nargs=2,
        type=Path,
        action="append",
        metavar=("FEATURES", "COORDINATES"),
        help="also check the lidar backbone's sites on these .tensor files; repeatable",
    )
    options = parser.parse_args()
    for folder in options.frames:
        if not (folder / "points.tensor").is_file():
            parser.error(f"{folder} has no points.tensor")
    return options


def main() -> int:
    options = parse_arguments()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if options.device != "cpu":
        torch.cuda.set_device(options.device)
    with tempfile.TemporaryDirectory() as temporary:
        run = Run(options, options.folder or Path(temporary))
        for is_wanted, part in (
            ("check" not in options.skip, run.check_frames),
            ("time" not in options.skip, run.time_tenon),
            (bool(options.voxels), run.check_voxels),
            ("peer" not in options.skip and options.device != "cpu", run.time_pytorch),
        ):
            try:
                if is_wanted:
                    part()
            except BenchError as error:
                print(f"error: {error}", file=sys.stderr)
                run.failed = True
    return int(run.failed)


if __name__ == "__main__":
    sys.exit(main())
