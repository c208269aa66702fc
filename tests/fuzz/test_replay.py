"""Runs each fuzz target, built without libFuzzer, on its seeds, on changes to them and on what it once found."""

import resource
import subprocess
from pathlib import Path

import pytest

from tools import fuzz_models, fuzz_seeds

HERE = Path(__file__).parent
TARGETS = sorted(path.stem for path in HERE.glob("targets/*.cpp"))
RUNS = 5000
MEMORY_BYTES = 2 << 30


def replay(build_folder, target, mutations, paths, seconds):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))

    command = [build_folder / f"fuzz_{target}", str(mutations), *paths]
    result = subprocess.run(command, capture_output=True, timeout=seconds, preexec_fn=limit_memory, check=False)
    lines = result.stdout.splitlines()
    assert result.returncode == 0, (lines[-1:], result.stderr)
    assert len(lines) == (mutations + 1) * len(paths)


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_and_their_mutations(build_folder, program, tmp_path, target):
    paths = fuzz_seeds.write(target, tmp_path, program)
    replay(build_folder, target, RUNS // len(paths), paths, seconds=300)


def test_models_with_extreme_numbers(build_folder, tmp_path):
    paths = []
    for index, model in enumerate(fuzz_models.extreme_models()):
        paths.append(tmp_path / str(index))
        paths[-1].write_bytes(model)
    replay(build_folder, "onnx", 0, paths, seconds=300)


@pytest.mark.parametrize("path", sorted(HERE.glob("findings/*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_findings_stay_fixed(build_folder, path):
    replay(build_folder, path.parent.name, 0, [path], seconds=20)
