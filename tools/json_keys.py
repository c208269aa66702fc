"""What each key that `tenon COMMAND --json` prints means. docs/reference.md is made from this.

A key inside an object, or inside the objects of a list, follows its parent's after a dot. `*` stands for any name.
The tests' `tenon` fixture checks all JSON that the program prints against this table.
"""

import json
from collections.abc import Iterator
from typing import Any

Keys = dict[str, str]


def nested(parent: str, meaning: str, keys: Keys) -> Keys:
    return {parent: meaning} | {f"{parent}.{key}": text for key, text in keys.items()}


def like(parent: str, meaning: str, other: str) -> Keys:
    """An object with the keys of `other`, which is `KEY` in the same command or `COMMAND KEY`."""
    return {parent: f"{meaning}. As `{other}`"}


TENSOR = {"name": "Its name", "dtype": "Its element type", "shape": "Its sizes"}
FRAME = {
    "image": "The file or the camera. Each image or frame has a line of its own",
    "frame": "The frame's number, in a video or a camera",
    "time": "Seconds from a video's start, or a camera frame's arrival in seconds since 1970",
}
AVERAGE_PRECISION = {
    "objects": "The objects in the truth",
    "map": "mAP50-95, from 0 to 1",
    "map50": "mAP at an IoU of 0.5",
    "map75": "mAP at an IoU of 0.75",
}
CLASS = {"class": "The class's number", "label": "Its name, or else its number as text"}

