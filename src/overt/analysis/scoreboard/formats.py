"""Writes a board as Markdown, LaTeX, CSV or JSON. Names are escaped, so that they stay text."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, starmap
from math import floor, log10

from overt.analysis.formatting import percent
from overt.analysis.scoreboard.board import Board
from overt.analysis.scoreboard.cells import Mark, ScoreCell
from overt.analysis.scoreboard.labels import Label
from overt.analysis.scoreboard.metrics import AMOUNTS, Metric
from overt.analysis.scoreboard.tables import csv_text, markdown_grid, markdown_text
from overt.printable import printable

SIGNS: Mapping[Mark, str] = {"tied": "†", "unranked": "‡"}

_LEGEND: Mapping[Mark, str] = {
    "best": "Bold: the best.",
    "tied": "†: a paired test cannot tell it from the best (p ≥ 0.05).",
    "unranked": "‡: other problems or data, so it is not ranked.",
}
_LATEX_SIGNS: Mapping[Mark, str] = {"tied": r"\rlap{$^\dagger$}", "unranked": r"\rlap{$^\ddagger$}"}
_LATEX_USE = r"Needs \usepackage{booktabs}. \newcommand{\overtinterval}[2]{} hides the intervals."
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # After a row's end, [ and * would be read as its options. The others would form ligatures.
    **{sign: f"{{{sign}}}" for sign in "[]*!?"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "æ": r"\ae{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def legend(board: Board) -> str:
    """Say how to read the cells, with only the marks that occur."""
    marks = {cell.mark for column in board.columns for cell in column.cells}
    texts = (text for mark, text in _LEGEND.items() if mark in marks)
    metrics = dict.fromkeys(column.metric for column in board.columns)
    scores = ["Scores in percent, with 95% intervals."] * any(not m.is_amount for m in metrics)
    mean = ["mean: each task counts once."] * any(column.task is None for column in board.columns)
    return " ".join([*scores, *texts, *mean, *(AMOUNTS[m.name] for m in metrics if m.is_amount)])


def figures(cell: ScoreCell) -> list[str]:
    """Write the score and the two ends of its interval, in percent."""
    return [percent(share).removesuffix("%") for share in cell.score or ()]


def plain_text(cell: ScoreCell, metric: Metric) -> str:
    """Write a cell that has no score: its amount, or why it is empty."""
    if (amount := cell.amount) is None:
        return cell.gap
    if metric.name == "truncated":
        return percent(amount).removesuffix("%")
    if metric.name == "cost":
        return dollar_figure(amount)
    return f"{amount:,.{0 if metric.name == 'tokens' else 1}f}"


def dollar_figure(amount: float) -> str:
    """Write dollars to the cent, or to three digits, so that a small cost never reads as 0."""
    return f"{amount:,.{max(2, 2 - floor(log10(amount))) if amount > 0 else 2}f}"


def as_markdown(board: Board) -> str:
    grid = board.grid()
    header = [*map(markdown_text, [*grid.headings, *grid.titles])]
    body = [
        [*map(markdown_text, names), *starmap(_markdown_cell, cells)] for names, cells in grid.lines
    ]
    remarks = "".join(f"- {markdown_text(remark)}\n" for remark in _remarks(board))
    table = markdown_grid([header, *body], left=len(grid.headings), padded=True)
    return "\n".join(filter(None, [table, f"{legend(board)}\n", remarks]))


def _markdown_cell(cell: ScoreCell, metric: Metric) -> str:
    if not cell.score:
        return plain_text(cell, metric)
    value, low, high = figures(cell)
    value = f"**{value}**" if cell.mark == "best" else value + SIGNS.get(cell.mark, "")
    return f"{value} [{low}, {high}]"


def as_latex(board: Board) -> str:
    """Write a `tabular` for the user's own float, under comments with a caption's text."""
    grid = board.grid()
    comments = [_LATEX_USE, legend(board), *_remarks(board)]
    # A score and its interval each have a column, so that the digits of the scores line up.
    columns = "l" * len(grid.headings) + "r@{}l" * len(grid.titles)
    titles = (rf"\multicolumn{{2}}{{c}}{{{_latex_text(title)}}}" for title in grid.titles)
    lines = [
        # TeX would read ^^M, even in a comment, as a character of its own.
        *(f"% {' '.join(printable(text).split()).replace('^^', '^ ^')}" for text in comments),
        r"\providecommand{\overtinterval}[2]{\hspace{.6em}{\scriptsize[#1, #2]}}%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        _latex_line([*map(_latex_text, grid.headings), *titles]),
        r"\midrule",
        *(
            _latex_line([*map(_latex_text, labels), *starmap(_latex_cell, cells)])
            for labels, cells in grid.lines
        ),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: ScoreCell, metric: Metric) -> str:
    if cell.amount is not None:
        return f"{plain_text(cell, metric)} &"
    if not cell.score:
        return rf"\multicolumn{{2}}{{c}}{{{cell.gap or '--'}}}"
    value, low, high = figures(cell)
    sign = _LATEX_SIGNS.get(cell.mark, "")
    value = rf"\textbf{{{value}}}" if cell.mark == "best" else value + sign
    return rf"{value} & \overtinterval{{{low}}}{{{high}}}"


def _latex_text(label: Label) -> str:
    text = unicodedata.normalize("NFC", " ".join(str(label).split()))
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_latex_character, text)))


def _latex_character(character: str) -> str:
    """Escape what pdfLaTeX sets without a package, and name any other character by its number."""
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii() and character.isprintable():
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"


def as_csv(board: Board) -> str:
    """Write each score as a share of 1, followed by the ends of its interval and its mark."""
    grid = board.grid()
    parts = ("", " low", " high", " mark")
    rows: list[Sequence[object]] = [[*grid.headings, *(t + p for t in grid.titles for p in parts)]]
    for labels, cells in grid.lines:
        values = ((*_numbers(cell), cell.mark or cell.gap) for cell, _ in cells)
        rows.append([*labels, *chain(*values)])
    return csv_text(rows)


def as_json(board: Board) -> str:
    """Write a flat record for each cell, with the numbers of CSV. What is not known is null."""
    scores = [
        {
            "row": dict(row.labels),
            "task": column.task,
            "group": dict([column.group]) if column.group else None,
            "metric": column.metric.name,
            **dict(zip(("value", "low", "high"), _numbers(cell), strict=True)),
            "mark": cell.mark or None,
            "gap": cell.gap or None,
            "run": str(cell.run.run.path) if cell.run and cell.run.run else None,
        }
        for n, row in enumerate(board.rows)
        for column in board.columns
        for cell in [column.cells[n]]
    ]
    content = {"scores": scores, "warnings": board.warnings, "notes": board.notes}
    return json.dumps(content, indent=2) + "\n"


def _numbers(cell: ScoreCell) -> Sequence[float | None]:
    return cell.score or (cell.amount, None, None)


def _remarks(board: Board) -> list[str]:
    return [*(f"Warning: {text}" for text in board.warnings), *board.notes]


TEXT_FORMATS: Mapping[str, Callable[[Board], str]] = {
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
    "json": as_json,
}
