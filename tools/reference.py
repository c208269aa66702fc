"""Writes docs/reference.md from the program's help, its table of operators, and the table of JSON keys."""

import argparse
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tools.json_keys import KEYS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
HEAD = """# Reference: flags, JSON keys and operators

<!-- `make reference` writes this page. To change it, change the program or tools/json_keys.py. -->

`tenon COMMAND --help` prints the same flags, and `tenon --version` the release. A value that ends in `...` may be
given more than once. In JSON, `a.b` is the key `b` of the object `a`, or of each object in the list `a`.
"""
# A flag or an argument, then its help after a gap or on the next line.
ROW = re.compile(r"^  (\S(?:[^ \n]| (?! ))*)(?:  +|\n {3,})(\S.*)$", re.MULTILINE)

Row = tuple[str, str]


def output_of(program: Path, *arguments: str) -> str:
    return subprocess.run([program, *arguments], capture_output=True, encoding="utf-8", check=True).stdout


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def as_text(words: str) -> str:
    return re.sub(r"[*<]", r"\\\g<0>", words)


def flag_sections(text: str, command: str, first_seen: dict[Row, str]) -> Iterator[str]:
    """A flag that an earlier command has too, with the same help, is only named."""
    own: list[Row] = []
    shared: dict[str, list[str]] = {}
    for flag, meaning in ROW.findall(text):
        if "--help" in flag:
            continue
        owner = first_seen.setdefault((flag, meaning), command)
        if owner == command or not flag.startswith("-"):
            own.append((f"`{flag.removesuffix(' REQUIRED')}`", as_text(meaning)))
        else:
            shared.setdefault(owner, []).append(f"`{flag.split()[0]}`")
    if own:
        yield table(("Argument", "Meaning"), own)
    for owner, flags in shared.items():
        yield f"As for [`{owner}`](#tenon-{owner}): {', '.join(flags)}."
    for title, words in re.findall(r"^(\w.*):\n((?:  (?:--\w+ ?)+\n)+)", text, re.MULTILINE):
        yield f"{title}: {', '.join(f'`{flag}`' for flag in words.split())}."


def command_sections(program: Path, commands: Sequence[Row]) -> Iterator[str]:
    first_seen: dict[Row, str] = {}
    for command, summary in commands:
        text = output_of(program, command, "--help")
        usage = " ".join(re.findall(r"^(?:Usage|After the options): (.*)", text, re.MULTILINE))
        yield f"## tenon {command}\n\n{summary}.\n\n    {usage}"
        yield from flag_sections(text, command, first_seen)
        if command in KEYS:
            yield table(("JSON key", "Meaning"), ((f"`{key}`", meaning) for key, meaning in KEYS[command].items()))


def operator_sections(program: Path) -> Iterator[str]:
    listing, closing = output_of(program, "operators").split("\n\n")
    heading, *rows = ([*re.split(r"  +", line.strip(), maxsplit=2), ""][:3] for line in listing.splitlines())
    yield f"## Operators\n\n{closing.strip()} Each is read from the opset in brackets on."
    yield ", ".join(f"{name} ({since})" for name, since, _ in rows) + "."
    yield "[Some rules](models.md#will-my-model-import) hold for all operators. These have limits of their own:"
    yield table((heading[0], heading[2]), ((name, limits) for name, _, limits in rows if limits))


def page_text(program: Path) -> str:
    commands = ROW.findall(output_of(program, "--help").partition("Commands:")[2])
    contents = ", ".join(f"[{command}](#tenon-{command})" for command, _ in commands)
    sections = [f"Commands: {contents}. The [ONNX operators](#operators) are at the end."]
    sections += [*command_sections(program, commands), *operator_sections(program)]
    return HEAD + "\n" + "\n\n".join(sections) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"), help="the program")
    PAGE.write_text(page_text(parser.parse_args().tenon), encoding="utf-8")


if __name__ == "__main__":
    main()
