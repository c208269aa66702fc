"""How often Tenon names the same top class as ONNX Runtime, over a folder of photographs.

Two comparisons: with both given the same tensors, and with `tenon classify` reading the files itself while ONNX Runtime
gets the usual Pillow preprocessing.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from bench.programs import BenchError, new_parser, output_of, positive_integer, relative_error, tenon_outputs

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png")


def timm_settings(path: Path) -> dict[str, Any]:
    keys = ("input_size", "crop_pct", "interpolation", "mean", "std")
    try:
        settings = json.loads(path.read_bytes())["pretrained_cfg"]
        return {key: settings[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} is not a timm config.json with {', '.join(keys)} ({error!r})") from error


def preprocess(photo: Path, settings: dict[str, Any]) -> NDArray[np.float32]:
    """timm's evaluation transform for a square input: resize the shorter side, crop the centre, normalise."""
    size = settings["input_size"][-1]
    shorter = math.floor(size / settings["crop_pct"])
    with Image.open(photo) as file:
        image = file.convert("RGB")
    width, height = (shorter * side // min(image.size) for side in image.size)
    image = image.resize((width, height), Image.Resampling[settings["interpolation"].upper()])
    left, top = round((width - size) / 2), round((height - size) / 2)
    pixels = np.asarray(image.crop((left, top, left + size, top + size))) / 255
    return np.ascontiguousarray(((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1), np.float32)


def agreement(title: str, photos: list[Path], classes: list[int], expected: list[int]) -> str:
    different = [photo.name for photo, ours, theirs in zip(photos, classes, expected, strict=True) if ours != theirs]
    same = len(photos) - len(different)
    names = f"; differs on {', '.join(different)}" if different else ""
    return f"{title}: the same top class on {same} of {len(photos)} ({100 * same / len(photos):.1f} %){names}"


def compare(options: argparse.Namespace) -> None:
    photos = sorted(path for path in options.photos.iterdir() if path.suffix.lower() in PHOTO_SUFFIXES)
    if not photos:
        raise BenchError(f"{options.photos} holds no JPEG or PNG file")
    settings = timm_settings(options.preprocess)
    tensors = np.stack([preprocess(photo, settings) for photo in photos])
    flags = [f"--{name}={value}" for name in ("device", "precision", "kernels") if (value := getattr(options, name))]

    # `classify` goes first because Tenon has the clearer message for a bad model.
    files = [photo.absolute() for photo in photos]
    classify = ["classify", options.model, *files, "--preprocess", options.preprocess, "--json", *flags]
    from_files = [json.loads(line)["top"][0]["class"] for line in output_of(options.tenon, *classify).splitlines()]

    session = onnxruntime.InferenceSession(options.model, providers=["CPUExecutionProvider"])
    image, scores = session.get_inputs()[0], session.get_outputs()[0]
    batch = image.shape[0] if isinstance(image.shape[0], int) else min(options.batch, len(photos))
    # The last batch is filled up from the start, so that one engine serves them all.
    starts = range(0, len(photos), batch)
    feeds = [{image.name: tensors.take(range(start, start + batch), axis=0, mode="wrap")} for start in starts]
    theirs = np.concatenate([session.run([scores.name], feed)[0] for feed in feeds])[: len(photos)]
    ours = np.concatenate([tenon_outputs(options.tenon, options.model, feed, *flags)[scores.name] for feed in feeds])
    ours = ours[: len(photos)]

    expected = theirs.argmax(1).ravel().tolist()
    print(agreement("Same tensors", photos, ours.argmax(1).ravel().tolist(), expected))
    print(f"Same tensors: the worst relative error is {relative_error(ours, theirs):.1e}")
    print(agreement("tenon classify", photos, from_files, expected))


def main() -> None:
    parser = new_parser("bench.accuracy", __doc__)
    parser.add_argument("model", type=Path, help="an ONNX classifier with one fp32 NCHW input")
    parser.add_argument("photos", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--preprocess", type=Path, required=True, metavar="CONFIG", help="timm's config.json")
    parser.add_argument("--batch", type=positive_integer, default=50, help="used if the model's batch is dynamic")
    for name in ("--device", "--precision", "--kernels"):
        parser.add_argument(name, help="passed on to Tenon")
    try:
        compare(parser.parse_args())
    except (BenchError, OSError) as error:
        sys.exit(f"bench.accuracy: {error}")


if __name__ == "__main__":
    main()
