"""Marks the best scores of a column, and takes the mean of a row's scores over the tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import fsum, hypot
from operator import sub

from overt.analysis.intervals import Estimate, estimate_difference, paired_score
from overt.analysis.scoreboard.cells import Mark, ScoreCell
from overt.run_record import TaskRecord

_SURE = 2.72
"""Random signs sum this many deviations from 0 with p below 0.05, by Hoeffding's inequality."""


def ranked(cells: Sequence[ScoreCell], task: str) -> list[ScoreCell]:
    """Mark a column's cells. Only those with the commonest set of problems can be paired."""
    terms = {
        n: (frozenset(cell.by_problem), _data_of(cell.run.tallies[task].record))
        for n, cell in enumerate(cells)
        if cell.run and cell.score
    }
    counts = Counter(terms.values())
    common = max(counts, key=lambda term: (counts[term], len(term[0])), default=None)
    paired = [n for n in terms if terms[n] == common]
    return _marked(cells, {n: [cells[n]] for n in paired})


def _data_of(task: TaskRecord) -> object:
    """An imported job knows only its own tasks, so their digests stand for Harbor's data set."""
    if task.harbor:
        return frozenset(setup.digest for setup in task.harbor.problems.values())
    return task.data_sha256


def means(columns: Sequence[Sequence[ScoreCell]]) -> list[ScoreCell]:
    """Give each row's mean over `columns`, one for each task, unless it lacks a value in one."""
    rows = list(zip(*columns, strict=True))
    cells = [_mean(row) for row in rows]
    paired = {
        n: row
        for n, row in enumerate(rows)
        if cells[n].score and all(cell.mark != "unranked" for cell in row)
    }
    return _marked(cells, paired)


def _marked(
    cells: Sequence[ScoreCell], paired: Mapping[int, Sequence[ScoreCell]]
) -> list[ScoreCell]:
    """Rank the cells whose numbers `paired` maps to their tasks' cells. A lone one gets no mark."""
    values = {n: round(cell.score.value, 12) for n, cell in enumerate(cells) if cell.score}
    marks: dict[int, Mark] = dict.fromkeys(values if len(values) > 1 else (), "unranked")
    if len(paired) > 1:
        top = max(values[n] for n in paired)
        leaders = {  # Those with the same outcomes are tested once.
            tuple(frozenset(cell.by_problem.items()) for cell in row): row
            for n, row in paired.items()
            if values[n] == top
        }
        for n, row in paired.items():
            is_worse = (_is_worse(row, leader) for leader in leaders.values())
            marks[n] = "best" if values[n] == top else "" if all(is_worse) else "tied"
    return [replace(cell, mark=marks.get(n, "")) for n, cell in enumerate(cells)]


def _is_worse(row: Sequence[ScoreCell], leader: Sequence[ScoreCell]) -> bool:
    """Whether the interval of the paired difference, averaged over the tasks, lies below 0."""
    return _mean_estimate(list(map(_difference, leader, row)), row).high < 0


def _difference(a: ScoreCell, b: ScoreCell) -> Estimate:
    """Estimate B minus A as `paired_score` does, without its slow test where that is sure."""
    before, after = [a.by_problem[id] for id in b.by_problem], [*b.by_problem.values()]
    steps = list(map(sub, after, before))
    difference = estimate_difference(steps)
    if difference.low <= 0 <= difference.high or abs(fsum(steps)) > _SURE * hypot(*steps):
        return difference
    return paired_score(before, after).estimate


def _mean(row: Sequence[ScoreCell]) -> ScoreCell:
    if any(cell.value is None for cell in row):
        return ScoreCell(gap="unknown" * any(cell.gap == "unknown" for cell in row))
    scores = [cell.score for cell in row if cell.score]
    return ScoreCell(
        score=_mean_estimate(scores, row) if scores else None,
        amount=_mean_if_known([cell.amount for cell in row]),
        tokens=_mean_if_known([cell.tokens for cell in row]),
        dollars=_mean_if_known([cell.dollars for cell in row]),
    )


def _mean_if_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if len(known) == len(values) else None


def _mean_estimate(estimates: Sequence[Estimate], row: Sequence[ScoreCell]) -> Estimate:
    """Average one estimate for each task of `row`, adding their margins in quadrature (MOVER).

    Tasks that share problems, as HumanEval and HumanEval+ do, err together. So their margins are
    simply added, which allows for any correlation.
    """
    families = _families([cell.by_problem for cell in row])

    def margin(of_task: Sequence[float]) -> float:
        return hypot(*(fsum(of_task[n] for n in family) for family in families)) / len(row)

    mean = fsum(value for value, _, _ in estimates) / len(row)
    below = margin([value - low for value, low, _ in estimates])
    above = margin([high - value for value, _, high in estimates])
    return Estimate(mean, mean - below, mean + above)


def _families(tasks: Sequence[Mapping[str, float]]) -> list[list[int]]:
    """Group the numbers of the tasks that are linked by problems with the same id."""
    families: list[list[int]] = []
    for n, ids in enumerate(tasks):
        linked = [f for f in families if any(not ids.keys().isdisjoint(tasks[m]) for m in f)]
        families = [f for f in families if f not in linked]
        families.append([n, *(m for family in linked for m in family)])
    return families
