import json
import shutil

import pytest

from tools import tidy
from tools.lint import PROGRAMS, ROOT

CLANG_TIDY = PROGRAMS / "clang-tidy"
pytestmark = pytest.mark.skipif(not CLANG_TIDY.exists(), reason="`make lint` installs clang-tidy")

CLASHING = "namespace { int helper() { return 1; } }\n"


def findings(root, files, united=()):
    """`united` names the files of each unit of one target; the others are compiled alone."""
    shutil.copy(ROOT / ".clang-tidy", root)
    alone = [name for name in files if not any(name in unit for unit in united)]
    units = {
        f"build/a/Unity/unity_{index}.cxx": "".join(f'#include "{root / name}"\n' for name in unit)
        for index, unit in enumerate(united)
    }
    for name, text in (files | units).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    commands = [{"file": str(root / name), "command": f"c++ -DONE=1 -std=c++20 -c {name}"} for name in [*alone, *units]]
    (root / "build").mkdir(exist_ok=True)
    (root / "build" / "compile_commands.json").write_text(json.dumps(commands))
    return "".join(tidy.findings(CLANG_TIDY, root, tidy.target_units(root, root / "build")))


def test_files_compiled_alone_may_repeat_names_and_generated_files_are_left_out(tmp_path):
    files = {f"src/a/{name}.cpp": CLASHING + f"int {name}() {{ return helper() + ONE; }}\n" for name in "xyz"}
    assert findings(tmp_path, files | {"build/src/made.cpp": "int* pointer = 0;\n"}) == ""


def test_a_name_that_two_units_of_a_target_share_is_reported(tmp_path):
    files = {f"src/a/{name}.cpp": CLASHING for name in "xy"}
    assert "redefinition of 'helper'" in findings(tmp_path, files, united=[[name] for name in files])


def test_faults_are_found_in_every_file_of_a_unit(tmp_path):
    files = {f"src/a/{name}.cpp": f"int* {name} = 0;\n" for name in "xyz"}
    report = findings(tmp_path, files, united=[list(files)])
    assert [name for name in "xyz" if f"{name}.cpp:1:10: error: use nullptr" in report] == list("xyz")


def test_a_file_that_does_not_compile_is_reported(tmp_path):
    assert "undeclared identifier" in findings(tmp_path, {"src/a/x.cpp": "int x = absent;\n", "src/a/y.cpp": ""})


def test_every_source_of_the_build_is_linted(build_folder):
    units = tidy.target_units(ROOT, build_folder) + tidy.other_units(ROOT)
    linted = {source for unit in units for source in unit.sources}
    folders = ("bench", "cli", "python", "src", "tests")
    assert {source for folder in folders for source in (ROOT / folder).rglob("*.cpp")} - linted == set()
