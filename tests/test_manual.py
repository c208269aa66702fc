"""Keeps the manual's links working: those between its pages, and those that the source makes to them."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))
SOURCE_FOLDERS = ("bench", "cli", "examples", "include", "python", "src", "tests", "tools")


def prose(page):
    """Without fenced and indented code."""
    return re.sub(r"(?ms)^```.*?^```$|^ {4}[^\n]*", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def relative_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)]*)\)", text) if not re.match(r"\w+:", link)]


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in relative_links(page) if not resolves(link)]


def test_every_relative_link_resolves():
    broken = {str(page.relative_to(ROOT)): broken_links(page) for page in [ROOT / "README.md", *PAGES]}
    assert {page: links for page, links in broken.items() if links} == {}


def test_the_contents_list_every_page():
    assert {page.name for page in PAGES} - set(relative_links(ROOT / "docs" / "README.md")) == {"README.md"}


def test_the_source_names_only_pages_that_exist():
    paths = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    texts = (path.read_text(encoding="utf-8") for path in paths if path.suffix in (".cpp", ".cu", ".cuh", ".h", ".py"))
    named = {name for text in texts for name in re.findall(r"\bdocs/([\w-]+\.md)", text)}
    assert named
    assert named <= {page.name for page in PAGES}


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("[a](other.md#24-and-more) [`b`](#here) [c](other.md#twice-1) ![d](.) [e](mailto:x)", []),
        ("[a](gone.md) [on two\nlines](other.md#here) [`c`](#twice)", ["gone.md", "other.md#here", "#twice"]),
        ("[a](other.md#a-comment) [b](other.md#twice-2)", ["other.md#a-comment", "other.md#twice-2"]),
        ("`f[0](x)`\n\n    f[0](y)\n\n```\nf[0](z)\n```\n", []),
    ],
)
def test_the_check_tells_good_from_bad(tmp_path, text, broken):
    (tmp_path / "other.md").write_text("# 2:4, and `more`\n## Twice\n## Twice\n```sh\n# A comment\n```\n")
    (tmp_path / "page.md").write_text(f"# Here\n\n{text}")
    assert broken_links(tmp_path / "page.md") == broken
