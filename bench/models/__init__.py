"""Checks real models, exported with dynamic axes, against ONNX Runtime."""
