"""`Board`: each run's scores with their intervals, and which of them are best."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from overt.analysis.formatting import score_label
from overt.analysis.intervals import Estimate, estimate, paired_score
from overt.analysis.scoreboard.labels import (
    TASKS,
    Label,
    Row,
    describe,
    make_rows,
    usual_headings,
)
from overt.analysis.scoreboard.listed import ListedRun, variations
from overt.analysis.scoreboard.metrics import PASS_AT_1, Metric
from overt.analysis.scoreboard.remarks import Remarks
from overt.analysis.tally import TaskTally
from overt.errors import InputError

Mark = Literal["best", "tied", "unranked", ""]


@dataclass(frozen=True)
class ScoreCell:
    """One row's score in one column."""

    score: Estimate | None = None
    gap: str = ""
    """A word for why there is no score. Empty if the row lacks the task."""
    mark: Mark = ""
    """`tied` is not told from the best by a paired test. `unranked` has other problems or data."""
    tokens: float | None = None
    """The tokens generated for a problem, over as many samples as the metric draws."""


@dataclass(frozen=True)
class ScoreColumn:
    """One metric of one task, with a cell for each row."""

    task: str
    metric: Metric
    cells: Sequence[ScoreCell]

    @property
    def title(self) -> str:
        return f"{self.task} {score_label(self.metric.name)}"


@dataclass(frozen=True)
class Grid:
    """A board as it is printed: each line has its labels, then its cells."""

    headings: Sequence[str]
    titles: Sequence[str]
    lines: Sequence[tuple[Sequence[Label], Sequence[ScoreCell]]]


@dataclass(frozen=True)
class Board:
    """All that a table shows, in any format."""

    rows: Sequence[Row]
    columns: Sequence[ScoreColumn]
    warnings: Sequence[str]
    notes: Sequence[str]
    tasks_as_rows: bool

    @property
    def marks(self) -> set[Mark]:
        return {cell.mark for column in self.columns for cell in column.cells}

    def grid(self) -> Grid:
        if self.tasks_as_rows:
            lines = [([c.task, score_label(c.metric.name)], c.cells) for c in self.columns]
            return Grid(["task", "metric"], [describe(row.labels) for row in self.rows], lines)
        return Grid(
            list(self.rows[0].labels),
            [column.title for column in self.columns],
            [
                (list(row.labels.values()), [column.cells[n] for column in self.columns])
                for n, row in enumerate(self.rows)
            ],
        )


def make_board(
    runs: Sequence[ListedRun], metrics: Sequence[Metric] = (PASS_AT_1,), rows: Sequence[str] = ()
) -> Board:
    """Score `runs`. `rows` names what labels a row; `tasks` among them turns the table."""
    tasks = list(dict.fromkeys(task for run in runs for task in run.tallies))
    found = {task: variations(runs, task) for task in tasks}
    headings = [name for name in rows if name != TASKS]
    headings = headings or usual_headings(runs, [v for each in found.values() for v in each])
    made, cut_labels = make_rows(runs, headings)
    remarks = Remarks(made)
    failures = {row.title: run.failure for row in made for run in row.runs if run.failure}
    remarks.warn_of_rows(
        "", {t: f"the run failed: {why.rstrip('.')}" for t, why in failures.items()}
    )
    columns = []
    for task in tasks:
        remarks.add_task(task, found[task])
        columns += [_column(made, task, metric, remarks) for metric in metrics]
    for metric in metrics:
        _refuse_if_unavailable(
            metric, [column for column in columns if column.metric == metric], runs
        )
    return Board(made, columns, remarks.warnings, [*remarks.notes, *cut_labels], TASKS in rows)


