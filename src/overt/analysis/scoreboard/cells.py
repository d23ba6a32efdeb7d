"""Works out one cell of a table: a run's score or amount on a task, or why it has none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from overt.analysis.formatting import describe_cost
from overt.analysis.intervals import Estimate, estimate
from overt.analysis.scoreboard.labels import Row
from overt.analysis.scoreboard.listed import ListedRun
from overt.analysis.scoreboard.metrics import PASS_AT_1, Metric
from overt.analysis.trials import TrialTally

Mark = Literal["best", "tied", "unranked", ""]

_OUT_OF_ROOM = ("length", "context", "max_steps", "max_cost", "time", "time_waiting")
"""The finish reasons of a sample, and the endings of an episode, that count as truncated."""


@dataclass(frozen=True)
class ScoreCell:
    """One row's value in one column."""

    run: ListedRun | None = None
    score: Estimate | None = None
    by_problem: dict[str, float] = field(default_factory=dict)
    amount: float | None = None
    """The value of a metric that is no score. It has no interval, and is not ranked."""
    gap: str = ""
    """A word for why there is no value. Empty if the row lacks the task."""
    reason: str = ""
    """A sentence for that gap, unless it needs none."""
    mark: Mark = ""
    """A paired test cannot tell `tied` from the best. `unranked` has other problems or data."""
    tokens: float | None = None
    """The tokens generated for a problem, over as many samples as the score draws."""
    dollars: float | None = None
    """What those samples cost."""

    @property
    def value(self) -> float | None:
        return self.score.value if self.score else self.amount


def task_cell(row: Row, task: str, metric: Metric) -> ScoreCell:
    if (run := row.run_with(task)) is None:
        failures = [r.failure for r in row.runs if r.run is None and r.task in ("", task)]
        return ScoreCell(gap="failed" if any(failures) else "not run" if failures else "")
    tally = run.tallies[task]
    problems, finished = tally.problems.values(), sum(map(tally.is_finished, tally.problems))
    is_generated = all(p.generated_bits.bit_count() == tally.wanted(p) for p in problems)
    if is_generated and not tally.scored_problems():
        if not metric.is_amount:
            reason = "there is no score, as no sample has a verdict"
            return ScoreCell(run, gap="not scored", reason=reason)
    elif finished < len(problems) and run.failure:  # The failure has a warning of its own.
        return ScoreCell(run, gap="failed")
    elif finished < len(problems):
        extent = f"only {finished:,} of {len(problems):,} problems are finished"
        return ScoreCell(run, gap="unfinished", reason=f"a partial score is left out, as {extent}")
    trials = tally.patches
    if metric.name == "reward" and isinstance(trials, TrialTally) and trials.rewards_are_verdicts:
        metric = PASS_AT_1  # Its summary leaves out a mean reward that only repeats this.
    if obstacle := metric.obstacle(tally):
        return ScoreCell(run, gap="n/a", reason=f"{metric.name} is unavailable: {obstacle}")
    if metric.is_amount:
        return _amount_cell(run, task, metric.name)
    summary, scores = run.summaries[task], metric.by_problem(tally)
    draws = 1 if metric.is_average else metric.k or summary["samples"] / summary["problems"]
    tokens, dollars = (_amount_cell(run, task, name).amount for name in ("tokens", "cost"))
    return ScoreCell(
        run,
        estimate(list(scores.values())),
        scores,
        tokens=tokens and tokens * draws,
        dollars=dollars and dollars * draws,
    )


def group_cell(whole: ScoreCell, ids: Collection[str]) -> ScoreCell:
    """Narrow a task's cell to the problems `ids`."""
    if not whole.score:
        return whole
    if not (scores := {id: whole.by_problem[id] for id in ids if id in whole.by_problem}):
        return ScoreCell(whole.run)
    return ScoreCell(whole.run, estimate(list(scores.values())), scores)


def _amount_cell(run: ListedRun, task: str, name: str) -> ScoreCell:
    summary = run.summaries[task]
    unknown = ScoreCell(run, gap="unknown")
    if name == "cost" and "partial_cost" in summary:
        return replace(unknown, reason=f"the whole cost is {describe_cost(summary)[0]}")
    amount = _per_sample(summary, name)
    if name == "tokens" and amount is not None and run.tallies[task].uncounted:
        return replace(unknown, reason="only some replies have a count of tokens")
    return unknown if amount is None else ScoreCell(run, amount=amount)


def _per_sample(summary: Mapping[str, Any], name: str) -> float | None:
    """Read an amount from the summary of a finished task. None if it is not known."""
    if name == "steps":
        return float(summary["steps"]["mean"]) if "steps" in summary else None
    if name == "truncated":
        ends = summary.get("endings", summary["finish_reasons"])
        is_known = sum(ends.values()) == summary["samples"] and "missing" not in ends
        total = sum(ends.get(end, 0) for end in _OUT_OF_ROOM) if is_known else None
    else:
        total = summary.get("cost") if name == "cost" else summary["tokens"]["completion"]
    return None if total is None else float(total / summary["samples"])
