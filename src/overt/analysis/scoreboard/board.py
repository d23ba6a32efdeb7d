"""Works out each run's scores with their intervals, and which of them are best."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from overt.analysis.formatting import score_label
from overt.analysis.intervals import Estimate, estimate, paired_score
from overt.analysis.scoreboard.labels import TASKS, Label, Row, describe, make_rows, usual_headings
from overt.analysis.scoreboard.listed import ListedRun, variations
from overt.analysis.scoreboard.metrics import PASS_AT_1, Metric
from overt.analysis.scoreboard.remarks import Remarks, with_tasks
from overt.analysis.summary import problem_scores
from overt.errors import InputError

Mark = Literal["best", "tied", "unranked", ""]


@dataclass(frozen=True)
class ScoreCell:
    """One row's score in one column."""

    run: ListedRun | None = None
    score: Estimate | None = None
    by_problem: dict[str, float] = field(default_factory=dict)
    gap: str = ""
    """A word for why there is no score. Empty if the row lacks the task."""
    reason: str = ""
    """A sentence for that gap, unless it needs none."""
    mark: Mark = ""
    """A paired test cannot tell `tied` from the best. `unranked` has other problems or data."""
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
    runs: Sequence[ListedRun], metrics: Sequence[Metric] = (PASS_AT_1,), names: Sequence[str] = ()
) -> Board:
    """Score `runs`. `names` says what labels a row; `tasks` among them turns the table."""
    tasks = dict.fromkeys(task for run in runs for task in run.tallies)
    varying = {task: variations(runs, task) for task in tasks}
    headings = [name for name in names if name != TASKS]
    rows, cut_labels = make_rows(
        runs, headings or usual_headings(runs, [*chain(*varying.values())])
    )
    remarks = Remarks(rows)
    failures = {row.title: run.failure for row in rows for run in row.runs if run.failure}
    remarks.warn_of_rows(
        "", ((title, f"the run failed: {why.rstrip('.')}") for title, why in failures.items())
    )
    columns = []
    for task in tasks:
        remarks.add_task(task, varying[task])
        columns += [_column(rows, task, metric, remarks) for metric in metrics]
    for metric in metrics:
        _refuse_if_unavailable(metric, columns)
    notes = [*with_tasks(remarks.notes), *cut_labels]
    return Board(rows, columns, with_tasks(remarks.warnings), notes, TASKS in names)


def _column(rows: Sequence[Row], task: str, metric: Metric, remarks: Remarks) -> ScoreColumn:
    cells = [_cell(row, task, metric) for row in rows]
    scored = {n: cell.run for n, cell in enumerate(cells) if cell.run and cell.score}
    remarks.warn_of_rows(task, ((rows[n].title, cell.reason) for n, cell in enumerate(cells)))
    remarks.add_metric(task, metric, {rows[n].title: run for n, run in scored.items()})
    for n, mark in _marks(cells, scored, task).items():
        cells[n] = replace(cells[n], mark=mark)
    return ScoreColumn(task, metric, cells)


def _cell(row: Row, task: str, metric: Metric) -> ScoreCell:
    if (run := row.run_with(task)) is None:
        failures = [listed.failure for listed in row.runs if listed.run is None]
        return ScoreCell(gap="failed" if any(failures) else "not run" if failures else "")
    tally = run.tallies[task]
    problems, finished = tally.problems.values(), sum(map(tally.is_finished, tally.problems))
    is_generated = all(p.generated_bits.bit_count() == tally.wanted(p) for p in problems)
    if is_generated and not tally.scored_problems():
        reason = "there is no score, as no sample has a verdict"
        return ScoreCell(run, gap="not scored", reason=reason)
    if finished < len(problems) and run.failure:  # The failure has a warning of its own.
        return ScoreCell(run, gap="failed")
    if finished < len(problems):
        extent = f"only {finished:,} of {len(problems):,} problems are finished"
        return ScoreCell(run, gap="unfinished", reason=f"a partial score is left out, as {extent}")
    if obstacle := metric.obstacle(tally):
        return ScoreCell(run, gap="n/a", reason=f"{metric.name} is unavailable: {obstacle}")
    tokens, samples = None, sum(problem.counts.samples for problem in problems)
    if "completion" in tally.tokens:
        tokens = tally.tokens["completion"] / samples * (metric.k or samples / len(problems))
    scores = problem_scores(tally, [metric.k] if metric.k else [])[metric.name]
    return ScoreCell(run, estimate(list(scores.values())), scores, tokens=tokens)


def _marks(cells: Sequence[ScoreCell], scored: dict[int, ListedRun], task: str) -> dict[int, Mark]:
    """Rank the rows that hold the commonest set of problems, as only those can be paired."""
    if len(scored) < 2:
        return {}
    terms = {
        n: (frozenset(cells[n].by_problem), run.tallies[task].record.data_sha256)
        for n, run in scored.items()
    }
    counts = Counter(terms.values())
    ids, _ = common = max(counts, key=lambda term: (counts[term], len(term[0])))
    marks: dict[int, Mark] = dict.fromkeys(terms, "unranked")
    paired = {
        n: [cells[n].by_problem[id] for id in sorted(ids)] for n in terms if terms[n] == common
    }
    if len(paired) < 2:
        return marks
    means = {n: round(sum(values) / len(values), 12) for n, values in paired.items()}
    top = max(means.values())
    leaders = {tuple(paired[n]) for n in paired if means[n] == top}
    for n, values in paired.items():
        tests = (paired_score(leader, values).significant for leader in leaders)
        marks[n] = "best" if means[n] == top else "" if all(tests) else "tied"
    return marks


def _refuse_if_unavailable(metric: Metric, columns: Sequence[ScoreColumn]) -> None:
    """Refuse a metric that finished runs were asked for, and that none of them has."""
    cells = [cell for column in columns if column.metric == metric for cell in column.cells]
    reasons = [cell.reason for cell in cells if cell.gap == "n/a"]
    if reasons and not any(cell.score for cell in cells):
        more = f", or run with --n_samples {metric.k}" if "samples" in reasons[0] else ""
        raise InputError(reasons[0], f"pass another --metric{more}")
