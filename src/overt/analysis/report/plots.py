"""Lays out a board's plots. Positions are shares of an axis; table.html draws them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import ceil, floor, log10

from overt.analysis.formatting import shortened
from overt.analysis.intervals import Estimate
from overt.analysis.report.charts import round_steps
from overt.analysis.scoreboard.board import Board, ScoreColumn
from overt.analysis.scoreboard.cells import ScoreCell
from overt.analysis.scoreboard.labels import NAME, RUN, Label, Row, describe, natural_order
from overt.errors import some_of

_MOST_SERIES = 8
_MOST_NUMBERED = 30
_AXIS_CHARACTERS = 44
"""How many characters of a tick's label fit along the axis."""
_LONGEST_TICK = 16
_MARGIN = 0.07
_LOGARITHMIC_FROM = 16
"""The ratio of the largest value to the smallest from which an axis may be logarithmic."""


@dataclass(frozen=True)
class PlotPoint:
    """A score at a position along the axis."""

    x: float
    score: Estimate
    name: str
    cell: ScoreCell
    number: int | None = None
    """What the legend calls it, where there are too many to tell by colour."""

    @property
    def is_ranked(self) -> bool:
        return self.cell.mark != "unranked"


@dataclass(frozen=True)
class PlotSeries:
    """The rows that differ only in what the axis shows."""

    name: str
    points: Sequence[PlotPoint]


@dataclass(frozen=True)
class Plot:
    """Scores against one quantity."""

    quantity: str
    axis_title: str
    ticks: Sequence[tuple[float, str]]
    levels: Sequence[float]
    """The scores that get a grid line, lowest first."""
    series: Sequence[PlotSeries]
    left_out: int
    """How many series with lower scores are not drawn."""
    joined: bool = False
    """Whether a line joins the points of a series."""
    tilted: bool = False
    """Whether the ticks' labels are too long to stand side by side."""
    unknown: Sequence[str] = ()
    """The rows that are not drawn, since their quantity is not known."""

    @property
    def points(self) -> list[PlotPoint]:
        return [point for series in self.series for point in series.points]


def plots(board: Board, column: ScoreColumn) -> Iterator[Plot]:
    """Plot the score against each label that varies, and then against what it took."""
    if column.group:
        return
    scored = [(row, cell) for row, cell in zip(board.rows, column.cells, strict=True) if cell.score]
    varying = [n for n in board.rows[0].labels if len({row.labels[n] for row, _ in scored}) > 1]
    axes = [name for name in varying if name != RUN] or varying
    # A run's name would make each row a series of its own, so it is used only where it must be.
    if len({tuple(row.labels[name] for name in axes) for row, _ in scored}) < len(scored):
        axes = varying
    for name in axes:
        yield _against_label(name, [other for other in axes if other != name], scored)
    grouping = [name for name in (NAME, RUN) if name in varying][:1] or axes[:1]
    if sum(cell.tokens is not None for _, cell in scored) > 1:
        spent = [(cell.tokens, row, cell) for row, cell in scored]
        yield _against_spending("tokens spent", "tokens generated for a problem", grouping, spent)
    if len(scored) > 1 and any(cell.dollars is not None for _, cell in scored):
        spent = [(cell.dollars, row, cell) for row, cell in scored]
        yield _against_spending("cost", "dollars for a problem", grouping, spent)


def _against_label(
    name: str, others: Sequence[str], scored: Sequence[tuple[Row, ScoreCell]]
) -> Plot:
    labels = sorted({row.labels[name] for row, _ in scored}, key=natural_order)
    stem, numbers = _as_numbers(labels)
    if numbers:
        place, logarithmic = _scale(list(numbers.values()))
        positions = {label: place(number) for label, number in numbers.items()}
        texts = {label: _number(number) for label, number in numbers.items()}
        title = f"{name}{f': {stem}' if stem else ''}{', log scale' if logarithmic else ''}"
        tilted, ticks = False, _thinned([(positions[label], texts[label]) for label in labels])
    else:
        positions = {label: (n + 0.5) / len(labels) for n, label in enumerate(labels)}
        title, texts = name, _tick_texts(labels)
        tilted = max(len(text) + 2 for text in texts.values()) * len(labels) > _AXIS_CHARACTERS
        ticks = [(positions[label], texts[label]) for label in labels[:: ceil(len(labels) / 12)]]
    series, left_out = _series(others, [(positions[r.labels[name]], r, c) for r, c in scored])
    if RUN not in (name, *others) and all(RUN in row.labels for row, _ in scored):
        series = [replace(line, name=_with_runs(line)) for line in series]
    # Names have no order, so a line through them only serves to tell series apart.
    joined = bool(numbers) or len(series) > 1
    return Plot(name, title, ticks, _levels(series), series, left_out, joined, tilted)


def _with_runs(series: PlotSeries) -> str:
    """Name a series after its runs too, from left to right."""
    runs = some_of([point.name for point in series.points], 4)
    return f"{runs} ({series.name})" if series.name else runs


