"""The accuracy of `tenon quantize` beside that of ONNX Runtime's own quantiser, on images that neither calibrated on.

A classifier is calibrated on every fifth photograph and measured on the others: how often it keeps the float model's
top class, and the relative error of its logits. A detector (--truth) is calibrated on --calibration, and its mAP on the
photographs is measured by `tenon detect`.

Words after `--` go to `tenon quantize`.
"""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType
from PIL import Image

from bench import accuracy
from bench.programs import (
    Arrays,
    BenchError,
    Word,
    json_of,
    list_of,
    new_parser,
    output_of,
    positive_integer,
    tenon_outputs,
)

Floats = NDArray[np.float32]

CALIBRATION_SHARE = 5
TIMEOUT_SECONDS = 4 * 3600
ENGINE_BATCH = 50
# ONNX Runtime's histogram methods hold every tensor of this many images at once.
PEER_IMAGES_AT_ONCE = 4
# The peer gets its most accurate settings: weights per channel, and a zero point.
PEER_METHODS = {
    "minmax": ("int8", CalibrationMethod.MinMax),
    "percentile": ("int8", CalibrationMethod.Percentile),
    "entropy": ("int8", CalibrationMethod.Entropy),
    "distribution": ("fp8", CalibrationMethod.Distribution),
}


def photos_in(folder: Path) -> list[Path]:
    photos = sorted(path.absolute() for path in folder.iterdir() if path.suffix.lower() in accuracy.PHOTO_SUFFIXES)
    if not photos:
        raise BenchError(f"{folder} holds no JPEG or PNG file")
    return photos


def spread(photos: list[Path], most: int | None) -> list[Path]:
    count = min(most or len(photos), len(photos))
    return [photos[index * len(photos) // count] for index in range(count)]


def preprocessor(config: Path) -> Callable[[Path], Floats]:
    """For timm's config.json, or the preprocessor_config.json of a ViT, which squashes the image into a square."""
    settings = json.loads(config.read_bytes())
    if "image_mean" not in settings:
        timm = accuracy.timm_settings(config)
        return lambda photo: accuracy.preprocess(photo, timm)
    side = settings["size"] if isinstance(settings["size"], int) else settings["size"]["height"]

    def squash(photo: Path) -> Floats:
        with Image.open(photo) as file:
            pixels = np.asarray(file.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)) / 255
        return np.asarray((pixels - settings["image_mean"]) / settings["image_std"], np.float32).transpose(2, 0, 1)

    return squash


class PeerReader:
    def __init__(self, name: str, tensors: Floats) -> None:
        self.name, self.tensors = name, tensors
        self.set_range(0, len(tensors))

    def __len__(self) -> int:
        return len(self.tensors)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.feeds: Iterator[Arrays] = ({self.name: row[None]} for row in self.tensors[start_index:end_index])

    def get_next(self) -> Arrays | None:
        return next(self.feeds, None)


def quantize_with_peer(model: Path, tensors: Floats, method: str, output: Path) -> None:
    precision, calibration_method = PEER_METHODS[method]
    loaded = onnx.load(model)
    is_fp8 = precision == "fp8"
    stride = next(count for count in range(PEER_IMAGES_AT_ONCE, 0, -1) if len(tensors) % count == 0)
    # With every operator quantised, as by default, its transformers lose nearly all their accuracy.
    is_transformer = any(node.op_type == "LayerNormalization" for node in loaded.graph.node)
    quantization.quantize_static(
        onnx.version_converter.convert_version(loaded, 19) if is_fp8 else loaded,
        output,
        PeerReader(loaded.graph.input[0].name, tensors),
        op_types_to_quantize=["Conv", "MatMul", "Gemm"] if is_transformer or is_fp8 else None,
        per_channel=not is_fp8,
        activation_type=QuantType.QFLOAT8E4M3FN if is_fp8 else QuantType.QUInt8,
        weight_type=QuantType.QFLOAT8E4M3FN if is_fp8 else QuantType.QInt8,
        calibrate_method=calibration_method,
        extra_options={"CalibStridedMinMax": stride, "MatMulConstBOnly": True},
    )


def peer_logits(model: Path, tensors: Floats, threads: int) -> Floats:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Q/DQ is computed as written. Fused, the sums saturate on processors without VNNI.
    settings.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: row[None]})[0] for row in tensors])


def engine_logits(options: argparse.Namespace, model: Path, precision: str, tensors: Floats) -> Floats:
    graph = onnx.load(model, load_external_data=False).graph
    name, engine = graph.input[0].name, model.with_suffix(".engine")
    shape = f"--shape={name}=1..{ENGINE_BATCH}x{'x'.join(map(str, tensors.shape[1:]))}"
    device = f"--device={options.device}"
    output_of(options.tenon, "build", model, "-o", engine, "--precision", precision, shape, device)
    batches = (tensors[start : start + ENGINE_BATCH] for start in range(0, len(tensors), ENGINE_BATCH))
    outputs = (tenon_outputs(options.tenon, engine, {name: batch}, device) for batch in batches)
    return np.concatenate([arrays[graph.output[0].name] for arrays in outputs])


