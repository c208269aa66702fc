"""The speed-ups in a page's tables as a bar chart in SVG, readable on a light or a dark page."""

from html import escape

from bench.cases import SUITES
from bench.table import ABSENT, Cells, Published, published

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 110, 200, 78, 26
BAR, GAP = 17, 11
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328;dominant-baseline:middle}"
    ".faint{fill:#59636e}.title{font-size:15px;font-weight:600}line{stroke:#59636e;stroke-dasharray:3 3}"
    "@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.faint{fill:#9198a1}line{stroke:#9198a1}}"
)
COLOURS = ("#2f81f7", "#e8923c", "#3fb950", "#a371f7")


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def speed_up(row: Cells) -> float:
    return float(row["Speed-up"].removesuffix("x"))


def compared(table: Published) -> list[Cells]:
    """The rows with the best kernels that were timed on both sides."""
    return [row for row in table.rows if row["Kernels"] == "best" and row["Speed-up"] != ABSENT]


def slowest(page: str) -> str:
    """Names the least speed-up of any suite, since the bars show only the models that Tenon was developed on."""
    rows = [(row, table) for table in (published(page, suite) for suite in SUITES) for row in compared(table)]
    if not rows:
        return ""
    row, table = min(rows, key=lambda pair: speed_up(pair[0]))
    place = "" if table.gpu == published(page, "main").gpu else f" on one {table.gpu}"
    return f"The slowest model of all the suites is {row['Model']}: {row['Speed-up']} at batch {row['Batch']}{place}"


def svg(page: str) -> str:
    """Has a bar for each compared row of the main suite."""
    main = published(page, "main")
    bars: dict[str, list[tuple[float, Cells]]] = {}
    for row in compared(main):
        bars.setdefault(row["Model"], []).append((speed_up(row), row))
    unit = (WIDTH - LEFT - RIGHT) / max([1, *(ratio for group in bars.values() for ratio, _ in group)])

    parts = [
        text(0, 12, "Tenon's speed over best PyTorch", 'class="title"'),
        text(0, 33, f"fp16 on one {main.gpu}, both timed in one run", 'class="faint"'),
        text(0, 52, slowest(page)),
    ]
    y = TOP
    for title, group in bars.items():
        parts.append(text(LEFT - 10, y + len(group) * BAR / 2, title, 'text-anchor="end"'))
        for place, (ratio, row) in enumerate(group):
            end, colour = LEFT + ratio * unit, COLOURS[place % len(COLOURS)]
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.1f}" height="{BAR - 2}" rx="2" fill="{colour}"/>',
                text(end + 6, y + BAR / 2, f"{ratio:.2f}x"),
                text(end + 50, y + BAR / 2, f"batch {row['Batch']}, {row['Tenon, ms']} ms", 'class="faint"'),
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
