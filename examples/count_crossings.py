"""Counts the people who cross a line in a video or before a camera.

python examples/count_crossings.py yolov8n.engine street.mp4 960 0 960 1080
"""

import sys
from collections import Counter

import tenon

MARGIN_PIXELS = 4  # Someone who stands on the line has not crossed it.
FORGET_SECONDS = 10

model, video, *numbers = sys.argv[1:]
x0, y0, x1, y1 = map(float, numbers)
start, line = complex(x0, y0), complex(x1 - x0, y1 - y0)

detector = tenon.Detector(model, classes=["person"], track=True)
sides: dict[int | None, tuple[str, float]] = {}
counts = Counter({"left": 0, "right": 0})

for frame in detector.stream(video):
    for person in frame.results:
        left, _, right, bottom = person.box
        # The feet, as a share of the line along it, and beside it for someone who looks from its start to its end.
        feet = (complex((left + right) / 2, bottom) - start) / line
        if abs(feet.imag * line) < MARGIN_PIXELS:
            continue
        side = "right" if feet.imag > 0 else "left"
        if sides.get(person.track, (side, 0))[0] != side and 0 <= feet.real <= 1:
            counts[side] += 1
            print(f"{frame.time_seconds:.2f} s: person {person.track} crossed to the {side}")
        sides[person.track] = side, frame.time_seconds
    sides = {track: seen for track, seen in sides.items() if frame.time_seconds - seen[1] < FORGET_SECONDS}

print(f"{counts['left']} crossed to the left, and {counts['right']} to the right")
