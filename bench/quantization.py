"""Accuracy against speed for fp16, `tenon quantize` and `tenon prune`, beside ONNX Runtime's own quantiser.

A classifier is calibrated on every fifth photograph and measured on the others: how often it keeps the float model's
top class, and the relative error of its logits. A detector (--truth) is calibrated on --calibration, and its mAP on the
photographs is measured by `tenon detect`.

A classifier's --stages may be run apart, or side by side, with one --keep folder. Each run prints all that is in it.
  accuracy  makes each method's model, and measures it
  peer      does the same with ONNX Runtime's quantiser, on the CPU
  steps     compares each 8-bit tensor of the INT8 model that `accuracy` made with the CPU's, from the same inputs
  speed     tunes and times the models that `accuracy` made. The GPU should have nothing else to do
  throughput  tunes them for each of --batches, and gives that very engine's images a second and its agreement

Words after `--` go to `tenon quantize`.
"""

import argparse
import itertools
import json
import logging
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from bench import accuracy
from bench.programs import (
    BenchError,
    Word,
    json_of,
    list_of,
    new_parser,
    output_of,
    positive_integer,
    save_arrays,
    tenon_outputs,
)
from bench.quantization_peer import PEER_METHODS, Floats, peer_logits, quantize_with_peer
from bench.quantization_results import REFERENCE, Results, compare
from bench.quantization_steps import compare_steps

CALIBRATION_SHARE = 5
TIMEOUT_SECONDS = 4 * 3600
# Each run of an engine starts a process, so there are few.
ACCURACY_BATCH = 200
STEP_IMAGES = 4
PRECISIONS = ("int8", "fp8")
PRUNINGS = {"2:4": "--pattern=2:4", "channels10": "--channels=0.1", "channels25": "--channels=0.25"}
METHODS = ("fp16", *PRECISIONS, *PRUNINGS)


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


def model_of(options: argparse.Namespace, method: str, folder: Path) -> Path:
    return Path(options.model) if method in (REFERENCE, "fp16") else folder / f"{method.replace(':', '_')}.onnx"


def precision_of(method: str) -> str:
    return "tf32" if method == REFERENCE else method if method in PRECISIONS else "fp16"


def convert(options: argparse.Namespace, photos: list[Path], method: str, folder: Path) -> tuple[Path, str]:
    """Gives the method's model, and what Tenon said of it."""
    output = model_of(options, method, folder)
    if output == options.model:
        return output, ""
    with tempfile.TemporaryDirectory() as samples:
        for photo in spread(photos, options.samples):
            Path(samples, photo.name).symlink_to(photo)
        flags: list[Word] = [options.model, "-o", output, "--calibration", samples]
        flags += ["--preprocess", options.preprocess] if options.preprocess else []
        if method in PRUNINGS:
            report = json_of(options.tenon, "prune", *flags, PRUNINGS[method], timeout=TIMEOUT_SECONDS)
            return output, f"{report['operations'] / report['operations_before']:.0%} of the operations"
        flags += ["--precision", method, "--device", options.device, *options.flags]
        report = json_of(options.tenon, "quantize", *flags, timeout=TIMEOUT_SECONDS)
    output.with_suffix(".report").write_text(json.dumps(report))
    layers = f"{report['quantized_layers']} of {len(report['layers'])} layers"
    return (
        output,
        f"{layers}, own error {report['error']:.3f} (budget {report['max_error']}), {report['seconds']:.0f} s",
    )


