"""Holds the folders' #include lines to the order of their dependencies."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# A folder may use those named here, and whatever they may use.
MAY_USE = {
    "base": [],
    "platform": ["base"],
    "driver": ["base"],
    "engine": ["base"],
    "runtime": ["engine", "driver"],
    "io": ["base"],
    "media": ["io", "platform"],
    "pipeline": ["runtime", "media"],
    "ir": ["base"],
    "cpu": ["ir"],
    "onnx": ["ir", "cpu"],
    "edit": ["onnx", "io"],
    "passes": ["ir", "cpu"],
    "jit": ["platform"],
    "kernels": ["ir", "engine"],
    "tune": ["kernels", "jit", "runtime"],
    "compiler": ["onnx", "passes", "tune", "io"],
    "plugin": ["compiler", "edit"],
    "report": ["measure"],
    "trtexec": ["api", "prune"],
    "perception": ["compiler", "pipeline"],
    "measure": ["compiler", "pipeline"],
    "prune": ["quantize", "measure"],
    "quantize": ["perception", "edit"],
    "trace": ["platform", "io", "driver"],
    "doctor": ["compiler"],
    "api": ["quantize", "plugin"],
    "hosts": ["api"],
    "onnxruntime": ["hosts"],
    "triton": ["hosts"],
}
# The folder that implements each public header.
PUBLIC_HEADERS = {
    "common.h": "base",
    "error.h": "base",
    "tensor.h": "base",
    "runtime.h": "runtime",
    "c_api.h": "runtime",
    "compiler.h": "api",
    "model.h": "edit",
    "network.h": "edit",
    "plugin.h": "plugin",
    "pipeline.h": "pipeline",
    "detect.h": "pipeline",
    "bevfusion.h": "pipeline",
    "bev_files.h": "pipeline",
}


def reach(folder):
    return {folder}.union(*(reach(used) for used in MAY_USE[folder]))


def owner(root, path):
    """The folder that a file belongs to; outside src and include, its top folder."""
    top, *rest = path.relative_to(root).parts
    return {"src": rest[0], "include": PUBLIC_HEADERS.get(path.name)}.get(top, top)


def forbidden_includes(root):
    found = []
    for path in sorted([*root.glob("src/*/**/*"), *root.glob("include/**/*")]):
        if path.suffix not in (".h", ".cpp", ".cuh"):
            continue
        for name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            candidates = ((folder / name).resolve() for folder in (path.parent, root / "src", root / "include", root))
            target = next((file for file in candidates if file.is_file() and file.is_relative_to(root)), None)
            if target is None:
                continue
            leaks_private = path.is_relative_to(root / "include") and not target.is_relative_to(root / "include")
            if leaks_private or owner(root, target) not in reach(owner(root, path)):
                found.append(f"{path.relative_to(root)} includes {name}")
    return found


def test_every_folder_and_public_header_has_a_place():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} <= set(MAY_USE)
    assert {path.name for path in (ROOT / "include" / "tenon").iterdir()} <= set(PUBLIC_HEADERS)


def test_includes_point_down():
    assert forbidden_includes(ROOT) == []


@pytest.mark.parametrize(
    ("source", "name", "allowed"),
    [
        ("src/cpu/a.cpp", "ir/graph.h", True),
        ("src/perception/a.cpp", "ir/graph.h", True),
        ("src/runtime/a.cpp", "ir/graph.h", False),
        ("src/base/deep/a.h", "../../ir/graph.h", False),
        ("src/ir/a.cpp", "tenon/runtime.h", False),
        ("include/tenon/runtime.h", "base/file.h", False),
    ],
)
def test_the_check_tells_good_from_bad(tmp_path, source, name, allowed):
    files = {"src/ir/graph.h": "", "src/base/file.h": "", "include/tenon/runtime.h": "", source: f'#include "{name}"'}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert forbidden_includes(tmp_path) == ([] if allowed else [f"{source} includes {name}"])


def test_no_two_types_share_a_name():
    """The linker would silently give both the same inline members."""
    homes = {}
    for path in sorted([*ROOT.glob("src/**/*.h"), *ROOT.glob("include/**/*.h"), *ROOT.glob("cli/*.h")]):
        text = path.read_text(encoding="utf-8")
        namespace = re.search(r"^namespace (\S+) \{", text, re.MULTILINE)
        for name in re.findall(
            r"^(?:struct|class|enum class) (?:TENON_API )?(\w+) (?:final )?[{:]", text, re.MULTILINE
        ):
            homes.setdefault((namespace and namespace[1], name), []).append(path.name)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
