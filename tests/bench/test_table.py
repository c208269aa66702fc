import pytest

from bench import table
from bench.programs import BenchError

BEGIN, END = table.markers("main")
ROW = {"model": "resnet50", "batch": 64, "kernel_set": "best", "pytorch_ms": {"compile": 3.0, "cudnn": 2.5}}


def cells(**figures):
    return dict(zip(table.COLUMNS, table.row_line(ROW | figures, table.COLUMNS).strip("| ").split(" | "), strict=True))


def test_the_speed_up_is_against_the_fastest_peer():
    row = cells(median_ms=2.0, weight_bytes=51_200_000)
    assert (row["Model"], row["Batch"], row["Weights, MB"]) == ("ResNet-50", "64", "51")
    assert (row["Tenon, ms"], row["PyTorch, ms"], row["Speed-up"]) == ("2.000", "2.500", "1.25x")


@pytest.mark.parametrize("peer", [{}, {"compile": 3.0, "cudnn": None}])
def test_there_is_no_speed_up_without_every_peer(peer):
    row = cells(median_ms=2.0, pytorch_ms=peer)
    assert (row["PyTorch, ms"], row["Speed-up"]) == ("-", "-")


def test_a_row_gives_its_odd_size_and_its_share_of_the_roofline():
    row = cells(model="torchvision.vgg16", odd_size=233, median_ms=2.0, roofline_ms=0.9)
    assert (row["Model"], row["Roofline"]) == ("VGG-16 at 233 pixels", "45%")


def test_a_failed_case_shows_no_time():
    row = cells(failure="wrong output")
    assert (row["Tenon, ms"], row["PyTorch, ms"], row["Speed-up"]) == ("failed", "2.500", "-")


def test_only_the_text_between_the_markers_changes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{BEGIN}\nold\n{END}\nafter\n")
    for _ in range(2):
        table.write_between_markers(page, "main", "new")
        assert page.read_text() == f"before\n{BEGIN}\nnew\n{END}\nafter\n"


@pytest.mark.parametrize("text", ["", BEGIN, END, END + BEGIN])
def test_a_page_without_both_markers_is_left_alone(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(BenchError, match="needs the line"):
        table.write_between_markers(page, "main", "new")
    assert page.read_text() == text
