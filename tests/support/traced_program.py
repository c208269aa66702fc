"""Plays a CUDA program, with its driver, for the stand-in CUPTI. Its argument is Python that uses the names below.

Times are nanoseconds.
"""

import ctypes
import os
import signal  # noqa: F401  For the scripts, as is time.
import sys
import time  # noqa: F401

driver = ctypes.CDLL(os.environ["TENON_CUDA_DRIVER"])
cupti = ctypes.CDLL(os.environ["STAND_IN_CUPTI"])


def tell(what, *arguments):
    words = [ctypes.c_uint64(word) if isinstance(word, int) else word for word in arguments]
    getattr(cupti, f"stand_in_{what}")(*[os.fsencode(word) if isinstance(word, str) else word for word in words])


def start():
    library = ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"])
    assert [library.InitializeInjection(), library.InitializeInjection()] == [1, 1]
    assert driver.cuInit(0) == 0
    tell("context", 1)


def kernel(name, start, end, stream=7, correlation=0, count=1):
    tell("kernel", name, start, end, stream, correlation, count)


def copy(size, start, end, to_host=False, pinned=False, stream=7, correlation=0):
    tell("copy", to_host, pinned, size, start, end, stream, correlation)


start()
exec(sys.argv[1])
