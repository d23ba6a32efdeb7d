"""Lays out a run's charts. Positions are shares of an axis; charts.html draws them."""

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
    levels: list[float]
    """The scores that get a grid line, from 0 to the top of the chart."""


@dataclass(frozen=True)
class Histogram:
    """Output lengths, split by how the reply fared."""

    unit: str
    bins: list[tuple[int, int, dict[str, int]]]
    """The shortest and longest length of each bin, and its replies by kind."""
    tallest: int
    end: int
    budget: int | None


def curve(task: TaskTally) -> Curve | None:
    """Lay out the pass@k curve. There is none if some problem has only one sample."""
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
    return Curve(points, ticks, round_steps(0, max(score.high for _, _, score in points)))


def histogram(task: TaskContents, budget: int | None) -> Histogram | None:
    """Bin the replies by their tokens, or by their characters if no token count is known."""
    unit, budget = ("tokens", budget) if "tokens" in task.lengths else ("characters", None)
    if not (lengths := task.lengths.get(unit)):
        return None
    longest = max(budget or 1, *(length for length, _ in lengths))
    width = ceil(longest / _BINS)
    end = width * ceil(longest / width)
    counts = [dict.fromkeys(_LENGTH_KINDS, 0) for _ in range(end // width)]
    for (length, kind), count in lengths.items():
        counts[max(length - 1, 0) // width][kind] += count
    bins = [(i * width + (i > 0), (i + 1) * width, kinds) for i, kinds in enumerate(counts)]
    return Histogram(unit, bins, max(sum(kinds.values()) for kinds in counts), end, budget)


def round_steps(low: float, high: float) -> list[float]:
    """Space a few round numbers evenly, from `low` or below to `high` or above."""
    rough = (high - low) / 5
    unit = 10.0 ** floor(log10(rough))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
    return [n * step for n in range(floor(low / step), ceil(round(high / step, 9)) + 1)]
