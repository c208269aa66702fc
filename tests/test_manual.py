"""Keeps the manual's links working, and its reference true to the program."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tools import json_keys, reference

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
    assert {f"docs/{page.name}" for page in PAGES} <= set(relative_links(ROOT / "README.md"))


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


def test_the_reference_is_current(program):
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page_text(program), "Run `make reference`"


def test_the_reference_has_every_flag_of_the_help(tenon):
    for section in reference.PAGE.read_text(encoding="utf-8").split("\n## tenon ")[1:]:
        flags = set(re.findall(r"--[\w-]+", tenon(section.split()[0], "--help").stdout))
        assert flags - set(re.findall(r"--[\w-]+", section)) <= {"--help"}


def test_the_manual_shows_only_flags_that_exist():
    known = set(re.findall(r"--[\w-]+", reference.PAGE.read_text(encoding="utf-8")))
    for page in [ROOT / "README.md", *PAGES]:
        commands = re.findall(r"\btenon [a-z]+ (.*?)(?: -- |`|$)", page.read_text(encoding="utf-8"), re.MULTILINE)
        assert set(re.findall(r"--[\w-]+", " ".join(commands))) <= known, page.name


def test_the_source_writes_every_json_key_of_the_reference():
    source = "".join(path.read_text() for folder in ("cli", "src") for path in (ROOT / folder).rglob("*.[ch]*"))
    names = {key.rpartition(".")[2] for keys in json_keys.KEYS.values() for key in keys}
    assert names - set(re.findall(r'"(\w+)"', source)) == {"*"}


@pytest.mark.parametrize(
    ("command", "output", "missing"),
    [
        ("build", '{"engine": "a", "plans": [{"arch": "b"}]}', set()),
        ("build", '{"new": {"a": 1}}\n{"plans": [{"arch": "b"}, {"engine": 1}]}', {"new", "plans.engine"}),
        ("inspect", '{"metadata": {"any.name": "a"}, "plans": [{"layers": [{"new": 1}]}]}', {"plans.layers.new"}),
        ("explore", '{"ranking": [{"lost_ms": 1, "median_ms": 1, "variant": "a", "new": 1}]}', {"ranking.new"}),
        ("new", '{"engine": "a"}', {"engine"}),
    ],
)
def test_an_undocumented_json_key_is_found(command, output, missing):
    assert json_keys.undocumented(command, output) == missing
