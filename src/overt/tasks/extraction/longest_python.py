"""Finds the longest run of lines that parses as Python, without trying every pair of lines.

A run can only start at a line that is not indented, and the parser's error says where it must end.
"""

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from overt.tasks.extraction.python_source import syntax_tree

_NO_CODE = re.compile(r"[ \t\f]*+(?:#[^\r\0\ud800-\udfff]*+)?\r?")
_INDENTED = re.compile(r"[ \t]++[^\f\r#\\]")
_MAY_GO_ON = re.compile("never closed|triple-quoted|EOF")
_FIRST_WINDOW = 4


def longest_python(text: str) -> str:
    """The run of two or more lines that parses and has the most lines that are not blank.

    The first wins a tie. If there is no such run, this is the first line.
    """
    lines = text.split("\n")
    filled = [0, *accumulate(bool(line.strip()) for line in lines)]
    best, most = (0, 1), 0
    for start, end in _runs(lines):
        if end - start > 1 and filled[end] - filled[start] > most:
            most = filled[end] - filled[start]
            best = start, max(bisect_left(filled, filled[end]), start + 2)
    return "\n".join(lines[slice(*best)])


def _runs(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The start and end of each run that parses, apart from the tails of earlier runs."""
    # The parser takes a lone carriage return for a new line, so its numbers would not be ours.
    numbers_agree = not any("\r" in line[:-1] for line in lines)
    start, tails = 0, set[int]()
    for at, line in enumerate(lines):
        if _NO_CODE.fullmatch(line):
            continue
        if _INDENTED.match(line):
            yield start, at
        elif at not in tails:
            end, tree = _longest_from(lines, at)
            if numbers_agree:
                tails.update(at + node.lineno - 1 for node in tree.body if not node.col_offset)
            yield start, end
        start = at + 1
    yield start, len(lines)


def _longest_from(lines: Sequence[str], start: int) -> tuple[int, ast.Module]:
    """The end and the tree of the longest run from `start`, which may be empty."""
    size = _FIRST_WINDOW
    while True:
        window = lines[start : start + size]
        parsed = syntax_tree("\n".join(window))
        if start + size >= len(lines) or _is_past_repair(parsed, window):
            break
        size *= 4
    size = len(window)
    while isinstance(parsed, SyntaxError):
        size = min(size - 1, parsed.lineno or size)
        parsed = syntax_tree("\n".join(window[:size]))
    return start + size, parsed


def _is_past_repair(parsed: ast.Module | SyntaxError, window: Sequence[str]) -> bool:
    """Whether `window` has an error that no further line can mend."""
    if not isinstance(parsed, SyntaxError) or _MAY_GO_ON.search(parsed.msg):
        return False
    if parsed.lineno is None:
        return True
    later = window[parsed.lineno :]
    return not window[-1].rstrip("\r").endswith("\\") and not all(map(_NO_CODE.fullmatch, later))
