"""Puts a table together: its rows, a column for each task and metric, and the remarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from overt.analysis.scoreboard.cells import ScoreCell, group_cell, task_cell
from overt.analysis.scoreboard.labels import TASKS, Label, Row, describe, make_rows, usual_headings
from overt.analysis.scoreboard.listed import ListedRun, variations
from overt.analysis.scoreboard.metrics import PASS_AT_1, Metric
from overt.analysis.scoreboard.ranking import means, ranked
from overt.analysis.scoreboard.remarks import Remarks, with_tasks
from overt.errors import InputError


@dataclass(frozen=True)
class ScoreColumn:
    """One metric of one task, with a cell for each row."""

    task: str | None
    """None for the mean over all tasks."""
    metric: Metric
    cells: Sequence[ScoreCell]
    group: tuple[str, str] | None = None
    """The field and its value, if the column covers only those problems of the task."""

    @property
    def subject(self) -> str:
        return f"{self.task} {'='.join(self.group)}" if self.group else self.task or "mean"

    @property
    def title(self) -> str:
        return f"{self.subject} {self.metric.label}"


@dataclass(frozen=True)
class Grid:
    """A board as it is printed: each line has its labels, then its cells with their metrics."""

    headings: Sequence[str]
    titles: Sequence[str]
    lines: Sequence[tuple[Sequence[Label], Sequence[tuple[ScoreCell, Metric]]]]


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
            return Grid(
                ["task", "metric"],
                [describe(row.labels) for row in self.rows],
                [
                    ([c.subject, c.metric.label], [(cell, c.metric) for cell in c.cells])
                    for c in self.columns
                ],
            )
        return Grid(
            list(self.rows[0].labels),
            [column.title for column in self.columns],
            [
                (list(row.labels.values()), [(c.cells[n], c.metric) for c in self.columns])
                for n, row in enumerate(self.rows)
            ],
        )


def make_board(
    runs: Sequence[ListedRun],
    metrics: Sequence[Metric] = (PASS_AT_1,),
    names: Sequence[str] = (),
    group_by: Sequence[str] | None = None,
) -> Board:
    """Score `runs`. `names` says what labels a row; `tasks` among them turns the table.

    `group_by` names the fields whose groups get columns. None takes those that the runs were given.
    """
    tasks = dict.fromkeys(task for run in runs for task in run.tasks)
    varying = {task: variations(runs, task) for task in tasks}
    headings = [name for name in names if name != TASKS]
    rows, cut_labels = make_rows(
        runs, headings or usual_headings(runs, [*chain(*varying.values())])
    )
    _refuse_unknown_groups(runs, group_by or ())
    remarks = Remarks(rows)
    remarks.add_failures()
    columns: list[ScoreColumn] = []
    for task in tasks:
        remarks.add_task(task, varying[task])
        wholes = [_column(rows, task, metric, remarks) for metric in metrics]
        columns += [*wholes, *_group_columns(wholes, _fields(runs, task, group_by))]
    for metric in metrics:
        _refuse_if_unavailable(metric, columns)
    columns = [column for column in columns if not _is_unavailable(column.cells)]
    # A grid's cells that have not started may hold a task that no column shows yet.
    knows_tasks = any(all(run.tasks for run in row.runs) for row in rows)
    for metric in metrics if len(tasks) > 1 and knows_tasks else ():
        of_tasks = [c.cells for c in columns if c.metric == metric and not c.group]
        cells = means(of_tasks) if len(of_tasks) == len(tasks) else []
        if any(cell.value is not None for cell in cells):
            columns.append(ScoreColumn(None, metric, cells))
    notes = [*with_tasks(remarks.notes), *cut_labels]
    return Board(rows, columns, with_tasks(remarks.warnings), notes, TASKS in names)


def _column(rows: Sequence[Row], task: str, metric: Metric, remarks: Remarks) -> ScoreColumn:
    cells = [task_cell(row, task, metric) for row in rows]
    titled = [(row.title, cell) for row, cell in zip(rows, cells, strict=True)]
    unsuited = (metric.unsuited(cell.run.tallies[task]) for cell in cells if cell.run)
    if not (_is_unavailable(cells) and all(unsuited)):
        remarks.warn_of_rows(task, ((title, cell.reason) for title, cell in titled))
    remarks.add_metric(task, metric, {title: c.run for title, c in titled if c.run and c.score})
    return ScoreColumn(task, metric, ranked(cells, task))


def _fields(runs: Sequence[ListedRun], task: str, group_by: Sequence[str] | None) -> list[str]:
    if group_by is None:
        entries = (run.setup(task).settings.get("group_by") for run in runs if task in run.tallies)
        group_by = [field for entry in entries if entry for field in entry.value or ()]
    return list(dict.fromkeys(group_by))


def _group_columns(wholes: Sequence[ScoreColumn], fields: Sequence[str]) -> Iterator[ScoreColumn]:
    """Split a task's scores by each of `fields`. Each run's own record says what a group holds."""
    task = wholes[0].task
    assert task
    records = [cell.run.tallies[task].record if cell.run else None for cell in wholes[0].cells]
    for field in fields:
        groups = [record.groups.get(field, {}) if record else {} for record in records]
        for group in dict.fromkeys(chain(*groups)):
            for whole in (column for column in wholes if not column.metric.is_amount):
                cells = list(map(group_cell, whole.cells, (ids.get(group, ()) for ids in groups)))
                yield ScoreColumn(task, whole.metric, ranked(cells, task), (field, group))


def _refuse_unknown_groups(runs: Sequence[ListedRun], fields: Sequence[str]) -> None:
    known = {field for run in runs for task in run.tallies.values() for field in task.record.groups}
    if unknown := [field for field in fields if field not in known]:
        raise InputError(
            f"no run has scores by {unknown[0]}",
            (f"pass one of {', '.join(sorted(known))}, or " if known else "")
            + "set group_by when you run or score a task of your own",
        )


def _is_unavailable(cells: Sequence[ScoreCell]) -> bool:
    """Whether the finished runs in a column all lack its metric."""
    gaps = {cell.gap for cell in cells}
    return "n/a" in gaps and "unknown" not in gaps and all(cell.value is None for cell in cells)


def _refuse_if_unavailable(metric: Metric, columns: Sequence[ScoreColumn]) -> None:
    """Refuse a metric that finished runs were asked for, and that none of them has."""
    cells = [cell for column in columns if column.metric == metric for cell in column.cells]
    if _is_unavailable(cells):
        reason = next(cell.reason for cell in cells if cell.gap == "n/a")
        more = f", or run with --n_samples {metric.k}" if "samples" in reason else ""
        raise InputError(reason, f"pass another --metric{more}")
