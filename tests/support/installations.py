"""Made-up machines for `tenon doctor`: a tree of files, and the variables of a shell on it."""

import shutil
import struct
from pathlib import Path

SYSTEM = "usr/lib/x86_64-linux-gnu"
WHEELS = "env/lib/python3.12/site-packages"


class Installation:
    def __init__(self, root: Path, build_folder: Path):
        self.root, self.build_folder = root, build_folder
        (root / "kernels").mkdir()
        self.variables = {
            "TENON_DOCTOR_ROOT": root,
            "HOME": root / "home",
            "PATH": root / "bin",
            "TENON_NVRTC": build_folder / "libtenon_stand_in_nvrtc.so",
            # Without this folder the stand-in for NVRTC fails.
            "TENON_STAND_IN_KERNELS": root / "kernels",
        }
        # The stand-in for NVRTC runs g++, and g++ these.
        for tool in ("as", "ld"):
            self.link(f"bin/{tool}", shutil.which(tool))

    def file(self, path, content=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def set(self, **variables):
        self.variables |= variables

    def search(self, variable, folder):
        """Puts a folder at the front of PATH or LD_LIBRARY_PATH."""
        self.variables[variable] = ":".join(map(str, filter(None, [self.root / folder, self.variables.get(variable)])))

    def card(self):
        self.file("sys/bus/pci/devices/0000:3a:00.0/vendor", "0x10de\n")
        self.file("sys/bus/pci/devices/0000:3a:00.0/class", "0x030200\n")

    def module(self, version="580.65.06", device=True):
        self.card()
        banner = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\nGCC: 12.2.0\n"
        self.file("proc/driver/nvidia/version", banner)
        if device:
            self.file("dev/nvidiactl")

    def libcuda(self, version="580.65.06", cuda=13000, folder="driver", searched=True):
        self.file(f"{folder}/libcuda.so.{version}", (self.build_folder / "libtenon_stand_in_driver.so").read_bytes())
        self.link(f"{folder}/libcuda.so.1", f"libcuda.so.{version}")
        self.set(TENON_STAND_IN_VERSION=cuda)
        if searched:
            self.search("LD_LIBRARY_PATH", folder)

    def driver(self, version="580.65.06", cuda=13000, capability=90):
        self.module(version)
        self.libcuda(version, cuda)
        self.set(TENON_STAND_IN_CAPABILITY=capability)

    def fail_to_start(self, code):
        self.set(TENON_STAND_IN_FAIL=f"cuInit:1:{code}")

    def library(self, path, *answers):
        """See tests/stand_in/libraries.cpp."""
        self.file(f"{path}.answers", " ".join(map(str, answers)))
        return self.file(path, (self.build_folder / "libtenon_stand_in_libraries.so").read_bytes())

    def toolkit(self, cuda, on_path=True):
        folder = f"usr/local/cuda-{cuda // 1000}.{cuda % 1000 // 10}"
        self.file(f"{folder}/bin/nvcc")
        self.file(f"{folder}/include/cuda.h", f"#define CUDA_VERSION {cuda}\n")
        self.library(f"{folder}/lib64/libcudart.so.{cuda // 1000}", cuda)
        if on_path:
            self.search("PATH", f"{folder}/bin")

    def loader_cache(self, *paths):
        strings = [f"/{path}\0".encode() for path in paths]
        offsets = [48 + 24 * len(paths) + sum(map(len, strings[:i])) for i in range(len(paths))]
        entries = [struct.pack("<iIIIQ", 0x303, 0, offset, 0, 0) for offset in offsets]
        header = b"glibc-ld.so.cache1.1" + struct.pack("<I", len(paths)) + bytes(24)
        self.file("etc/ld.so.cache", b"".join([header, *entries, *strings]))
