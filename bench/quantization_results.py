"""The results of bench.quantization, kept in a folder so that several runs make one table."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.quantization_peer import Floats

REFERENCE = "float"
HEADER = "| Model | Method | Same top class | Logit error | Time | Over fp16 | Notes |\n|---|---|---|---|---|---|---|"


def compare(logits: dict[str, Any], expected: dict[str, Any], photos: list[str]) -> tuple[int, float]:
    """On these photographs: how many keep their top class, and the logits' error relative to their norm."""
    ours, theirs = (np.array([each[photo] for photo in photos]) for each in (logits, expected))
    return int((ours.argmax(1) == theirs.argmax(1)).sum()), float(
        np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    )


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, kind: str, method: str, fields: dict[str, Any]) -> None:
        path = self.folder / f"{re.sub(r'[^A-Za-z0-9]+', '_', method)}.{kind}.json"
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps({"method": method, **fields}))
        partial.replace(path)

    def load(self, kind: str) -> dict[str, Any]:
        results = (json.loads(path.read_bytes()) for path in sorted(self.folder.glob(f"*.{kind}.json")))
        return {result["method"]: result for result in results}

    def save_logits(self, method: str, photos: list[Path], logits: Floats, note: str) -> None:
        rows = np.round(logits.astype(np.float64), 6).tolist()
        self.save(
            "logits", method, {"note": note, "by_photo": {p.name: row for p, row in zip(photos, rows, strict=True)}}
        )

    def save_time(self, method: str, batch: int, milliseconds: float) -> None:
        self.save("time", method, {"batch": batch, "ms": milliseconds})

    def table(self, model: str, ours: Sequence[str]) -> str:
        """In Markdown, with our methods first."""
        logits, times = self.load("logits"), self.load("time")
        expected = logits.pop(REFERENCE, {}).get("by_photo", {})
        lines = [HEADER]
        for method in dict.fromkeys([*ours, *logits]):
            if method not in logits and method not in times:
                continue
            cells = ["", "", "", "", logits.get(method, {}).get("note", "")]
            if photos := [photo for photo in logits.get(method, {}).get("by_photo", {}) if photo in expected]:
                same, error = compare(logits[method]["by_photo"], expected, photos)
                cells[:2] = f"{same} of {len(photos)} ({100 * same / len(photos):.1f} %)", f"{error:.4f}"
                for rival in ours if method not in ours else []:
                    if rival in method and all(photo in logits.get(rival, {}).get("by_photo", {}) for photo in photos):
                        same, error = compare(logits[rival]["by_photo"], expected, photos)
                        cells[4] += f"; Tenon's {rival} on these: {same}, {error:.4f}"
            if time := times.get(method):
                cells[2] = f"{time['ms']:.3f} ms at batch {time['batch']}"
                if times.get("fp16", {}).get("batch") == time["batch"]:
                    cells[3] = f"{times['fp16']['ms'] / time['ms']:.2f}x"
            lines.append(f"| {' | '.join([model, method, *cells])} |")
        return "\n".join(lines)