class Classifier:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        if not options.preprocess:
            raise BenchError("a classifier needs --preprocess, and a detector --truth")
        self.options, self.folder, self.results = options, folder, Results(folder)
        photos, self.preprocess = photos_in(options.photos), preprocessor(options.preprocess)
        self.calibration = photos_in(options.calibration) if options.calibration else photos[::CALIBRATION_SHARE]
        self.measured = spread(sorted(set(photos) - set(self.calibration)), options.images)
        if not self.measured:
            raise BenchError("no photographs are left to measure on")

    def tensors(self, photos: list[Path]) -> Floats:
        return np.stack([self.preprocess(photo) for photo in photos])

    def build(self, method: str, engine: Path, batch: int, *flags: Word) -> tuple[str, str]:
        """Gives the names of its input and output."""
        graph = onnx.load(self.options.model, load_external_data=False).graph
        sizes = "x".join(map(str, (batch, *self.preprocess(self.measured[0]).shape)))
        flags += (f"--precision={precision_of(method)}", f"--shape={graph.input[0].name}={sizes}")
        output_of(self.options.tenon, "build", model_of(self.options, method, self.folder), "-o", engine, *flags)
        return graph.input[0].name, graph.output[0].name

    def logits_of(self, engine: Path, ports: tuple[str, str], batch: int, tensors: Floats) -> Floats:
        def run(first: int) -> Floats:
            # The last batch is filled up from the start.
            inputs = {ports[0]: tensors.take(range(first, first + batch), 0, mode="wrap")}
            return tenon_outputs(self.options.tenon, engine, inputs, f"--device={self.options.device}")[ports[1]]

        with ThreadPoolExecutor(self.options.jobs) as pool:
            return np.concatenate(list(pool.map(run, range(0, len(tensors), batch))))[: len(tensors)]

    def engine_logits(self, method: str, tensors: Floats) -> Floats:
        options, batch = self.options, min(ACCURACY_BATCH, len(tensors))
        flags = ["--device=cpu", f"--arch={options.arch}"] if options.arch else [f"--device={options.device}"]
        with tempfile.TemporaryDirectory() as temporary:
            engine = Path(temporary, "model.engine")
            return self.logits_of(engine, self.build(method, engine, batch, *flags), batch, tensors)

    def accuracy(self) -> None:
        options = self.options
        uses_engines = options.device != "cpu" or options.arch
        if "fp16" in options.methods and not uses_engines:
            raise BenchError("fp16 needs a GPU: give --device cuda:0")

        def measure(method: str) -> None:
            model, note = convert(options, self.calibration, method, self.folder)
            given = tensors.result()
            logits = self.engine_logits(method, given) if uses_engines else peer_logits(model, given, options.threads)
            self.results.save_logits(method, self.measured, logits, note)

        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(options.jobs) as pool:
            tensors = reader.submit(self.tensors, self.measured)
            for job in [pool.submit(measure, method) for method in (REFERENCE, *options.methods)]:
                job.result()

    def peer(self) -> None:
        options = self.options
        measured = spread(self.measured, options.peer_images)
        samples = self.tensors(spread(self.calibration, options.peer_samples or options.samples))
        for method in options.peers:
            with tempfile.TemporaryDirectory() as temporary:
                model = Path(temporary, "peer.onnx")
                quantize_with_peer(options.model, samples, method, model)
                logits = peer_logits(model, self.tensors(measured), options.threads)
            title = f"ONNX Runtime {PEER_METHODS[method][0]}, {method}"
            self.results.save_logits(title, measured, logits, f"{len(samples)} samples")

    def steps(self) -> None:
        model, tensors = model_of(self.options, "int8", self.folder), self.tensors(spread(self.measured, STEP_IMAGES))
        print(compare_steps(self.options.tenon, model, tensors, self.options.device), flush=True)

    def speed(self) -> None:
        options = self.options
        for method in options.methods:
            engine = model_of(options, method, self.folder).with_suffix(".engine").name
            device = f"--device={options.device}"
            self.build(
                method,
                self.folder / engine,
                options.batch,
                device,
                *([f"--arch={options.arch}"] if options.arch else []),
            )
            timing = json_of(options.tenon, "bench", self.folder / engine, device, f"--iterations={options.iterations}")
            self.results.save_time(method, options.batch, timing["median_ms"])

    def throughput(self) -> None:
        options, device = self.options, f"--device={self.options.device}"
        expected = self.results.load("logits").get(REFERENCE, {}).get("by_photo", {})
        names = [photo.name for photo in self.measured]
        if not set(names) <= set(expected):
            raise BenchError("throughput needs the float model's answers: run the stage `accuracy` first")
        architecture = [f"--arch={options.arch}"] if options.arch else []
        tensors, inputs = self.tensors(self.measured), self.folder / "timed.npz"
        print("| Method | Batch | Time, ms | Images/s | Same top class |\n|---|---|---|---|---|", flush=True)
        for method, batch in itertools.product(options.methods, options.batches):
            engine = model_of(options, method, self.folder).with_suffix(f".{batch}.engine").name
            ports = self.build(method, self.folder / engine, batch, device, "--no-check", *architecture)
            save_arrays(inputs, {ports[0]: tensors.take(range(batch), 0, mode="wrap")})
            flags = (device, f"--inputs={inputs}", f"--iterations={options.iterations}")
            ms = json_of(options.tenon, "bench", self.folder / engine, *flags)["median_ms"]
            logits = self.logits_of(self.folder / engine, ports, batch, tensors)
            same, _ = compare(dict(zip(names, logits, strict=True)), expected, names)
            agreement = f"{same} of {len(names)} ({100 * same / len(names):.1f} %)"
            print(f"| {method} | {batch} | {ms:.3f} | {1000 * batch / ms:,.0f} | {agreement} |", flush=True)
        inputs.unlink()


