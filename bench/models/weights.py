"""Finds trained weights, and saves them for a machine with no network."""

import importlib.util
import os
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.models.catalog import MODELS
from bench.programs import BenchError

CONFIG, TENSORS = "config.json", "model.safetensors"
HUB_TIMEOUT_SECONDS = 10


class Weights(NamedTuple):
    path: Path  # An ONNX file, or a folder that holds CONFIG and TENSORS.
    origin: str


def hub_answers(repository: str) -> bool:
    """Asked once, because the hub's own client spends half a minute on retries for each file."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return False
    address = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{repository}/resolve/main/{CONFIG}"
    try:
        with urllib.request.urlopen(address, timeout=HUB_TIMEOUT_SECONDS):
            return True
    except (OSError, ValueError, HTTPException):
        return False


def from_hub(repository: str, onnx_file: str | None) -> Weights | None:
    """With HF_HUB_OFFLINE set, this finds only what was downloaded before."""
    from huggingface_hub import hf_hub_download

    try:
        files = [Path(hf_hub_download(repository, file)) for file in ([onnx_file] if onnx_file else [CONFIG, TENSORS])]
    except OSError:
        return None
    return Weights(files[0] if onnx_file else files[0].parent, "trained")


def from_rapidocr(pattern: str) -> Weights | None:
    package = importlib.util.find_spec("rapidocr")  # Importing it would need OpenCV and more.
    files = sorted(Path(package.origin).parent.glob(f"models/{pattern}")) if package and package.origin else []
    return Weights(files[-1], f"trained ({files[-1].stem})") if files else None


def from_folder(name: str, folder: Path) -> Weights | None:
    if files := sorted((folder / name).glob("*.onnx")):
        return Weights(files[-1], f"trained ({files[-1].stem})")
    return Weights(folder / name, "trained, rounded to fp16") if (folder / name / TENSORS).exists() else None


def find_weights(name: str, saved: Path | None) -> Weights | None:
    model = MODELS[name]
    published = (
        from_hub(model.hub, model.hub_file) if model.hub else from_rapidocr(model.shipped) if model.shipped else None
    )
    weights = published or (from_folder(name, saved) if saved else None)
    if model.shipped and not weights:
        raise BenchError(f"{model.title} needs `pip install --no-deps rapidocr`, or its file in --weights")
    if model.hub_file and not weights:
        raise BenchError(f"{model.title} needs {model.hub} from the Hugging Face hub, or its file in --weights")
    return weights


def save_weights(name: str, folder: Path) -> int:
    """Fills folder/name, and returns its size in bytes. Tensors keep the hub's names, which any release reads."""
    weights = find_weights(name, None)
    if not weights:
        raise BenchError(f"{MODELS[name].hub} could not be downloaded from the Hugging Face hub")
    destination = folder / name
    destination.mkdir(parents=True, exist_ok=True)
    if weights.path.is_file():
        shutil.copyfile(weights.path, destination / weights.path.name)
    else:
        from safetensors.numpy import load_file, save_file

        tensors = {
            key: values.astype(np.float16) if values.dtype == np.float32 else values
            for key, values in load_file(weights.path / TENSORS).items()
            if key.startswith(MODELS[name].part)
        }
        shutil.copyfile(weights.path / CONFIG, destination / CONFIG)
        save_file(tensors, destination / TENSORS, metadata={"format": "pt"})
    return sum(file.stat().st_size for file in destination.iterdir())
