"""Shows which generated kernels, and which of their machine code, differ between two commits or built programs.

    python -m tools.compare_kernels main build/tenon
    python -m tools.compare_kernels HEAD~1 HEAD --only 'conv.*' '*.sm_75.*'

Both build the models of tools/kernel_samples.py with no GPU, so the cost model chooses. The status is 1 if machine
code, a launch or packed weights differ, and 0 if at most the sources do. What differs is left in OUT/differences.
"""

import argparse
import difflib
import fnmatch
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.kernel_samples import ROOT, SAMPLES, Sample

PLAN_SECTION, CONSTANTS_SECTION = 4, 5
INSTRUCTION_BYTES = 16
LAUNCH_KEYS = ("grid", "work", "threads", "cluster", "shared_bytes", "persistent", "arguments", "dependencies")


class ComparisonError(Exception):
    pass


@dataclass(frozen=True)
class Kernel:
    variant: str
    entry: str
    source: str  # Without the path of its header. Empty where the engine keeps none.
    cubin: bytes
    registers: int
    spill_bytes: int
    launch: list[Any]

    @property
    def function(self) -> str:
        header = re.match(r'#include "(\w+)\.cuh"', self.source)
        return header[1] if header else self.entry.removeprefix("tenon_")

    @property
    def instructions(self) -> int:
        return len(elf_sections(self.cubin, ".text.")) // INSTRUCTION_BYTES

    @property
    def code(self) -> bytes:
        """What the GPU runs and its tables, with none of the names around them."""
        return elf_sections(self.cubin, ".text.") + elf_sections(self.cubin, ".nv.constant")


@dataclass(frozen=True)
class Engine:
    kernels: dict[str, Kernel]  # By the name of the step.
    weights: bytes


def output_of(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)
    if done.returncode != 0:
        raise ComparisonError(
            f"{' '.join(map(str, command))} ended with status {done.returncode}:\n{done.stderr or done.stdout}"
        )
    return str(done.stdout)


def program_of(name: str, out: Path) -> Path:
    """The file of that name, or else the commit's program, which is built once."""
    if Path(name).is_file():
        return Path(name).resolve()
    try:
        commit = output_of("git", "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except ComparisonError:
        raise ComparisonError(f"{name} is neither a program nor a commit") from None
    folder = out / "commits" / commit
    program = folder / "tenon"
    if not program.exists():
        print(f"Building {commit[:7]}, which takes minutes", file=sys.stderr)
        source, build = folder / "source", folder / "build"
        source.mkdir(parents=True, exist_ok=True)
        output_of("git", "archive", "--output", folder / "source.tar", commit)
        output_of("tar", "-xf", folder / "source.tar", "-C", source)
        settings = ["-DCMAKE_BUILD_TYPE=Quick", "-DTENON_WERROR=OFF", f"-DTENON_VENV={ROOT / '.venv'}"]
        output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", *settings)
        output_of("cmake", "--build", build, "--target", "tenon")
        (build / "tenon").rename(program)
        shutil.rmtree(build)
    return program


def elf_sections(image: bytes, prefix: str) -> bytes:
    """The contents of the sections whose names begin so."""
    (table,) = struct.unpack_from("<Q", image, 40)
    entry_bytes, count, names = struct.unpack_from("<HHH", image, 58)
    headers = [struct.unpack_from("<I20xQQ", image, table + i * entry_bytes) for i in range(count)]
    return b"".join(
        image[start : start + size]
        for name, start, size in headers
        if image.startswith(prefix.encode(), headers[names][1] + name)
    )


def read_engine(path: Path) -> Engine:
    """The schema only grows, so today's reads every commit's plan."""
    data = path.read_bytes()
    (count,) = struct.unpack_from("<I", data, 12)
    table = [struct.unpack_from("<I4xQQ", data, 24 + 32 * i) for i in range(count)]
    sections = {kind: data[start : start + size] for kind, start, size in table}
    stored = path.with_name("plan.bin")
    stored.write_bytes(sections[PLAN_SECTION])
    options = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "--root-type", "tenon.stored.Plan"]
    output_of("flatc", *options, "-o", path.parent, ROOT / "src" / "engine" / "schema.fbs", "--", stored)
    plan = json.loads(stored.with_suffix(".json").read_bytes())

    kernels, seen = {}, Counter[str]()
    for step in (step for program in plan["programs"] for step in program["steps"]):
        name, kernel = step["info"]["name"], plan["kernels"][step["kernel"]]
        seen[name] += 1
        kernels[name if seen[name] == 1 else f"{name} #{seen[name]}"] = Kernel(
            step["info"]["variant"],
            kernel["entry"],
            re.sub(r'(?m)^#include ".*/', '#include "', bytes(kernel.get("source", [])).decode()),
            bytes(kernel["image"]),
            kernel["registers"],
            kernel["spill_bytes"],
            [step[key] for key in LAUNCH_KEYS],
        )
    return Engine(kernels, sections.get(CONSTANTS_SECTION, b""))


