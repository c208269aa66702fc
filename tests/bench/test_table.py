import pytest

from bench import table
from bench.programs import BenchError

ROW = {"model": "resnet50", "batch": 64, "kernel_set": "best", "pytorch_ms": {"compile": 3.0, "cudnn": 2.5}}


def cells(**figures):
    return dict(zip(table.COLUMNS, table.row_line(ROW | figures).strip("| ").split(" | "), strict=True))


def test_the_speed_up_is_against_the_fastest_peer():
    row = cells(median_ms=2.0, weight_bytes=51_200_000)
    assert (row["Model"], row["Batch"], row["Weights, MB"]) == ("ResNet-50", "64", "51")
    assert (row["Tenon, ms"], row["PyTorch, ms"], row["Speed-up"]) == ("2.000", "2.500", "1.25x")


@pytest.mark.parametrize("peer", [{}, {"compile": 3.0, "cudnn": None}])
def test_there_is_no_speed_up_without_every_peer(peer):
    row = cells(median_ms=2.0, pytorch_ms=peer)
    assert (row["PyTorch, ms"], row["Speed-up"]) == ("-", "-")


def test_a_failed_case_shows_no_time():
    row = cells(failure="wrong output")
    assert (row["Tenon, ms"], row["PyTorch, ms"], row["Speed-up"]) == ("failed", "2.500", "-")


def test_only_the_text_between_the_markers_changes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{table.BEGIN}\nold\n{table.END}\nafter\n")
    for _ in range(2):
        table.write_between_markers(page, "new")
        assert page.read_text() == f"before\n{table.BEGIN}\nnew\n{table.END}\nafter\n"


@pytest.mark.parametrize("text", ["", table.BEGIN, table.END, table.END + table.BEGIN])
def test_a_page_without_both_markers_is_left_alone(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(BenchError, match="needs the line"):
        table.write_between_markers(page, "new")
    assert page.read_text() == text
