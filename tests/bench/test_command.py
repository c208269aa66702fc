"""`python -m bench` from end to end, with stand-ins for the GPU and for Tenon, on models that are already exported."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from bench import table
from bench.cases import Case
from bench.programs import ROOT

# Its every model doubles the input.
STAND_IN = f"""#!{sys.executable}
import json, sys
command, words = sys.argv[1], sys.argv[2:]
if command == "--version":
    print("tenon 1.2.3")
elif command == "build" and "mobilenet" in words[0]:
    sys.exit("no room on the GPU")
elif command == "build":
    open(words[words.index("-o") + 1], "w").write(" ".join(words))
elif command == "run":
    import numpy
    numpy.savez(words[words.index("--outputs") + 1], y=2 * numpy.load(words[words.index("--inputs") + 1])["x"])
elif command == "bench":
    ranged = "--shape=x=1..1..64x3x224x224" in open(words[0]).read()
    print(json.dumps(dict(median_ms=0.275 if ranged else 0.25, p99_ms=0.5, kernels=7)))
"""


@pytest.fixture
def bench(tmp_path):
    for name, text in {"tenon": STAND_IN, "nvidia-smi": "#!/bin/sh\necho Test GPU\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    x = np.arange(1, 9, dtype=np.float32).reshape(1, 8)
    for model, y in {"mobilenet_v2": 2 * x, "resnet18": 3 * x, "resnet50": 2 * x}.items():
        np.savez(Case(model, 1).inputs(tmp_path), x=x)
        np.savez(Case(model, 1).expected(tmp_path), y=y)
    shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "page.md")

    def call(*arguments):
        places = ["--tenon=tenon", "--exports=.", "--out=out", "--page=page.md"]
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "bench", *places, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    return call


def test_a_failure_spoils_only_its_own_row(bench, tmp_path):
    page = (tmp_path / "page.md").read_text()
    result = bench("--no-peer", "--batches=1", "--kernels=best", "--models=mobilenet_v2,resnet18,resnet50")
    assert result.returncode == 1
    unbuilt, wrong, good = json.loads((tmp_path / "out" / "results.json").read_text())["rows"]
    assert "no room on the GPU" in unbuilt["failure"]
    assert "wrong output" in wrong["failure"] and "median_ms" not in wrong
    assert (good["median_ms"], good["kernels"], good["relative_error"]) == (0.25, 7, 0)
    assert (tmp_path / "page.md").read_text() == page


def test_saved_results_go_into_the_page(bench, tmp_path):
    assert bench("--no-peer", "--batches=1", "--models=resnet50", "--kernels=best,portable").returncode == 0
    assert bench("--table", "out/results.json").returncode == 0
    page = (tmp_path / "page.md").read_text()
    assert "Test GPU" in page and "tenon 1.2.3" in page
    assert "| ResNet-50 | 1 | best | 0.250 |" in page and "| ResNet-50 | 1 | portable | 0.250 |" in page
    assert "Test GPU" in (tmp_path / "speed.svg").read_text()


def test_builds_from_a_given_cache_are_not_timed(bench, tmp_path):
    case = ["--no-peer", "--batches=1", "--models=resnet50", "--kernels=best"]
    for more, is_timed in [([], True), (["--cache-dir=kept"], False)]:
        printed = bench(*case, *more).stdout
        assert ("--cache-dir=kept" in Case("resnet50", 1).engine(tmp_path, "best").read_text()) != is_timed
        assert bench("--table", "out/results.json").returncode == 0
        (row,) = table.published((tmp_path / "page.md").read_text(), "main").rows
        assert row["Tenon, ms"] == "0.250"
        assert ("Cold build, s" in row) == ("Warm build, s" in row) == ("Cold build, s" in printed) == is_timed


def test_a_dynamic_engine_is_timed_beside_the_static_one(bench, tmp_path):
    Case("resnet50", 1).dynamic_onnx(tmp_path).touch()
    result = bench("--no-peer", "--batches=1", "--models=resnet50", "--kernels=best", "--dynamic")
    header, _, row = result.stdout.splitlines()
    assert header.endswith("| Dynamic, ms | Over static |")
    assert "| best | 0.250 |" in row and row.endswith("| 0.275 | +10% |")


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("--models=resnet51", 2, "'resnet51' is not one of resnet18"),
        ("--models=timm.../x", 2, "torchvision.NAME"),
        ("--batches=1,0", 2, "a whole number above 0"),
        ("--table=page.md", 1, "is not a results.json"),
        ("--table=absent.json", 1, "absent.json"),
        ("--tenon=absent", 1, "No such file"),
    ],
)
def test_bad_input_gets_a_message(bench, argument, status, message):
    result = bench(argument)
    assert result.returncode == status
    assert message in result.stderr and "Traceback" not in result.stderr
