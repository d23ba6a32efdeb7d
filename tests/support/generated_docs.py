"""Keeps the parts of the docs that follow from the code in step with it."""

import os
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def assert_page_holds(page, marker, text):
    """`text` stands between two `<!-- marker -->` lines. UPDATE_DOCS=1 puts it there."""
    path, line = DOCS / page, f"<!-- {marker} -->\n"
    before, found, after = path.read_text().split(line)
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(line.join([before, text, after]))
        found = path.read_text().split(line)[1]
    assert found == text, f"docs/{page} is out of date; run this test with UPDATE_DOCS=1"
