"""As much of CuPy as Tenon uses, for the stand-in driver, whose GPU memory is the host's."""

import contextlib
import ctypes
import os
import threading
from types import SimpleNamespace

import numpy as np

DLPACK_CUDA = 2
driver = ctypes.CDLL(os.environ["TENON_CUDA_DRIVER"])
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_current = threading.local()


@contextlib.contextmanager
def _current_as(name, value):
    before = getattr(_current, name, 0)
    setattr(_current, name, value)
    yield
    setattr(_current, name, before)


class Device:
    def __init__(self, id):
        self.id = id

    def __enter__(self):
        self.before, _current.device = getattr(_current, "device", 0), self.id

    def __exit__(self, *details):
        _current.device = self.before


def new_stream():
    """A context manager that makes it current."""
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    return _current_as("stream", stream.value)


class ndarray:
    def __init__(self, host, device):
        self.host, self.device, self.dtype, self.shape = host, device, host.dtype, host.shape
        self.data = SimpleNamespace(ptr=host.ctypes.data)

    def __dlpack__(self, stream):
        capsule = self.host.__dlpack__()
        place = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
        place[:] = DLPACK_CUDA, self.device.id
        return capsule

    def __getitem__(self, index):
        return ndarray(self.host[index], self.device)

    def reshape(self, shape):
        return ndarray(self.host.reshape(shape), self.device)

    def astype(self, dtype):
        return ndarray(self.host.astype(dtype), self.device)

    def copy(self):
        return ndarray(self.host.copy(), self.device)

    def get(self):
        return self.host.copy()


def asarray(array, order="K"):
    host = np.asarray(array.host, order=order) if isinstance(array, ndarray) else np.array(array, order=order)
    return ndarray(host, Device(getattr(_current, "device", 0)))


def empty(shape, dtype):
    return asarray(np.full(shape, 77, dtype))


cuda = SimpleNamespace(
    Device=Device, get_current_stream=lambda device: SimpleNamespace(ptr=getattr(_current, "stream", 0))
)
