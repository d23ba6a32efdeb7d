"""The numbers behind the charts. Positions are shares of an axis; the templates draw them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor, log, log10

from overt.analysis.intervals import Estimate, estimate
from overt.analysis.passk import problem_pass_at_k, usual_ks
from overt.analysis.report.contents import TaskContents
from overt.analysis.tally import TaskTally

_BINS = 32
_LENGTH_KINDS = ("passed", "other", "truncated")


@dataclass(frozen=True)
class Curve:
    """pass@k against the logarithm of k."""

    points: list[tuple[float, int, Estimate]]
    """The position, k, and the score."""
    ticks: list[tuple[float, int]]
    top: float
    """The score at the top of the chart."""


@dataclass(frozen=True)
class Histogram:
    """Output lengths, split by how the sample ended."""

    unit: str
    bins: list[tuple[int, int, dict[str, int]]]
    """The shortest and longest length of each bin, and its samples by kind."""
    tallest: int
    end: int
    budget: int | None


def curve(task: TaskTally) -> Curve | None:
    """The pass@k curve, or None if some problem has one sample, which gives only one point."""
    counts = [problem.counts for problem in task.scored_problems().values()]
    most = min((count.samples for count in counts), default=0)
    if most < 2:
        return None
    ks = sorted({*usual_ks(most), *(round(most ** (step / 10)) for step in range(11))})
    points = [
        (log(k) / log(most), k, estimate([problem_pass_at_k(count, k) for count in counts]))
        for k in ks
    ]
    ticks = [(x, k) for x, k, _ in points if k == most or (k in usual_ks(most) and x < 0.9)]
    return Curve(points, ticks, min(_round_up(max(score.high for _, _, score in points)), 1.0))


def histogram(task: TaskContents, budget: int | None) -> Histogram | None:
    """The output lengths in tokens, or in characters if the samples have no token counts."""
    lengths = Counter(_lengths(task))
    if not lengths:
        return None
    unit, budget = ("tokens", budget) if task.tokens else ("characters", None)
    width = ceil(max(budget or 1, *(length for length, _ in lengths)) / _BINS)
    end = width * ceil(max(budget or 1, *(length for length, _ in lengths)) / width)
    counts = [dict.fromkeys(_LENGTH_KINDS, 0) for _ in range(end // width)]
    for (length, kind), count in lengths.items():
        counts[max(length - 1, 0) // width][kind] += count
    bins = [(i * width + (i > 0), (i + 1) * width, kinds) for i, kinds in enumerate(counts)]
    return Histogram(unit, bins, max(sum(kinds.values()) for kinds in counts), end, budget)


def _lengths(task: TaskContents) -> Iterator[tuple[int, str]]:
    for problem_id, lengths in (task.tokens or task.characters).items():
        passed = task.tally.problems[problem_id].passed_bits
        truncated = task.truncated_bits[problem_id]
        for sample, length in lengths.items():
            if truncated >> sample & 1:
                yield length, "truncated"
            else:
                yield length, "passed" if passed >> sample & 1 else "other"


def _round_up(number: float) -> float:
    """Round up to an axis limit that divides into four round steps."""
    scale = 10.0 ** floor(log10(number))
    return next(step * scale for step in (1, 2, 4, 6, 8, 10) if step * scale >= number)
