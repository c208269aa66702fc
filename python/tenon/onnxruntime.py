"""Tenon as an execution provider of ONNX Runtime.

>>> tenon.onnxruntime.register()
>>> session = onnxruntime.InferenceSession("model.onnx", providers=["TenonExecutionProvider"])
"""

import ctypes
import threading
from pathlib import Path

from . import _native
from ._errors import UnsupportedError

PROVIDER = "TenonExecutionProvider"
_OLDEST = (1, 30)
_registering = threading.Lock()


def library_path() -> str:
    """The provider's library, for `RegisterExecutionProviderLibrary` in any language."""
    path = Path(_native.__file__).with_name("libtenon_hosts.so")
    if not path.is_file() or not hasattr(ctypes.CDLL(str(path)), "CreateEpFactories"):
        raise UnsupportedError(
            "this Tenon was built without ONNX Runtime's headers, so it has no provider. Build or install it again "
            "where conda-forge can be reached, or with TENON_ONNXRUNTIME_INCLUDE set to their folder in CMake"
        )
    return str(path)


def register() -> None:
    """Makes "TenonExecutionProvider" available. Only the sessions that name it use it. A second call does nothing."""
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise UnsupportedError("ONNX Runtime is not installed. Run `pip install onnxruntime`") from None
    if tuple(int(part) for part in onnxruntime.__version__.split(".")[:2]) < _OLDEST:
        raise UnsupportedError(
            f"the provider needs ONNX Runtime 1.30 or newer, and this is {onnxruntime.__version__}. "
            "Run `pip install --upgrade onnxruntime`"
        )
    with _registering:
        if not any(device.ep_name == PROVIDER for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
