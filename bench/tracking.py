"""Counts identity switches on made-up scenes, beside the ByteTrack of the `trackers` package (`pip install trackers`).

A switch is a detection whose track differs from the last that its object had. Both get the same detections.
"""

import argparse
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.programs import positive_integer

WIDTH, HEIGHT, FRAMES = 1920, 1080, 150
Floats = NDArray[np.float64]
Update = Callable[[Floats, Floats], Sequence[int | None]]


@dataclass(frozen=True)
class Scene:
    objects: int = 12
    speed: float = 6
    """The most pixels in a frame, along each axis."""
    turning: float = 0
    """The most radians in a frame."""
    jitter: float = 0.02
    """Of each edge, as a share of the box."""
    longest_gap: int = 0
    misses: float = 0
    false_boxes: float = 0
    """In each frame."""


SCENES = {
    "crossings": Scene(),
    "gaps": Scene(longest_gap=25),
    "curves": Scene(turning=0.03, longest_gap=10),
    "fast": Scene(speed=20, longest_gap=5),
    "noise": Scene(jitter=0.06, misses=0.1, false_boxes=1),
    "crowd": Scene(objects=60, speed=4, longest_gap=15, misses=0.03),
}


def covered_shares(boxes: Floats) -> Floats:
    """The most of each box that one before it hides."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shares = sides.clip(0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1)[:, None]
    return np.asarray(np.tril(shares, -1).max(1))


def frames_of(scene: Scene, seed: int) -> Iterator[tuple[Floats, Floats, NDArray[np.int64]]]:
    """Boxes, scores and objects, with -1 for a false box. Pairs of paths cross, and a hidden object scores less."""
    random, count = np.random.default_rng(seed), scene.objects
    sizes = random.uniform(40, 90, (count, 1)) * [1, 2.4]
    steps = random.uniform(-scene.speed, scene.speed, (count, 2)) @ [1, 1j]
    steps = steps * np.exp(1j * np.arange(FRAMES)[:, None] * random.uniform(-scene.turning, scene.turning, count))
    paths = steps.cumsum(0)
    pairs = np.arange(count) // 2
    meetings = (random.uniform(0.2, 0.8, (count, 2)) @ [WIDTH, 1j * HEIGHT])[pairs]
    paths += meetings - paths[random.integers(30, FRAMES - 30, count)[pairs], np.arange(count)]
    gap_starts = random.integers(10, FRAMES - 30, count)
    gap_ends = gap_starts + random.integers(0, scene.longest_gap + 1, count)
    for index, places in enumerate(paths):
        centres = np.stack([places.real, places.imag], 1)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        scores = random.uniform(0.75, 0.95, count) * (1 - covered_shares(boxes))
        seen = (scores > 0.1) & (random.random(count) >= scene.misses) & ((index < gap_starts) | (index >= gap_ends))
        seen &= ((centres > 0) & (centres < [WIDTH, HEIGHT])).all(1)
        boxes += random.normal(0, scene.jitter, boxes.shape) * np.tile(sizes, 2)
        corners = random.uniform(0, 1, (random.poisson(scene.false_boxes), 2)) * [WIDTH, HEIGHT]
        false = np.hstack([corners, corners + np.array([60, 140])])
        order = random.permutation(seen.sum() + len(false))
        yield (
            np.vstack([boxes[seen], false])[order],
            np.hstack([scores[seen], random.uniform(0.1, 0.5, len(false))])[order],
            np.hstack([np.flatnonzero(seen), np.full(len(false), -1)])[order],
        )


def score(update: Update, frames: Iterable[tuple[Floats, Floats, NDArray[np.int64]]]) -> NDArray[np.int64]:
    """The switches, the objects' detections that have a track, and all their detections."""
    last: dict[int, int] = {}
    counts = np.zeros(3, np.int64)
    for boxes, scores, objects in frames:
        for thing, track in zip(objects, update(boxes, scores), strict=True):
            if thing >= 0:
                counts += [track is not None and last.get(thing, track) != track, track is not None, True]
            if track is not None:
                last[thing] = track
    return counts


def ours() -> Update:
    update: Update = importlib.import_module("tenon").Tracker().update
    return update


def theirs(**options: Any) -> Update:
    supervision, tracker = (
        importlib.import_module("supervision"),
        importlib.import_module("trackers").ByteTrackTracker(**options),
    )

    def update(boxes: Floats, scores: Floats) -> list[int | None]:
        tracks: list[int | None] = [None] * len(boxes)
        # It changes their order, so the class carries each one's place.
        found = tracker.update(supervision.Detections(xyxy=boxes, confidence=scores, class_id=np.arange(len(boxes))))
        for place, track in zip(found.class_id if len(found) else [], found.tracker_id, strict=True):
            tracks[place] = None if track < 0 else int(track)
        return tracks

    return update


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tracking", description=__doc__)
    parser.add_argument("--seeds", type=positive_integer, default=20, help="scenes of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    like_ours = {"lost_track_buffer": 60, "track_activation_threshold": 0.25, "high_conf_det_threshold": 0.25}
    makers: dict[str, Callable[[], Update]] = {"Tenon": ours, "trackers": theirs}
    makers["trackers with Tenon's thresholds"] = lambda: theirs(**like_ours)
    print("Switches, and the share of the objects' detections that have a track\n")
    print(f"| Scenes | {' | '.join(makers)} |\n|{'---|' * (len(makers) + 1)}")
    for name, scene in SCENES.items():
        clips = [list(frames_of(scene, options.first_seed + seed)) for seed in range(options.seeds)]
        totals = (np.sum([score(make(), clip) for clip in clips], 0) for make in makers.values())
        print(f"| {name} | {' | '.join(f'{a} ({100 * b / c:.1f} %)' for a, b, c in totals)} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
