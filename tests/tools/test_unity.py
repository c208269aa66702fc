"""cmake/unity.cmake, on a project of a few files."""

import re
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "cmake" / "unity.cmake"
PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(Units CXX)
file(GLOB sources *.cpp)
add_library(units STATIC ${{sources}})
include("{SCRIPT}")
tenon_unite_all(${{PROJECT_SOURCE_DIR}})
"""
# Each has a private name `kName` or `name`, in one of the forms that our sources use.
DECLARATIONS = [
    "int name(int);",
    "std::function<void(int)> name() { return {}; }",
    "[[noreturn]] void name();",
    "template <class T>\nT name(T value) {\n  return value;\n}",
    "struct name final : Base {};",
    "enum class name { kOne };",
    "constexpr int kOther = 1, kName = 2;",
    'constexpr char kName[] = "//";',
    "using name = int;",
]


def private(text):
    return f"namespace tenon {{\nnamespace {{\n\n{text}\n\n}}  // namespace\n}}  // namespace tenon\n"


def test_only_files_that_cannot_see_each_others_names_share_a_unit(tmp_path):
    files = {f"a{index}": private(text) for index, text in enumerate(DECLARATIONS)}
    files |= {
        "calls": "int calls() {\n  return name(kName);\n}\n",
        "harmless": '// name\nint harmless(Pair pair) {\n  return pair.name + size("name");\n}\n',
        "opens": private("using namespace other;"),
        "same1": private("using Kind = Expr::Kind;"),
        "same2": private("using Kind = Expr::Kind;"),
        "unlike": private("using Kind = Rule::Kind;"),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.cpp").write_text(text)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja"], check=True)
    units = [re.findall(r'(\w+)\.cpp"', file.read_text()) for file in tmp_path.glob("build/**/Unity/*.cxx")]
    unit_of = {name: unit for unit in units for name in unit}
    assert not [name for name in unit_of["calls"] if name.startswith("a")]
    assert {"harmless", "same1", "same2"} <= set(unit_of["a0"])
    assert "unlike" not in unit_of["same1"]
    assert "opens" not in unit_of
