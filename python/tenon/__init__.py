"""Compiles neural networks for NVIDIA GPUs, and runs them.

>>> engine = tenon.load("model.onnx", precision="fp16")
>>> scores = engine(images)
"""

from . import _native, bevfusion, onnxruntime
from ._engine import Engine, Port, build, load
from ._errors import ArgumentError, DeviceError, Error, FileError, OutOfMemoryError, PrecisionError, UnsupportedError
from ._frames import GpuImage, Nv12
from ._images import (
    Classifier,
    DepthEstimator,
    Detection,
    Detector,
    Frame,
    Mask,
    Outputs,
    Pipeline,
    Prediction,
    Segmenter,
    Tracker,
)
from ._model import NetworkBuilder, OnnxModel, TensorDeclaration
from ._options import Options
from ._plugin import Plugin
from ._quantize import Quantized, QuantizedLayer, quantize
from ._torch import compile

__version__: str = _native.version

__all__ = [
    "ArgumentError",
    "Classifier",
    "DepthEstimator",
    "Detection",
    "Detector",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "Frame",
    "GpuImage",
    "Mask",
    "NetworkBuilder",
    "Nv12",
    "OnnxModel",
    "Options",
    "OutOfMemoryError",
    "Outputs",
    "Pipeline",
    "Plugin",
    "Port",
    "PrecisionError",
    "Prediction",
    "Quantized",
    "QuantizedLayer",
    "Segmenter",
    "TensorDeclaration",
    "Tracker",
    "UnsupportedError",
    "bevfusion",
    "build",
    "compile",
    "load",
    "onnxruntime",
    "quantize",
]