def quantize(options: argparse.Namespace, photos: list[Path], precision: str, folder: Path) -> tuple[Path, Any]:
    samples, output = folder / "calibration", folder / f"{precision}.onnx"
    shutil.rmtree(samples, ignore_errors=True)
    samples.mkdir()
    for photo in spread(photos, options.samples):
        (samples / photo.name).symlink_to(photo)
    flags: list[Word] = ["--calibration", samples, "--precision", precision, "--device", options.device, *options.flags]
    flags += ["--preprocess", options.preprocess] if options.preprocess else []
    report = json_of(options.tenon, "quantize", options.model, "-o", output, *flags, timeout=TIMEOUT_SECONDS)
    output.with_suffix(".json").write_text(json.dumps(report))
    return output, report


def describe(report: Any) -> str:
    return (
        f"Tenon {report['precision']} ({report['quantized_layers']} of {len(report['layers'])} layers, "
        f"its own error {report['error']:.3f}, {report['seconds']:.0f} s)"
    )


def measure_classifier(options: argparse.Namespace, folder: Path) -> None:
    if not options.preprocess:
        raise BenchError("a classifier needs --preprocess, and a detector --truth")
    photos, preprocess = photos_in(options.photos), preprocessor(options.preprocess)
    calibration = photos_in(options.calibration) if options.calibration else photos[::CALIBRATION_SHARE]
    measured = spread(sorted(set(photos) - set(calibration)), options.images)
    if not measured:
        raise BenchError("no photographs are left to measure on")
    tensors = np.stack([preprocess(photo) for photo in measured])
    if options.device == "cpu":
        expected = peer_logits(options.model, tensors, options.threads)
    else:
        (folder / "float.onnx").write_bytes(options.model.read_bytes())
        expected = engine_logits(options, folder / "float.onnx", "tf32", tensors)

    def report(title: str, logits: Floats) -> None:
        same = int((logits.argmax(1) == expected.argmax(1)).sum())
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        share = 100 * same / len(measured)
        print(
            f"{title}: the same top class on {same} of {len(measured)} ({share:.1f} %), logit error {error:.4f}",
            flush=True,
        )

    for precision in options.precisions:
        model, summary = quantize(options, calibration, precision, folder)
        if options.device == "cpu":
            report(describe(summary), peer_logits(model, tensors, options.threads))
        else:
            report(describe(summary), engine_logits(options, model, precision, tensors))
    for method in [] if options.no_peer else options.peers:
        model = folder / f"peer_{method}.onnx"
        samples = np.stack([preprocess(photo) for photo in spread(calibration, options.samples)])
        quantize_with_peer(options.model, samples, method, model)
        report(f"ONNX Runtime {PEER_METHODS[method][0]}, {method}", peer_logits(model, tensors, options.threads))


def measure_detector(options: argparse.Namespace, folder: Path) -> None:
    if not options.calibration:
        raise BenchError("a detector needs --calibration")

    def mean_precision(model: Path, precision: str) -> float:
        flags: list[Word] = ["--truth", options.truth, "--device", options.device, "--precision", precision, "--json"]
        output = output_of(options.tenon, "detect", model, options.photos, *flags, timeout=TIMEOUT_SECONDS)
        return 100 * float(json.loads(output.splitlines()[-1])["map"])

    expected = mean_precision(options.model, "tf32")
    print(f"Float: mAP50-95 {expected:.2f}", flush=True)
    for precision in options.precisions:
        model, summary = quantize(options, photos_in(options.calibration), precision, folder)
        actual = mean_precision(model, precision)
        print(f"{describe(summary)}: mAP50-95 {actual:.2f} ({actual - expected:+.2f})", flush=True)


def main() -> None:
    parser = new_parser("bench.quantization", __doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("model", type=Path, help="a float ONNX classifier or detector")
    parser.add_argument("photos", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--preprocess", type=Path, metavar="CONFIG", help="a classifier's configuration file")
    parser.add_argument("--truth", type=Path, help="the folder of a detector's YOLO label files")
    parser.add_argument("--calibration", type=Path, help="a folder of other photographs to calibrate on")
    parser.add_argument("--samples", type=positive_integer, help="the most photographs to calibrate on")
    parser.add_argument("--images", type=positive_integer, help="the most photographs to measure a classifier on")
    parser.add_argument("--precisions", type=list_of(["int8", "fp8"]), default=["int8"])
    parser.add_argument("--peers", type=list_of(PEER_METHODS), default=["minmax", "percentile"], help="its methods")
    parser.add_argument("--no-peer", action="store_true", help="leave ONNX Runtime's quantiser out")
    parser.add_argument("--device", default="cpu", help="with a GPU, Tenon's engines run its models; else ONNX Runtime")
    parser.add_argument("--threads", type=positive_integer, default=0, help="ONNX Runtime's")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the quantised models")
    words = sys.argv[1:]
    ours = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:ours], argparse.Namespace(flags=words[ours + 1 :]))
    logging.disable(logging.WARNING)  # The peer warns of each tensor that it passes over.
    try:
        with tempfile.TemporaryDirectory() as temporary:
            folder = options.keep or Path(temporary)
            folder.mkdir(parents=True, exist_ok=True)
            (measure_detector if options.truth else measure_classifier)(options, folder)
    except (BenchError, OSError) as error:
        sys.exit(f"bench.quantization: {error}")


if __name__ == "__main__":
    main()
