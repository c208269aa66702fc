"""Compiles src/pipeline/pictures/picture_math.h into the PTX that the pipeline library holds."""

import ctypes
import hashlib
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "src" / "pipeline" / "pictures"
SOURCE, PTX = FOLDER / "picture_math.h", FOLDER / "picture_kernels.ptx"
# The first with sm_75. A driver refuses a version newer than its own, though the code uses nothing new.
PTX_VERSION = "6.3"


def heading() -> str:
    """It names the source by all but its comments and spaces."""
    code = re.sub(r"//.*|\s", "", SOURCE.read_text(encoding="utf-8"))
    digest = hashlib.sha256(code.encode()).hexdigest()[:16]
    return f"// Made by `python -m tools.picture_kernels` from picture_math.h ({digest}).\n"


def compiled() -> str:
    nvrtc = ctypes.CDLL(str(next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libnvrtc.so.*"))))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), SOURCE.name.encode(), 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=compute_75", b"--std=c++17")
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    product = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, text)
    if failed:
        raise SystemExit(text.value.decode())
    return text.value.decode()


def main() -> None:
    code = re.sub(r"\.version \S+", f".version {PTX_VERSION}", re.sub(r"//.*", "", compiled()))
    lines = (" ".join(line.split()) for line in code.splitlines())
    PTX.write_text(heading() + "".join(f"{line}\n" for line in lines if line), encoding="utf-8")


if __name__ == "__main__":
    main()
