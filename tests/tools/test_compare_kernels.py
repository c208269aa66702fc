import re
import subprocess
from dataclasses import replace

import pytest

from tools import compare_kernels
from tools.kernel_samples import ROOT, SAMPLES

SAMPLE = "depthwise.sm_86.fp16"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("compare")


@pytest.fixture
def compare(out, capsys):
    def call(old, new):
        return compare_kernels.main([str(old), str(new), "--only", SAMPLE, f"--out={out}"]), capsys.readouterr().out

    return call


def test_a_program_equals_itself(program, compare):
    assert compare(program, program) == (0, "2 the same, 0 differ in source only, 0 differ\n")


def test_other_machine_code_is_named_and_kept(program, compare, out, tmp_path):
    other = tmp_path / "other"
    other.write_text(f'#!/bin/sh\nTENON_TUNE_FAMILY=generic exec "{program}" "$@"\n')
    other.chmod(0o755)
    status, text = compare(other, program)
    assert status == 1
    assert re.search(rf"{SAMPLE}: conv 3x3 .*'generic' became 'depthwise .*machine code \(instructions \d+ ->", text)
    assert '+#include "depthwise.cuh"' in (out / "differences" / f"{SAMPLE}.1.diff").read_text()


def test_a_name_is_no_difference_and_one_bit_of_code_is(program, out):
    sample = next(one for one in SAMPLES if compare_kernels.name_of(one) == SAMPLE)
    *_, kernel = compare_kernels.build(program, sample, out / "cache").kernels.values()
    renamed = replace(kernel, cubin=kernel.cubin.replace(b"tenon_", b"other_"))
    assert renamed.cubin != kernel.cubin
    assert compare_kernels.changes(kernel, renamed) == []
    changed = bytearray(kernel.cubin)
    changed[changed.index(compare_kernels.elf_sections(kernel.cubin, ".text.")) + 8] ^= 1
    assert len(compare_kernels.changes(kernel, replace(kernel, cubin=bytes(changed)))) == 1


def test_a_commit_is_built_as_it_was_committed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(x NONE)\n"
        "add_custom_target(tenon cp ${CMAKE_SOURCE_DIR}/text tenon)\n"
    )
    (tmp_path / "text").write_text("committed")
    for words in (["init"], ["add", "."], ["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-mx"]):
        subprocess.run(["git", *words], check=True, capture_output=True)
    (tmp_path / "text").write_text("edited")
    assert compare_kernels.program_of("HEAD", tmp_path / "out").read_text() == "committed"
    with pytest.raises(compare_kernels.ComparisonError, match="neither a program nor a commit"):
        compare_kernels.program_of("nothing", tmp_path / "out")


def test_every_kernel_has_a_sample():
    headers = [path for path in (ROOT / "src" / "kernels").glob("*/*.cuh") if path.parent.name != "probes"]
    kernels = {path.stem for path in headers if f"DEVICE void {path.stem}(const P&" in path.read_text()}
    assert {kernel for sample in SAMPLES for kernel in sample.kernels.split()} == kernels
