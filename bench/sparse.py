"""Times BEVFusion's lidar backbone on a set of voxels: in each form of sparse convolution, layer by layer."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx

from bench.programs import BenchError, new_parser, output_of, positive_integer
from bench.sparse_models import bevfusion_backbone

# By heading, the family that the tuner is held to.
FORMS = {"Held": "held", "Implicit": "implicit", "Explicit": "explicit", "Tuner's choice": ""}


def is_convolution(layer: dict[str, Any]) -> bool:
    return bool(layer["name"].startswith("sparse_conv"))


def table(runs: list[dict[str, Any]]) -> list[list[str]]:
    rows = [["Layer", *(f"{form}, us" for form in FORMS), "Chosen kernel"]]
    for layers in zip(*(filter(is_convolution, run["layers"]) for run in runs), strict=True):
        name = f"{layers[0]['nodes'][0]}: {layers[0]['name'].removeprefix('sparse_conv ').split(' [')[0]}"
        rows.append([name, *(f"{1000 * layer['median_ms']:.1f}" for layer in layers), layers[-1]["variant"]])
    for name, convolves in (("Convolutions, one at a time", True), ("Other kernels, one at a time", False)):
        totals = (sum(one["median_ms"] for one in run["layers"] if is_convolution(one) == convolves) for run in runs)
        rows.append([name, *(f"{1000 * total:.1f}" for total in totals), ""])
    rows.append(["Whole run", *(f"{1000 * run['median_ms']:.1f}" for run in runs), ""])
    return rows


def main() -> int:
    parser = new_parser("bench.sparse", __doc__)
    parser.add_argument("features", type=Path, help="float16 [voxels, 5], as a .tensor or .npy file")
    parser.add_argument("coordinates", type=Path, help="int32 [voxels, 4]")
    parser.add_argument("--order", choices=["xyz", "zyx"], default="xyz", help="of the coordinates")
    parser.add_argument("--precision", choices=["fp16", "int8"], default="fp16")
    parser.add_argument("--iterations", type=positive_integer, default=50)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "backbone.onnx")
        onnx.save(bevfusion_backbone(options.order), model)
        command = [options.tenon, "bench", model, "--layers", "--json", f"--iterations={options.iterations}"]
        command += [f"--input=0={options.features}", f"--input=coordinates={options.coordinates}"]
        command += [f"--precision={options.precision}", f"--device={options.device}"]
        try:
            runs = [json.loads(output_of(*command, env={"TENON_TUNE_FAMILY": form})) for form in FORMS.values()]
        except BenchError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    rows = table(runs)
    rows.insert(1, ["---"] * len(rows[0]))
    print(f"{runs[0]['device']}, {options.precision}\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