def name_of(sample: Sample) -> str:
    return f"{sample.name}.{sample.arch}.{sample.precision}"


def build(program: Path, sample: Sample, cache: Path) -> Engine:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TENON_TUNE_")}
    environment |= {"TENON_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": "", "TENON_TUNE_FAMILY": sample.family}
    # Each program would otherwise take the NVRTC that lies nearest to it.
    for library in ROOT.glob(".venv/lib/python3*/site-packages/nvidia/*/lib/libnvrtc.so.*"):
        environment.setdefault("TENON_NVRTC", str(library))
    scales = ["--timing-only"] if sample.precision == "int8" else []
    with tempfile.TemporaryDirectory() as folder:
        engine = Path(folder) / "sample.engine"
        words = [*sample.model(Path(folder)), f"--arch={sample.arch}", f"--precision={sample.precision}", *scales]
        output_of(program, *words, "-o", engine, env=environment)
        return read_engine(engine)


def changes(old: Kernel, new: Kernel) -> list[str]:
    """Those that the GPU would see."""
    found = [] if old.variant == new.variant else [f"'{old.variant}' became '{new.variant}'"]
    if old.code != new.code:
        found.append(
            f"machine code (instructions {old.instructions} -> {new.instructions}, "
            f"registers {old.registers} -> {new.registers}, spilled bytes {old.spill_bytes} -> {new.spill_bytes})"
        )
    return found + (["launch"] if old.launch != new.launch else [])


def keep(old: Kernel, new: Kernel, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    lines = difflib.unified_diff(old.source.splitlines(True), new.source.splitlines(True), "old", "new")
    Path(f"{stem}.diff").write_text("".join(lines), encoding="utf-8")
    Path(f"{stem}.old.cubin").write_bytes(old.cubin)
    Path(f"{stem}.new.cubin").write_bytes(new.cubin)


def compare(sample: Sample, old: Engine, new: Engine, differences: Path) -> Counter[str]:
    """Prints each difference, and counts the kernels by their verdict."""
    name, verdicts = name_of(sample), Counter[str]()
    for index, step in enumerate(old.kernels | new.kernels):
        if step not in old.kernels or step not in new.kernels:
            print(f"{name}: {step}: only in the {'old' if step in old.kernels else 'new'}")
            verdicts["different"] += 1
            continue
        before, after = old.kernels[step], new.kernels[step]
        found = changes(before, after)
        verdict = "different" if found else "source" if before.source != after.source else "same"
        verdicts[verdict] += 1
        if verdict != "same":
            print(f"{name}: {step}: {after.function}: {', '.join(found) or 'source only'}")
            keep(before, after, differences / f"{name}.{index}")
    if old.weights != new.weights:
        print(f"{name}: packed weights")
        verdicts["weights"] += 1
    if missed := set(sample.kernels.split()) - {kernel.function for kernel in new.kernels.values()}:
        print(f"{name}: no longer reaches {', '.join(sorted(missed))}; mend it in tools/kernel_samples.py")
    return verdicts


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", help="a commit, or a built `tenon`")
    parser.add_argument("new", help="likewise")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="samples, by NAME.ARCH.PRECISION or by a kernel"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "compare", help="keeps programs and kernels")
    arguments = parser.parse_args(argv)
    samples = [
        sample
        for sample in SAMPLES
        if any(fnmatch.filter([name_of(sample), *sample.kernels.split()], pattern) for pattern in arguments.only)
    ]
    if not samples:
        parser.error(f"no sample matches; there are {', '.join(map(name_of, SAMPLES))}")
    out = arguments.out.resolve()
    programs = [program_of(name, out) for name in (arguments.old, arguments.new)]
    shutil.rmtree(out / "differences", ignore_errors=True)
    verdicts = Counter[str]()
    for sample in samples:
        # With one cache, a kernel whose source and headers are the same in both is compiled once.
        old, new = (build(program, sample, out / "cache") for program in programs)
        verdicts += compare(sample, old, new, out / "differences")
        sys.stdout.flush()
    print(f"{verdicts['same']} the same, {verdicts['source']} differ in source only, {verdicts['different']} differ")
    return 1 if verdicts["different"] or verdicts["weights"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ComparisonError) as failure:
        print(f"tools.compare_kernels: {failure}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
