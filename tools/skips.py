"""Says which tests were skipped, and why, from the JUnit files that GoogleTest and pytest wrote.

A skip is expected if its reason says that it needs a GPU, or outside data. Any other means that something is not
installed, and with --strict is an error.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

EXPECTED = re.compile(r"\bneeds\b.*\b(GPU|outside data)\b")


def reason_of(skipped: ElementTree.Element) -> str:
    message = skipped.get("message", "")
    # For a whole module, pytest prints a tuple of the file, the line and the reason.
    if whole_module := re.search(r"Skipped: (.*)['\"]\)$", skipped.text or ""):
        return whole_module[1]
    # GoogleTest puts the file and the line first.
    return re.sub(r"^.*:\d+\n", "", message).strip() or "no reason given"


def skipped_tests(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("*.xml")):
        for case in ElementTree.parse(path).iter("testcase"):
            name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
            # A test that is known to fail has run.
            if (skipped := case.find("skipped")) is not None and skipped.get("type") != "pytest.xfail":
                yield name, reason_of(skipped)
            elif case.get("status") == "notrun":
                yield name, "disabled"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--strict", action="store_true")
    options = parser.parse_args(arguments)
    if not any(options.folder.glob("*.xml")):
        parser.error(f"{options.folder} holds no results")

    by_reason = defaultdict(list)
    for name, reason in skipped_tests(options.folder):
        by_reason[reason].append(name)
    unexpected = [reason for reason in by_reason if not EXPECTED.search(reason)]
    for reason, names in sorted(by_reason.items()):
        print(f"Skipped {len(names)}, such as {names[0]}: {reason}")
    if unexpected and options.strict:
        print(
            f"Only a test that 'needs a GPU' or 'needs outside data' may be skipped, not for: {'; '.join(unexpected)}"
        )
        return 1
    if unexpected:
        print("`make test FULL=1` installs FFmpeg, Chromium and PyTorch (about 7 GB), and runs their tests too.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
