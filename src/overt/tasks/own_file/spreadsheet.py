"""Reads the rows of a CSV file, as a program or a spreadsheet saves it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from overt.errors import InputError
from overt.files import MAX_RECORD, open_text

_DELIMITERS = ",;\t|"
_LINES_FOR_TITLES = 50
_QUOTING = 'put each cell of several lines or with a delimiter in "quotes", and double any " in it'


def read_csv(path: Path, wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Stream the rows, each with its place. A damaged one is given as its `InputError`.

    The header is the line that names most of the columns `wanted`, in any case, so titles may
    precede it. Empty cells and rows are left out.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    spellings = {_folded(name): name for name in wanted}
    with open_text(path) as stream:
        start = list(islice(stream, _LINES_FOR_TITLES))
        if not "".join(start).strip():
            return
        titles, delimiter = _find_header(start, spellings, path)
        # The header shows whether a space after a delimiter is padding, or indents a cell's code.
        is_padded = all(name.startswith(" ") for name in start[titles].split(delimiter)[1:])
        lines = chain(start[titles:], stream)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True)
        line = titles + 1
        try:
            columns = _columns(next(reader), wanted, spellings, path)
            line = titles + reader.line_num + 1
            for number, cells in enumerate(reader, titles + 2):
                if any(map(str.strip, cells)):
                    yield f"row {number} on line {line}", _row(columns, cells)
                line = titles + reader.line_num + 1
        except csv.Error as error:
            fault = f"not valid CSV, so no later row was read: {error}"
            yield f"line {line}", InputError(fault, _QUOTING)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def _find_header(lines: list[str], known: Collection[str], path: Path) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter."""

    def named(choice: tuple[int, str]) -> int:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        return len(set(map(_folded, cells)).intersection(known))

    header = max(((at, mark) for at in range(len(lines)) for mark in _DELIMITERS), key=named)
    if not named(header):
        raise InputError(
            f"{path} has no header that names prompt and test; "
            f"it starts with {next(filter(str.strip, lines)).strip()!r:.200}",
            'add one, or name its columns: --column_map \'{"prompt": "...", "test": "..."}\'',
        )
    return header


def _columns(
    header: list[str], wanted: Collection[str], spellings: dict[str, str], path: Path
) -> list[str]:
    written = [name.strip() for name in header]
    columns = [n if n in wanted else spellings.get(_folded(n), n) for n in written]
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise InputError(f"{path} has several columns called {repeated[0]}", "rename all but one")
    return columns


def _row(columns: list[str], cells: list[str]) -> dict[str, str | None] | InputError:
    if any(map(str.strip, cells[len(columns) :])):
        return InputError("it has more cells than the header", _QUOTING)
    texts = (text if text.strip() else None for text in cells)
    return {name: text for name, text in zip(columns, texts, strict=False) if name}
