"""Results as a Markdown table, and that table's place in a page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.cases import model_named
from bench.programs import BenchError

Row = dict[str, Any]
Columns = dict[str, Callable[[Row], str]]  # By heading.
Cells = dict[str, str]  # A row as a page shows it, by heading.

ABSENT = "-"


def figure(key: str, style: str, unit: float = 1) -> Callable[[Row], str]:
    return lambda row: ABSENT if row.get(key) is None else format(row[key] / unit, style)


def best_peer_ms(row: Row) -> float | None:
    """None if any mode failed: the one that is missing may have been the fastest."""
    times: list[float] = list(row.get("pytorch_ms", {}).values())
    return min(times) if times and None not in times else None


def tenon_time(row: Row) -> str:
    return "failed" if "failure" in row else figure("median_ms", ".3f")(row)


def peer_time(row: Row) -> str:
    peer = best_peer_ms(row)
    return ABSENT if peer is None else f"{peer:.3f}"


def speed_up(row: Row) -> str:
    peer = best_peer_ms(row)
    return f"{peer / row['median_ms']:.2f}x" if peer and row.get("median_ms") else ABSENT


def title(row: Row) -> str:
    return model_named(row["model"]).title + (f" at {row['odd_size']} pixels" if row.get("odd_size") else "")


def roofline_share(row: Row) -> str:
    return f"{row['roofline_ms'] / row['median_ms']:.0%}" if row.get("roofline_ms") else ABSENT


def dynamic_cost(row: Row) -> str:
    dynamic = row["dynamic"].get("median_ms")
    return f"{dynamic / row['median_ms'] - 1:+.0%}" if dynamic and row.get("median_ms") else ABSENT


BUILD_COLUMNS: Columns = {
    "Cold build, s": figure("cold_build_s", ".1f"),
    "Warm build, s": figure("warm_build_s", ".1f"),
}
COLUMNS: Columns = {
    "Model": title,
    "Batch": figure("batch", ".0f"),
    "Kernels": lambda row: str(row["kernel_set"]),
    "Tenon, ms": tenon_time,
    "PyTorch, ms": peer_time,
    "Speed-up": speed_up,
    "Roofline": roofline_share,
    "p99, ms": figure("p99_ms", ".3f"),
    "Launches": figure("kernels", ".0f"),
    "Error": figure("relative_error", ".1e"),
    **BUILD_COLUMNS,
    "Load, ms": figure("load_ms", ".0f"),
    "GPU memory, MB": figure("gpu_memory_bytes", ".0f", 1e6),
    "Weights, MB": figure("weight_bytes", ".0f", 1e6),
}
DYNAMIC_COLUMNS: Columns = {
    "Dynamic, ms": lambda row: tenon_time(row["dynamic"]),
    "Over static": dynamic_cost,
}


def columns(dynamic: bool, builds: bool) -> Columns:
    every = COLUMNS | DYNAMIC_COLUMNS if dynamic else COLUMNS
    return {heading: cell for heading, cell in every.items() if builds or heading not in BUILD_COLUMNS}


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(shown: Columns) -> str:
    return line(shown) + "\n" + "|---" * len(shown) + "|"


def row_line(row: Row, shown: Columns) -> str:
    return line(cell(row) for cell in shown.values())


def markdown(results: dict[str, Any]) -> str:
    peer = f", PyTorch {results['pytorch']}" if results.get("pytorch") else ""
    caption = f"{results['gpu']}, {results['cpu_cores']} CPU cores, fp16 unless named; {results['tenon']}{peer}."
    rows = results["rows"]
    shown = columns(any("dynamic" in row for row in rows), any("cold_build_s" in row for row in rows))
    return "\n".join([caption, "", header(shown), *(row_line(row, shown) for row in rows)])


def markers(name: str) -> tuple[str, str]:
    return f"<!-- {name}:begin -->", f"<!-- {name}:end -->"


@dataclass
class Published:
    gpu: str
    rows: list[Cells]


def published(page: str, name: str) -> Published:
    """Reads back what `markdown` wrote. A suite that the page lacks has no rows."""
    begin, end = markers(name)
    text = page.partition(begin)[2].partition(end)[0].strip()
    lines = [[cell.strip() for cell in one.strip("|").split("|")] for one in text.splitlines() if one.startswith("|")]
    return Published(text.partition(",")[0], [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]])


def write_between_markers(page: Path, name: str, text: str) -> None:
    begin, end = markers(name)
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchError(f"{page} needs the line {begin} and, after it, {end}")
    partial = page.with_name(page.name + ".partial")
    partial.write_text(f"{before}{begin}\n{text}\n{end}{after}", encoding="utf-8")
    partial.replace(page)