def _against_spending(
    quantity: str,
    title: str,
    grouping: Sequence[str],
    spent: Sequence[tuple[float | None, Row, ScoreCell]],
) -> Plot:
    amounts = [amount for amount, _, _ in spent if amount is not None]
    low, high = min(amounts), max(amounts)
    scale: Callable[[float], float]
    if low > 0 and high / low >= _LOGARITHMIC_FROM and quantity == "cost":
        ends = [10.0**n for n in range(floor(log10(low)), ceil(log10(high)) + 1)]
        scale, title = log10, f"{title}, log scale"
    else:
        ends, scale = round_steps(0, high or 1), float

    def place(amount: float) -> float:
        return _between(scale(amount), scale(ends[0]), scale(ends[-1]))

    placed = [(place(amount), row, cell) for amount, row, cell in spent if amount is not None]
    series, left_out = _series(grouping, placed)
    if left_out:  # Too many to tell by colour.
        series, _ = _series([], placed)
        if len(placed) <= _MOST_NUMBERED:
            numbered = [replace(point, number=n) for n, point in enumerate(series[0].points, 1)]
            series = [PlotSeries("", numbered)]
    else:  # A row that is not drawn keeps its colour, so the others have theirs in every plot.
        everyone, crowded = _series(grouping, [(0, row, cell) for _, row, cell in spent])
        drawn = {line.name: line for line in series}
        if not crowded:
            series = [drawn.get(line.name, PlotSeries("", ())) for line in everyone]
    ticks = _thinned([(place(end), _number(end)) for end in ends])
    unknown = [row.title for amount, row, _ in spent if amount is None]
    return Plot(quantity, title, ticks, _levels(series), series, 0, unknown=unknown)


def _series(
    grouping: Sequence[str], placed: Sequence[tuple[float, Row, ScoreCell]]
) -> tuple[list[PlotSeries], int]:
    """Keep the best few series in their natural order, and count the others."""
    groups: dict[tuple[Label, ...], list[PlotPoint]] = {}
    for x, row, cell in sorted(placed, key=lambda entry: entry[0]):
        assert cell.score
        point = PlotPoint(x, cell.score, row.title, cell)
        groups.setdefault(tuple(row.labels[name] for name in grouping), []).append(point)
    tops = {key: max((p.is_ranked, p.score.value) for p in groups[key]) for key in groups}
    best = sorted(groups, key=tops.__getitem__, reverse=True)[:_MOST_SERIES]
    best.sort(key=lambda key: list(map(natural_order, key)))
    series = [PlotSeries(describe(dict(zip(grouping, k, strict=True))), groups[k]) for k in best]
    return series, len(groups) - len(best)


def _as_numbers(labels: Sequence[Label]) -> tuple[str, Mapping[Label, float]]:
    """Read each label's number, if all are numbers or differ in one, as `ck-20` and `ck-100` do.

    The first result is then the text around that number, as `ck-N`.
    """
    if not any(isinstance(label, str) for label in labels):
        return "", {label: float(label) for label in labels}
    parts = [re.split(r"([0-9]{1,15})", str(label)) for label in labels]
    if len({len(pieces) for pieces in parts}) == 1:
        differing = [n for n, at_n in enumerate(zip(*parts, strict=True)) if len(set(at_n)) > 1]
        if len(differing) == 1 and (at := differing[0]) % 2:
            before, after = "".join(parts[0][:at]), "".join(parts[0][at + 1 :])
            numbers = {label: float(p[at]) for label, p in zip(labels, parts, strict=True)}
            if len(set(numbers.values())) == len(labels) and not re.search(r"\d\.$", before):
                return shortened(f"{before}N{after}", 30), numbers
    return "", {}


def _scale(numbers: Sequence[float]) -> tuple[Callable[[float], float], bool]:
    """Make a function from a number to its position, and say whether that is logarithmic."""
    low, high = min(numbers), max(numbers)
    crowded = sorted(numbers)[len(numbers) // 2] < low + (high - low) / 3
    if low > 0 and high / low >= _LOGARITHMIC_FROM and crowded:
        return lambda number: _between(log10(number), log10(low), log10(high)), True
    return lambda number: _between(number, low, high), False


def _between(number: float, low: float, high: float) -> float:
    return _MARGIN + (1 - 2 * _MARGIN) * (number - low) / (high - low)


def _thinned(ticks: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    """Leave out each tick whose label would touch the one before."""
    kept = list(ticks[:1])
    for x, text in ticks[1:]:
        if (x - kept[-1][0]) * _AXIS_CHARACTERS >= (len(text) + len(kept[-1][1])) / 2 + 1:
            kept.append((x, text))
    return kept


def _tick_texts(labels: Sequence[Label]) -> dict[Label, str]:
    """Shorten long labels, first by the words that they all begin with."""
    texts = [str(label) for label in labels]
    ends = [match.end() for match in re.finditer(r"[-/_ ]", texts[0])]
    shared = [n for n in ends if all(t[n:] and t.startswith(texts[0][:n]) for t in texts)]
    start = shared[-1] if shared and max(map(len, texts)) > _LONGEST_TICK else 0
    return {label: shortened(str(label)[start:], _LONGEST_TICK) for label in labels}


def _number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{Decimal(f'{number:g}'):f}"


def _levels(series: Sequence[PlotSeries]) -> list[float]:
    scores = [point.score for line in series for point in line.points]
    return round_steps(min(s.low for s in scores), max(s.high for s in scores))
