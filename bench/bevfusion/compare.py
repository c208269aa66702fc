"""Holds the stages that `tenon bevfusion --save-stages` wrote against the oracle's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.bevfusion.model import Detector, Tensors
from bench.bevfusion.sizes import HEAD_OUTPUTS
from bench.sparse_models import load_tensor

LEAST_COSINE = 0.9999
LEAST_SHARED = 0.9  # Rounding changes the last few proposals, and a wrong peak test changes most.
BEFORE_SELECTION = (
    *("voxels", "lidar", "img", "depth", "camera_feature"),
    *("camera_depth_weights", "feat_in", "feat_out", "middle"),
)


@dataclass
class Check:
    name: str
    found: str
    passed: bool


def cosine(actual: Tensor, expected: Tensor) -> float:
    a, b = actual.double().flatten(), expected.double().flatten()
    return float((a * b).sum() / (a.norm() * b.norm()))


def closeness(name: str, actual: Tensor, expected: Tensor) -> Check:
    """A cosine is blind to a wrong scale, so the error is held to what that cosine allows."""
    if actual.shape != expected.shape:
        return Check(name, f"{list(actual.shape)}, not {list(expected.shape)}", False)
    similarity, error = cosine(actual, expected), float((actual - expected).double().norm() / expected.double().norm())
    passed = similarity > LEAST_COSINE and error < (2 * (1 - LEAST_COSINE)) ** 0.5
    return Check(name, f"cosine {similarity:.7f}, error {error:.1e}", passed)


def head_checks(model: Detector, actual: Tensors, middle: Tensor) -> list[Check]:
    """The oracle goes on from its own features with Tenon's proposals."""
    features, heat, peaks = model.head.candidates(middle)
    heatmap, proposals = actual["heatmap"].flatten(), actual["proposals"].view(1, -1)
    count, is_peak = model.sizes.proposals, heatmap != 0
    are_best = torch.equal(heatmap[proposals[0]], heatmap.topk(count)[0]) and len(proposals.unique()) == count
    shared = int(torch.isin(proposals, model.head.select(peaks)).sum())
    expected = model.head.refine(features, heat, proposals)
    return [
        closeness("heatmap, at its peaks", heatmap[is_peak], heat.flatten()[is_peak]),
        Check("proposals", f"{shared} of {count} shared", are_best and shared >= LEAST_SHARED * count),
        *(closeness(name, actual[name], wanted) for name, wanted in zip(HEAD_OUTPUTS, expected, strict=True)),
    ]


def box_check(model: Detector, actual: Tensors, boxes: list[dict[str, Any]]) -> Check:
    """Against the oracle's decoding of Tenon's head."""
    expected = model.sensors.decode(actual).cpu()
    expected = expected[expected[:, -1] == 1, :-1]
    rows = [[*box["position"], *box["size"], *box["velocity"], box["yaw"], box["score"], box["class"]] for box in boxes]
    if len(rows) != len(expected) or not rows:
        return Check("boxes", f"{len(rows)}, and the oracle has {len(expected)}", False)
    found = torch.tensor(rows)
    distances = torch.cdist(expected, found, torch.inf)
    worst = float(max(distances.amin(0).max(), distances.amin(1).max()))
    return Check("boxes", f"{len(rows)}, within {worst:.1e}", worst < 1e-3 and bool((found[:, 9].diff() <= 0).all()))


def compare(model: Detector, expected: Tensors, folder: Path, report: dict[str, Any]) -> list[Check]:
    """`report` is the frame's JSON."""
    device = expected["middle"].device
    actual = {path.stem: torch.tensor(load_tensor(path), device=device) for path in folder.glob("*.tensor")}
    same_sites = report["active_sites"] == expected["sites"]
    return [
        Check("active sites", ", ".join(map(str, report["active_sites"])), same_sites),
        Check("coordinates", "compared exactly", torch.equal(actual["coordinates"], expected["coordinates"])),
        *(closeness(name, actual[name], expected[name]) for name in BEFORE_SELECTION),
        *head_checks(model, actual, expected["middle"]),
        box_check(model, actual, report["boxes"]),
    ]


def same_bits(first: Path, second: Path) -> Check:
    files = sorted(first.glob("*.tensor"))
    changed = [path.stem for path in files if path.read_bytes() != (second / path.name).read_bytes()]
    found = f"differs in {', '.join(changed)}" if changed else f"the same bits in {len(files)} tensors"
    return Check("a second run", found, bool(files) and not changed)
