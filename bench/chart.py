"""The speed-ups as a bar chart in SVG, readable on a light or a dark page."""

from html import escape
from typing import Any

from bench.cases import model_named
from bench.table import Row, best_peer_ms

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 110, 200, 58, 26
BAR, GAP = 17, 11
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328;dominant-baseline:middle}"
    ".faint{fill:#59636e}.title{font-size:15px;font-weight:600}line{stroke:#59636e;stroke-dasharray:3 3}"
    "@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.faint{fill:#9198a1}line{stroke:#9198a1}}"
)
COLOURS = ("#2f81f7", "#e8923c", "#3fb950", "#a371f7")


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def svg(results: dict[str, Any]) -> str:
    """Has a bar for each row with the best kernels that was timed on both sides."""
    bars: dict[str, list[tuple[float, Row]]] = {}
    for row in results["rows"]:
        if row["kernel_set"] == "best" and (peer := best_peer_ms(row)) and row.get("median_ms"):
            bars.setdefault(model_named(row["model"]).title, []).append((peer / row["median_ms"], row))
    unit = (WIDTH - LEFT - RIGHT) / max([1, *(ratio for group in bars.values() for ratio, _ in group)])

    parts = [
        text(0, 12, "Tenon's speed over best PyTorch", 'class="title"'),
        text(0, 33, f"fp16 on one {results['gpu']}, both timed in one run", 'class="faint"'),
    ]
    y = TOP
    for title, group in bars.items():
        parts.append(text(LEFT - 10, y + len(group) * BAR / 2, title, 'text-anchor="end"'))
        for place, (ratio, row) in enumerate(group):
            end, colour = LEFT + ratio * unit, COLOURS[place % len(COLOURS)]
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.1f}" height="{BAR - 2}" rx="2" fill="{colour}"/>',
                text(end + 6, y + BAR / 2, f"{ratio:.2f}x"),
                text(end + 50, y + BAR / 2, f"batch {row['batch']}, {row['median_ms']:.3f} ms", 'class="faint"'),
            ]
            y += BAR
        y += GAP
    parts += [
        f'<line x1="{LEFT + unit:.1f}" x2="{LEFT + unit:.1f}" y1="{TOP - 6}" y2="{y - 4}"/>',
        text(LEFT + unit, y + 8, "PyTorch", 'class="faint" text-anchor="middle"'),
    ]
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {y + BOTTOM}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', f"<style>{STYLE}</style>", *parts, "</svg>\n"]
    )