STAGES: dict[str, Callable[[Classifier], None]] = {
    "accuracy": Classifier.accuracy,
    "peer": Classifier.peer,
    "steps": Classifier.steps,
    "speed": Classifier.speed,
    "throughput": Classifier.throughput,
    "none": lambda _: None,
}


def measure_classifier(options: argparse.Namespace, folder: Path) -> None:
    classifier = Classifier(options, folder)
    for stage in options.stages:
        STAGES[stage](classifier)
    print(classifier.results.table(options.model.stem, METHODS))


def measure_detector(options: argparse.Namespace, folder: Path) -> None:
    if not options.calibration:
        raise BenchError("a detector needs --calibration")

    def mean_precision(model: Path, precision: str) -> float:
        flags: list[Word] = ["--truth", options.truth, "--device", options.device, "--precision", precision, "--json"]
        output = output_of(options.tenon, "detect", model, options.photos, *flags, timeout=TIMEOUT_SECONDS)
        return 100 * float(json.loads(output.splitlines()[-1])["map"])

    expected = mean_precision(options.model, "tf32")
    print(f"Float: mAP50-95 {expected:.2f}", flush=True)
    for precision in [method for method in options.methods if method in PRECISIONS]:
        model, summary = convert(options, photos_in(options.calibration), precision, folder)
        actual = mean_precision(model, precision)
        print(f"{precision}, {summary}: mAP50-95 {actual:.2f} ({actual - expected:+.2f})", flush=True)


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
    parser.add_argument("--methods", type=list_of(METHODS), default=["int8"], help=", ".join(METHODS))
    parser.add_argument("--stages", type=list_of(STAGES), default=["accuracy", "peer"], help=", ".join(STAGES))
    parser.add_argument("--jobs", type=positive_integer, default=1, help="how many methods to measure at once")
    parser.add_argument("--batch", type=positive_integer, default=64, help="the one that is timed")
    parser.add_argument(
        "--batches",
        type=lambda text: [positive_integer(word) for word in text.split(",")],
        default=[64, 256, 512],
        help="those of the stage `throughput`",
    )
    parser.add_argument("--iterations", type=positive_integer, default=100, help="the runs that are timed")
    parser.add_argument("--peers", type=list_of(PEER_METHODS), default=["minmax", "percentile"], help="its methods")
    parser.add_argument("--peer-samples", type=positive_integer, help="fewer photographs for the peer to calibrate on")
    parser.add_argument("--peer-images", type=positive_integer, help="fewer photographs to measure the peer on")
    parser.add_argument("--device", default="cpu", help="with a GPU, Tenon's engines run its models; else ONNX Runtime")
    parser.add_argument("--arch", help="the GPU's, such as sm_90: accuracy is then measured sooner, on untuned engines")
    parser.add_argument("--threads", type=positive_integer, default=0, help="ONNX Runtime's")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the models and results")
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
