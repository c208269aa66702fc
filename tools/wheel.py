"""Builds a wheel that needs no system package, and tries it in a new environment outside the checkout."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 20_000_000
TRIAL = """
import os, subprocess, sys
import numpy as np
import tenon

net = tenon.NetworkBuilder({"fc.weight": np.float32([[1, 2], [3, -4]])})
net.output("y", net.op("Relu", net.linear(net.input("x", "float32", [1, 2]), "fc")))
net.finish().save("model.onnx")
tenon.build("model.onnx", "python.engine", architectures=["sm_86"])
command = os.path.join(os.path.dirname(sys.executable), "tenon")
subprocess.run([command, "build", "model.onnx", "-o", "command.engine", "--arch", "sm_86", "--no-cache"], check=True)
for engine in ("python.engine", "command.engine"):
    assert tenon.load(engine)([[1, 1]]).tolist() == [[3, 0]]

with open("/proc/self/maps") as maps:
    libraries = {line.split()[-1] for line in maps if any(name in line for name in sys.argv[1:])}
assert libraries and all(path.startswith(sys.prefix) for path in libraries), libraries
"""
BUNDLED = ("libprotobuf", "libjpeg", "libpng", "libwebp", "libminizip", "libutf8proc", "libyaml-cpp")
COMPILED_IN = (
    "fonts-dejavu-core",
    "libcli11",
    "libeigen3",
    "libflatbuffers",
    "libfmt",
    "libstb",
    "libutfcpp",
    "libxxhash",
    "nanobind",
    "nlohmann",
    "nvidia_nvtx",
    "onnx",
    "zlib",
)


def build_wheel(folder: Path, pip_options: list[str]) -> Path:
    with tempfile.TemporaryDirectory() as plain:
        pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", plain, *pip_options, str(ROOT)]
        subprocess.run(pip, check=True)
        # auditwheel runs patchelf, which pip has put beside the interpreter.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", f"{plain}/repaired"]
        subprocess.run([*repair, *Path(plain).glob("*.whl")], env={**os.environ, "PATH": path}, check=True)
        (wheel,) = Path(plain, "repaired").iterdir()
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, folder / wheel.name)).resolve()


def without_licence(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        texts = [file.filename for file in archive.infolist() if file.file_size > 0]
    return [
        name for name in BUNDLED + COMPILED_IN if not any(f"/licenses/third_party/{name}" in text for text in texts)
    ]


def try_installing(requirement: str, python: str, own_libraries: tuple[str, ...], pip_options: list[str]) -> None:
    """`own_libraries` must be loaded from inside the environment."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        subprocess.run([python, "-m", "venv", folder / "environment"], check=True)
        inside = folder / "environment" / "bin" / "python"
        unset = ("PYTHONPATH", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "TENON_NVRTC", "CUDA_HOME")
        clean = {key: value for key, value in os.environ.items() if key not in unset}
        clean["TENON_CACHE_DIR"] = str(folder / "cache")
        subprocess.run([inside, "-m", "pip", "install", "-q", *pip_options, requirement], env=clean, check=True)
        subprocess.run([inside, "-c", TRIAL, *own_libraries], cwd=folder, env=clean, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.wheel", description=__doc__, allow_abbrev=False)
    parser.epilog = "Other options go to pip."
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "wheel", help="the wheel's folder")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to try it with")
    parser.add_argument("--from-git", action="store_true", help="try `pip install git+file://CHECKOUT` instead")
    options, pip_options = parser.parse_known_args()
    if options.from_git:
        try_installing(f"git+{ROOT.as_uri()}", options.python, ("_native.abi3",), pip_options)
        print("The last commit installs from source, and builds and runs an engine.")
        return
    wheel = build_wheel(options.out, pip_options)
    size = wheel.stat().st_size
    if size >= MOST_BYTES:
        sys.exit(f"{wheel} has {size} bytes, and must stay under {MOST_BYTES}")
    if lacking := without_licence(wheel):
        sys.exit(
            f"{wheel} lacks the licences of {', '.join(lacking)}. Build it on Debian or Ubuntu, with /usr/share/doc"
        )
    try_installing(str(wheel), options.python, BUNDLED, [])
    print(f"{wheel} ({size / 1e6:.1f} MB) installs, and builds and runs an engine.")


if __name__ == "__main__":
    main()