def _column(rows: Sequence[Row], task: str, metric: Metric, remarks: Remarks) -> ScoreColumn:
    cells: list[ScoreCell] = []
    scored: dict[int, ListedRun] = {}
    scores: dict[int, dict[str, float]] = {}
    reasons: dict[str, str] = {}
    for number, row in enumerate(rows):
        if (run := row.holder(task)) is None:
            absent = [each for each in row.runs if each.run is None]
            gap = "failed" if any(each.failure for each in absent) else "not run"
            cells.append(ScoreCell(gap=gap if absent else ""))
            continue
        tally = run.tallies[task]
        gap, reason = _gap(tally, metric)
        if gap == "unfinished" and run.failure:  # The failure has a warning of its own.
            gap, reason = "failed", ""
        if gap:
            reasons[row.title] = reason
            cells.append(ScoreCell(gap=gap))
            continue
        scored[number], scores[number] = run, metric.by_problem(tally)
        score = estimate(list(scores[number].values()))
        cells.append(ScoreCell(score, tokens=_tokens(tally, metric)))
    remarks.warn_of_rows(task, reasons)
    remarks.add_metric(task, metric, {rows[number].title: run for number, run in scored.items()})
    marks = _marks(scores, {n: run.tallies[task] for n, run in scored.items()})
    return ScoreColumn(
        task, metric, [replace(c, mark=marks.get(n, "")) for n, c in enumerate(cells)]
    )


def _gap(task: TaskTally, metric: Metric) -> tuple[str, str]:
    """A word and a sentence for why `task` has no such score. Both are empty if it has one."""
    finished = sum(map(task.is_finished, task.problems))
    generated = (p.generated_bits.bit_count() == task.wanted(p) for p in task.problems.values())
    if not task.scored_problems() and all(generated):
        return "not scored", "there is no score, as no sample has a verdict"
    if finished < len(task.problems):
        extent = f"{finished:,} of {len(task.problems):,} problems are finished"
        return "unfinished", f"a partial score is left out, as only {extent}"
    if reason := metric.obstacle(task):
        return "n/a", f"{metric.name} is unavailable: {reason}"
    return "", ""


def _tokens(task: TaskTally, metric: Metric) -> float | None:
    if "completion" not in task.tokens:
        return None
    samples = sum(problem.counts.samples for problem in task.problems.values())
    return task.tokens["completion"] / samples * (metric.k or samples / len(task.problems))


def _marks(
    scores: Mapping[int, Mapping[str, float]], tallies: Mapping[int, TaskTally]
) -> dict[int, Mark]:
    """Rank the rows that hold the commonest set of problems, as only those can be paired."""
    terms = {n: (frozenset(each.problems), each.record.data_sha256) for n, each in tallies.items()}
    counts = Counter(terms.values())
    if len(terms) < 2:
        return {}
    ids, _ = common = max(counts, key=lambda each: (counts[each], len(each[0])))
    marks: dict[int, Mark] = {n: "unranked" for n in terms if terms[n] != common}
    paired = {n: [scores[n][id] for id in sorted(ids)] for n in terms if n not in marks}
    if len(paired) < 2:
        return dict.fromkeys(terms, "unranked")
    means = {n: round(sum(values) / len(values), 12) for n, values in paired.items()}
    top = max(means.values())
    best = {tuple(paired[n]) for n in paired if means[n] == top}
    for n, values in paired.items():
        if means[n] == top:
            marks[n] = "best"
        elif not all(paired_score(each, values).significant for each in best):
            marks[n] = "tied"
    return marks


def _refuse_if_unavailable(
    metric: Metric, columns: Sequence[ScoreColumn], runs: Sequence[ListedRun]
) -> None:
    """Refuse a metric that finished runs were asked for, and that none of them has."""
    cells = [cell for column in columns for cell in column.cells]
    if any(cell.score for cell in cells) or not any(cell.gap == "n/a" for cell in cells):
        return
    gaps = (_gap(tally, metric) for run in runs for tally in run.tallies.values())
    reason = next(reason for gap, reason in gaps if gap == "n/a")
    more = f", or run with --n_samples {metric.k}" if "samples" in reason else ""
    raise InputError(reason, f"pass another --metric{more}")
