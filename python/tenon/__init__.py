"""Compiles neural networks for NVIDIA GPUs, and runs them.

>>> engine = tenon.load("model.onnx", precision="fp16")
>>> scores = engine(images)
"""

from . import _native, bevfusion, onnxruntime
from ._engine import Engine, Port, build, load
from ._errors import ArgumentError, DeviceError, Error, FileError, OutOfMemoryError, PrecisionError, UnsupportedError
from ._images import Classifier, Detection, Detector, Frame, Mask, Prediction
from ._model import NetworkBuilder, OnnxModel, TensorDeclaration
from ._options import Options
from ._plugin import Plugin
from ._quantize import Quantized, QuantizedLayer, quantize
from ._torch import compile

__version__: str = _native.version

__all__ = [
    "ArgumentError",
    "Classifier",
    "Detection",
    "Detector",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "Frame",
    "Mask",
    "NetworkBuilder",
    "OnnxModel",
    "Options",
    "OutOfMemoryError",
    "Plugin",
    "Port",
    "PrecisionError",
    "Prediction",
    "Quantized",
    "QuantizedLayer",
    "TensorDeclaration",
    "UnsupportedError",
    "bevfusion",
    "build",
    "compile",
    "load",
    "onnxruntime",
    "quantize",
]