KEYS: dict[str, Keys] = {
    "build": {
        "engine": "The file that was written",
        "seconds": "How long the build took",
        "size_bytes": "The file's size",
        "kernels": "The network's kernels in the first plan, without preprocessing",
        **nested("plans", "One for each architecture", {"arch": "Its name", "kernels": "The network's kernels"}),
    },
    "triton": {
        "name": "What clients call the model",
        "version": "The version that was added",
        "file": "The model's copy in the repository",
        "max_batch": "The most rows that requests are joined into; 0 if they are not",
        "command": "The words that serve the repository",
    },
    "run": nested("outputs", "Each output", TENSOR),
    "bench": {
        "device": 'The GPU\'s name, or `"cpu"`',
        "arch": "The plan that ran; null on the CPU",
        **like("inputs", "What was timed", "run outputs"),
        "iterations": "The timed runs",
        "copies": "Whether each run also copied its inputs and outputs, from and to pinned memory",
        "median_ms": "A run's median time, between events on the GPU; with `--frame`, by the host's clock",
        "p90_ms": "The 90th percentile",
        "p99_ms": "The 99th percentile",
        "min_ms": "The shortest run",
        "max_ms": "The longest run",
        "mean_ms": "The mean",
        "batch": "The first size of the first input, or the frames in a run",
        "throughput": "Items of the batch a second",
        "kernels": "Launches in a run; on the CPU, operations",
        "roofline_ms": "The time if each kernel ran at the GPU's peak arithmetic or bandwidth; null on the CPU",
        "load_ms": "Loading the engine and its first run, without making the CUDA context, building or uploading",
        "gpu_memory_bytes": "The fall in free GPU memory, without inputs and outputs. Other programs disturb it",
        "weight_bytes": "The packed weights",
        **like("layers", "With `--layers`, each kernel", "inspect layers"),
        "layers.median_ms": "Its time alone",
        "frame": "With `--frame`: the height and the width",
        "format": "With `--frame`: the pixel format",
        "memory": "With `--frame`: where the frames lay",
        "stages_ms": "With `--frame`: the stages' times, from further runs with events between them",
        "stages_ms.*": "The mean of `upload`, `preprocess`, `network`, `decode` or `download`",
        "preprocess_ms": "With `--frame`: the preprocessing kernel alone, on frames in GPU memory",
        "preprocess_bytes": "With `--frame`: the source rows that it reads, and its output",
    },
    "inspect": {
        "kind": '`"model"` or `"engine"`',
        **nested("inputs", "Each input", TENSOR),
        "inputs.shape": "Its typical sizes",
        "inputs.min_shape": "Its least sizes",
        "inputs.max_shape": "Its greatest sizes",
        **like("outputs", "Each output", "inputs"),
        "plans": "One for each architecture; empty for a model",
        "plans.arch": "Its name",
        "plans.kernels": "The network's kernels",
        "plans.tuned_on": "The GPU that they were timed on, or null",
        "plans.weight_bytes": "The packed weights",
        "plans.scratch_bytes": "The memory that each context takes",
        **like("plans.layers", "With `--layers`, each kernel", "layers"),
        "layers": "With `--layers`, a model's primitives before optimisation",
        "layers.name": "What it computes",
        "layers.variant": "The kernel's family and configuration",
        "layers.nodes": "The ONNX nodes that it covers",
        "layers.precision": "What it computes in, where that is known",
        "layers.remarks": "Why it was not fused, needs a copy or is not in 8 bits",
        "layers.flops": "Its arithmetic operations",
        "layers.bytes": "The bytes that it reads and writes",
        "layers.tuned_ms": "Its time when it was tuned",
        "preprocessing": "The saved settings for images, or null",
        "preprocessing.*": "A setting, named as its flag is",
        "preprocessing.crop_rounding": "Where a crop starts if its margins cannot be equal",
        "preprocessing.defaults": "The settings that nobody chose",
        "labels": "An engine's number of labels",
        "softmax": "Whether a classifier engine's scores pass through a softmax",
        "options": "An engine's build options",
        "options.precision": "As `--precision`",
        "options.kernels": "As `--kernels`",
        "options.layer_precisions": "Each `--layer-precision`",
        **nested("options.shapes", "As `--shape`", {"*": "An input's range"}),
        **nested("options.max_sizes", "As `--max-size`", {"*": "A node's bound; under the empty name, all others'"}),
        **nested("options.input_types", "As `--input-type`", {"*": "An input's type"}),
        **nested("options.output_types", "As `--output-type`", {"*": "An output's type"}),
        "options.widened": "As `check.widened`, if there are any",
        "check": "An engine's check of its own precision",
        "check.checked": "Whether there was one",
        "check.why_not": "Otherwise, why not",
        "check.passed": "Whether there was one, and it ended within the tolerance",
        "check.gpu": "The GPU that ran the probes; null if the CPU stood in",
        "check.arch": "The plan that ran them there. Other plans have the same layers in fp32",
        "check.inputs": '`"seeded"` or `"given"`',
        "check.error": "The worst tensor's, as `verify` measures it; null if unbounded",
        "check.tolerance": "The error allowed",
        "check.widened": "The nodes that a check or an overflow has put in fp32",
        "stripped": "Whether an engine lacks its model",
        "timing_only": "Whether its 8-bit scales are made up; null for a stripped 8-bit engine that does not record it",
        "built_by": "The release that built an engine",
        "weight_bytes": "A model's weights",
        **nested("metadata", "A model's `metadata_props`", {"*": "An entry's text"}),
    },
    "classify": {
        **FRAME,
        **nested("top", "The best classes, best first", CLASS | {"score": "Its probability"}),
        "images": "With `--truth`, on the last line: the images that were counted",
        "top1": "The share of them whose best class is right",
        "top5": "The share whose class is among the best five",
    },
    "detect": {
        **FRAME,
        "width": "The upright image's width",
        "height": "Its height",
        **nested("detections", "What was found, best first", CLASS),
        "detections.score": "Its score",
        "detections.box": "`[left, top, right, bottom]` in pixels. It encloses an oriented box",
        "detections.oriented": "`[x, y, width, height, radians]`",
        "detections.corners": "An oriented box's corners, each `[x, y]`",
        "detections.keypoints": "Each `[x, y, score]`",
        **nested("detections.mask", "A mask", {"size": "`[height, width]`", "counts": "COCO's run-length encoding"}),
        "images": "With `--truth`, on the last line: the images that were counted",
        **AVERAGE_PRECISION,
        **nested("classes", "The same for each class", CLASS | AVERAGE_PRECISION),
    },
    "bevfusion": {
        "frame": "The frame's folder. Each frame has a line of its own",
        "points": "The points that were read",
        "points_left_out": "Those that were out of range or not finite",
        "active_sites": "The lidar network's sites, in its input and after each regular convolution",
        **nested("boxes", "What was found, best first", CLASS),
        "boxes.score": "Its score",
        "boxes.position": "The middle of its bottom face, in metres in the lidar's frame",
        "boxes.size": "Its width, length and height",
        "boxes.yaw": "Its length points at the angle `-yaw - pi/2` from x towards y",
        "boxes.velocity": "Along x and y",
        "times": "With `--time`",
        "times.stages": "Each stage alone",
        "times.stages.name": "Its name",
        "times.stages.precision": "Its precision",
        "times.stages.median_ms": "Its time",
        "times.network_ms": "All stages together, with the inputs on the GPU",
        "times.frame_ms": "A whole call, with copies",
        "times.layers": "With `--layers`, each kernel",
        "times.layers.stage": "Its stage",
        "times.layers.name": "What it computes",
        "times.layers.variant": "Its family and configuration",
        "times.layers.median_ms": "Its time",
    },
    "verify": {
        "widened": "The nodes that the build's own check keeps in fp32",
        "matches": "Whether every output is within the tolerance",
        "tolerance": "The error allowed",
        "outputs": "Each output",
        "outputs.name": "Its name",
        "outputs.error": "Its error; null if it is unbounded",
        "outputs.matches": "Whether that is within the tolerance",
        **like("first_wrong", "The layer that spoils the result, or null", "layers"),
        "cure": "What made the outputs match, or null",
        "cure.layer_precisions": "The values for `--layer-precision`",
        "cure.error": "The error with them",
        "layers": "With `--layers`, each layer",
        "layers.name": "What it computes",
        "layers.nodes": "The ONNX nodes that it covers",
        "layers.dtype": "The type that its result is stored in",
        "layers.error": "Its error against the reference",
        "layers.own_error": "Its error against fp32 arithmetic on the inputs that it had",
        "layers.fault": "`overflow`, `not_finite`, `inaccurate`, `amplifies` or null",
    },
    "quantize": {
        "model": "The file that was written",
        "precision": "`int8` or `fp8`",
        "seconds": "How long it took",
        "error": "The outputs' error on the samples held out",
        "max_error": "The budget for it; null without analysis",
        "samples": "How many samples served each purpose",
        "samples.calibration": "Finding ranges",
        "samples.analysis": "Measuring each layer's error",
        "samples.held_out": "Measuring the outputs' error",
        "smoothed_tensors": "How many tensors were smoothed",
        "quantized_layers": "How many layers are in 8 bits",
        "layers": "Each convolution and matrix product",
        "layers.name": "Its node",
        "layers.operator": "Its operator",
        "layers.quantized": "Whether it is in 8 bits",
        "layers.reason": "Why it is not, or null",
        "layers.error": "The outputs' error when it alone is quantised",
        "layers.input": "How its input is rounded, or null",
        "layers.input.dtype": "The 8-bit type",
        "layers.input.scale": "The size of a step",
        "layers.input.zero_point": "The step that stands for zero",
        "layers.input.method": "How the range was found, or null",
    },
    "prune": {
        "parameters_before": "The original's parameters",
        "parameters": "Those that are left, without 2:4 zeros",
        "operations_before": "The multiplications and additions of the original's convolutions and matrix products",
        "operations": "Those that are left, without 2:4 zeros",
        **nested("samples", "How many samples there were", {"fitted": "For refitting", "held_out": "For the error"}),
        "error": "The outputs' error, or null",
        "same_top_class": "The share of samples that keep their best class, or null",
        "needs_fine_tuning": "Whether the error is too large to use the model as it is",
        "layers": "Each convolution and matrix product",
        "layers.name": "Its node",
        "layers.pruned": "Whether it was pruned",
        "layers.channels_before": "Its output channels before",
        "layers.channels": "Those that are left",
        "layers.reason": "Why it stayed whole, or null",
    },
    "edit": {
        **nested("inputs", "Each input. What is not known is null", TENSOR),
        "inputs.operator": "The operator that writes it",
        **like("outputs", "Each output", "inputs"),
        **like("tensors", "With `--list`, every tensor", "inputs"),
        "nodes": "The nodes after the edits",
        "nodes_before": "The nodes before them",
    },
    "profile": {
        "exit_status": "The program's status, or null",
        "signal": "The signal that ended it, or null",
        "cuda_processes": "The processes that used CUDA",
        "lost_records": "The events that could not be recorded",
        "warnings": "What to know about this trace",
        "gpus": "Each GPU that was used. Work that overlaps counts once here",
        "gpus.device": "Its number",
        "gpus.name": "Its name",
        "gpus.span_us": "From its first work to its last",
        "gpus.kernels_us": "How long kernels ran",
        "gpus.copies_us": "How long copies ran",
        "gpus.overlap_us": "How long both ran at once",
        "gpus.idle_us": "How long nothing ran",
        "kernels": "The totals for every kernel",
        "kernels.name": "Its name",
        "kernels.count": "How often it ran",
        "kernels.total_us": "Its time in all",
        "kernels.min_us": "Its shortest time",
        "kernels.max_us": "Its longest time",
        "kernels.symbol": "A kernel's mangled name",
        **like("copies", "The totals for each kind of copy and memset", "kernels"),
        "copies.bytes": "Their bytes",
        **like("calls", "With `--host`, the totals for each CUDA call", "kernels"),
        **like("ranges", "With `--host`, the totals for each NVTX range", "kernels"),
    },
    "explore": {
        "page": "The file that was written",
        "arch": "The plan that it shows",
        "kernels": "The network's kernels",
        "median_ms": "A run's time; null without a GPU",
        **like("ranking", "The layers, by time lost", "bench layers"),
        "ranking.roofline_ms": "Its time at the GPU's peaks",
        "ranking.lost_ms": "Its time beyond that",
    },
    "doctor": {
        "driver": "The driver, or null. Here and below, what is not known is null",
        "driver.version": "Its release",
        "driver.cuda": "The newest CUDA that it serves",
        "driver.path": "Its library",
        "driver.kernel_module": "The kernel module's release",
        "driver.stub": "Whether the library is a toolkit's stub",
        "gpus": "Each GPU",
        "gpus.cuda_index": "Its number in CUDA",
        "gpus.nvidia_smi_index": "Its number in `nvidia-smi`",
        "gpus.name": "Its name",
        "gpus.uuid": "Its UUID",
        "gpus.pci_address": "Its PCI address",
        "gpus.compute_capability": "Its compute capability",
        "gpus.memory_bytes": "Its memory",
        "gpus.multiprocessors": "Its multiprocessors",
        "gpus.precisions": "The precisions that it has",
        "gpus.peak": "Its rates at the top clock",
        **nested("gpus.peak.operations_per_second", "Arithmetic", {"*": "In one precision"}),
        "gpus.peak.bytes_per_second": "Memory bandwidth",
        **like("gpus.measured", "Its rates with `--measure`", "gpus.peak"),
        "libraries": "Each piece of NVIDIA's software that was found",
        "libraries.name": "What it is",
        "libraries.version": "Its release",
        "libraries.cuda": "The CUDA that it was built for",
        "libraries.path": "Where it is",
        "libraries.source": "`system`, `pip` or `conda`",
        "libraries.default": "Whether the loader or the shell takes this copy",
        "libraries.used_by_tenon": "Whether Tenon takes it",
        "libraries.driver_fit": "`matched`, `limited` or `too_old`",
        "libraries.load_error": "Why it does not load",
        "problems": "What is wrong",
        "problems.id": "[Its kind](diagnose.md#the-gpu-is-not-found)",
        "problems.severity": "`error` or `warning`; among the notes, `note`",
        "problems.message": "What was found",
        "problems.cure": "What to do",
        **like("notes", "What is only worth knowing", "problems"),
        "kernel_tests": "The test kernel, on each GPU",
        "kernel_tests.cuda_index": "The GPU",
        "kernel_tests.arch": "What it was compiled for",
        "kernel_tests.compiled": "Whether it compiled",
        "kernel_tests.passed": "Whether it gave the right result",
    },
}


def _child(command: str, parent: str, name: str) -> tuple[str, str] | None:
    """The command and the key under which a member of the object `parent` is documented."""
    for key in (f"{parent}.{name}", f"{parent}.*") if parent else (name,):
        if key in KEYS.get(command, {}):
            return command, key
    _, is_alike, other = KEYS.get(command, {}).get(parent, "").partition(". As `")
    if not is_alike:
        return None
    other_command, _, other_parent = other.rstrip("`").rpartition(" ")
    return _child(other_command or command, other_parent, name)


def _undocumented(command: str, parent: str, value: Any, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _undocumented(command, parent, item, path)
    elif isinstance(value, dict):
        for name, member in value.items():
            found = _child(command, parent, name)
            yield from _undocumented(*found, member, f"{path}{name}.") if found else [path + name]


def undocumented(command: str, output: str) -> set[str]:
    """The keys in a command's JSON, or JSON Lines, that the table lacks."""
    return {key for line in output.splitlines() for key in _undocumented(command, "", json.loads(line), "")}
