"""A run's scores under the names that bigcode-evaluation-harness gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from overt.analysis.passk import Counts, pass_at_k, why_unavailable
from overt.analysis.tally import TaskTally, tally
from overt.records import Verdict
from overt.runs.store.run import Run

_KS = (1, 10, 100)


def metrics(run: Run) -> dict[str, dict[str, Any]]:
    """The scores of a finished run by task."""
    tallies = tally(run.record, run.completions(), run.verdicts())
    return {
        name: _task_metrics(run, name, task)
        for name, task in tallies.items()
        if task.record.metric != "none"
    }


def _task_metrics(run: Run, name: str, task: TaskTally) -> dict[str, Any]:
    counts = {id: problem.counts for id, problem in task.problems.items()}
    overall = _pass_rates(list(counts.values()))
    if name.startswith("pal-"):
        return _arithmetic(task, [v for v in run.verdicts() if v.task == name])
    if name == "quixbugs":
        each = {id: _pass_rates([problem]) for id, problem in counts.items()}
        return {**each, "all": overall, "num_correct": overall["pass@1"] * len(counts)}
    if name.startswith("apps-"):
        return _apps(counts, overall)
    return overall


def _pass_rates(counts: Sequence[Counts]) -> dict[str, float]:
    return {f"pass@{k}": pass_at_k(counts, k) for k in _KS if not why_unavailable(counts, k)}


def _arithmetic(task: TaskTally, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Accuracy by majority vote, or for a greedy task by the first program that gives an answer."""
    latest_first = sorted(verdicts, key=lambda verdict: -verdict.sample)
    right = {v.problem_id: v.status == "passed" for v in latest_first if v.answer is not None}
    if task.record.metric == "majority":
        right = {id: task.problems[id].majority_is_right for id in right}
    total = len(task.problems)
    return {"accuracy": sum(right.values()) / total, "num_failed_execution": total - len(right)}


def _apps(counts: Mapping[str, Counts], overall: dict[str, float]) -> dict[str, Any]:
    """APPS's metrics. `avg_accuracy` is null, as Overt stops at the first failing test."""
    single = all(problem.samples == 1 for problem in counts.values())
    return {
        "avg_accuracy": None,
        "strict_accuracy": overall["pass@1"] if single else None,
        "pass_at_k": None if single else overall,
    }
