"""The page of a comparison."""

from collections import Counter
from math import ceil
from typing import Any

from overt.analysis.comparison import Comparison, TaskComparison, shared_problems
from overt.analysis.differences import BEARINGS
from overt.analysis.formatting import LEFT_OVER, limits_reached
from overt.analysis.report.contents import TaskContents, read_contents
from overt.analysis.report.html import render
from overt.analysis.report.run_page import ProblemRow, problem_row
from overt.analysis.run_data import RunData, subject
from overt.analysis.summary import summarize_tallies

_CHANGES = ("lost", "gained", "worse", "better", "same")


def comparison_page(comparison: Comparison, a: RunData, b: RunData) -> str:
    """The scores, the differences, and each problem with both runs' samples side by side."""
    first, second = read_contents(a), read_contents(b)
    tasks = []
    for task in comparison.tasks:
        old, new = first[task.task_a], second[task.task_b]
        cautions = [*task.notes, *_cautions("A", a, old), *_cautions("B", b, new)]
        tasks.append({**_task(task, old, new), "cautions": cautions})
    return render(
        "comparison.html",
        title=f"{a.path.resolve().name} → {b.path.resolve().name}",
        subjects=(subject(a.record), subject(b.record)),
        comparison=comparison,
        tasks=tasks,
        bearings=BEARINGS,
        left_over=LEFT_OVER,
    )


def _cautions(side: str, run: RunData, task: TaskContents) -> list[str]:
    name = task.tally.record.name
    summary = summarize_tallies(run.record, {name: task.tally})["tasks"][name]
    return [f"In {side}, {caution}" for caution in limits_reached(summary)]


def _task(task: TaskComparison, a: TaskContents, b: TaskContents) -> dict[str, Any]:
    problems = shared_problems(a.tally, b.tally)
    rows = {name: (problem_row(a, name), problem_row(b, name)) for name in problems}
    changes = {name: _change(*sides) for name, sides in rows.items()}
    counts = Counter(changes.values())
    causes = task.attribution.causes if task.attribution else ()
    scores = [*task.scores.values(), *(c.scores["pass@1"] for c in causes if c.scores)]
    return {
        "result": task,
        "language": a.tally.record.language,
        "reach": ceil(20 * max(max(-score.low, score.high) for score in scores)) / 20,
        "rows": [
            (name, changes[name], *rows[name])
            for name in sorted(rows, key=lambda name: _CHANGES.index(changes[name]))
        ],
        "changes": {change: counts[change] for change in _CHANGES},
    }


def _change(a: ProblemRow, b: ProblemRow) -> str:
    if bool(a.passed) != bool(b.passed):
        return "lost" if a.passed else "gained"
    before, after = a.passed / a.samples, b.passed / b.samples
    return "same" if before == after else "better" if after > before else "worse"
