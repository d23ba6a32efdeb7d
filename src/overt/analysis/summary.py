"""The content of `summary.json`. docs/summary.md lists its keys."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import fsum
from typing import Any, get_args

from overt.analysis.intervals import estimate
from overt.analysis.passk import problem_pass_at_k, usual_ks, why_unavailable
from overt.analysis.tally import STATUSES, TOKEN_KINDS, Spending, TaskTally
from overt.analysis.trials import TrialTally
from overt.records import FinishReason
from overt.run_record import RunRecord
from overt.settings.layers import Entry

_WITH_THINKING_BUDGET = ("torch", "jax", "tensorflow", "vllm", "anthropic")
_EXPECTED_K = (5, 10, 100)
"""Readers expect pass@k for these k, so a summary that lacks one says why."""


def summarize(record: RunRecord, tasks: Mapping[str, TaskTally]) -> dict[str, Any]:
    """Scores and counts for each task.

    While a sample is pending its task has no `pass@1`, so that no script can take an unfinished
    score for the real one. The scores of the finished samples are then under `provisional`.
    """
    summaries = {name: summarize_task(record, task) for name, task in tasks.items()}
    tokens = _token_totals([task.tokens for task in tasks.values()])
    spent = _spent([task.spending for task in tasks.values()])
    return {"format": record.format, "tasks": summaries, "tokens": tokens, **spent}


def problem_scores(task: TaskTally, ks: Iterable[int]) -> dict[str, dict[str, float]]:
    """For each kind of score that `task` has, its value on each scored problem."""
    problems = task.scored_problems()
    counts = {"pass": {name: problem.counts for name, problem in problems.items()}}
    if task.has_base:
        counts["base_pass"] = {name: problem.base_counts for name, problem in problems.items()}
    scores = {
        f"{kind}@{k}": {
            name: problem_pass_at_k(count, k)
            for name, count in counts[kind].items()
            if count.samples >= k
        }
        for k in ks
        for kind in counts
    }
    if task.record.metric == "majority":
        scores["majority"] = {name: float(p.majority_is_right) for name, p in problems.items()}
    if isinstance(task.patches, TrialTally) and (rewards := task.patches.mean_rewards()):
        scores["reward"] = rewards
    return scores


def summarize_task(record: RunRecord, task: TaskTally) -> dict[str, Any]:
    """One task's entry in the summary of the run that `record` describes."""
    generation_only = record.settings_of(task.record.name).get("generation_only")
    scoring = task.record.metric != "none" and not (generation_only and generation_only.value)
    problems = task.problems.values()
    wanted = [task.wanted(problem) for problem in problems]
    generated = sum(problem.generated_bits.bit_count() for problem in problems)
    scored = task.statuses.total()
    to_retry = sum(problem.to_retry for problem in problems)
    finished = scored - to_retry if scoring else generated
    summary: dict[str, Any] = {"problems": len(problems), "samples": sum(wanted)}
    if task.turns > 1:
        summary |= {"turns": task.turns, "to_retry": to_retry, "outgrown": task.outgrown}
        summary["cut_off_earlier"] = task.cut_off_earlier
    if task.redrawn:
        summary["redrawn"] = task.redrawn
    if errors := task.reference_errors:
        summary["reference_errors"] = {id: errors[id] for id in task.problems if id in errors}
    if scored - to_retry == sum(wanted) > 0:
        summary |= _scores(task, is_final=True)
    elif scored:
        summary["provisional"] = _scores(task, is_final=False)
    return summary | {
        "total_problems": task.record.total_problems,
        "partial": len(problems) < task.record.total_problems,
        "samples_per_problem": {"min": min(wanted, default=0), "max": max(wanted, default=0)},
        "generated": generated,
        "scored": scored,
        "pending": sum(wanted) - finished,
        "passed": task.statuses["passed"],
        "solved": sum(problem.passed > 0 for problem in problems),
        "statuses": _in_order(task.statuses, STATUSES),
        "finish_reasons": _in_order(task.finish_reasons, get_args(FinishReason)),
        "ran_out_reasoning": _in_order(task.ran_out_reasoning, get_args(FinishReason)),
        "tokens": _token_totals([task.tokens]),
        **_spent([task.spending]),
        **(task.patches.summary(record.settings_of(task.record.name)) if task.patches else {}),
        **task.published.summary(),
        **_length_limits(record.settings_of(task.record.name), task),
        "broken_references": [p for p in task.record.broken_references if p in task.problems],
        **task.record.model_dump(
            mode="json", include={"edition", "failed_references", "notes"}, exclude_defaults=True
        ),
    }


def _token_totals(counts: Sequence[Counter[str]]) -> dict[str, int | None]:
    """None for a kind of token that no sample counts, as in most imported files."""
    known = {kind: [count[kind] for count in counts if kind in count] for kind in TOKEN_KINDS}
    return {kind: sum(numbers) if numbers else None for kind, numbers in known.items()}


def _spent(parts: Sequence[Spending]) -> dict[str, Any]:
    """The cached tokens and the cost, if known. Only a cost of every reply is given as `cost`."""
    cached = [part.cached_tokens for part in parts if part.cached_tokens is not None]
    spent: dict[str, Any] = {"cached_tokens": sum(cached)} if cached else {}
    priced, replies = sum(p.priced_replies for p in parts), sum(p.replies for p in parts)
    dollars = round(float(sum(part.dollars for part in parts)), 10)
    if 0 < priced < replies:
        spent["partial_cost"] = {"dollars": dollars, "replies": priced, "of": replies}
    elif priced:
        spent["cost"] = dollars
    return spent


def _length_limits(settings: Mapping[str, Entry], task: TaskTally) -> dict[str, Any]:
    """What the advice on samples that were cut off depends on, if there are any."""
    limits: dict[str, Any] = {}
    if task.finish_reasons["length"] and "server_max_tokens" in settings:
        limits["server_max_tokens"] = settings["server_max_tokens"].value
    if task.ran_out_reasoning.total():
        backend, beams = (
            settings.get(name, Entry(None)).value for name in ("backend", "num_beams")
        )
        limits["takes_thinking_budget"] = backend in _WITH_THINKING_BUDGET and beams in (1, None)
    return limits


def _scores(task: TaskTally, *, is_final: bool) -> dict[str, Any]:
    """Give the scores of the scored problems. Final ones are also given by group and by turn."""
    problems = task.scored_problems()
    counts = [problem.counts for problem in problems.values()]
    scores = problem_scores(task, usual_ks(min(count.samples for count in counts)))
    reasons = {f"pass@{k}": why for k in _EXPECTED_K if (why := why_unavailable(counts, k))}
    entries = _scores_over(problems, scores) | {"unavailable": reasons}
    if not is_final:
        return entries
    for kind, groups in task.record.groups.items():
        entries[f"by_{kind}"] = {group: _scores_over(ids, scores) for group, ids in groups.items()}
    passable = [id for id in problems if id not in task.record.failed_references]
    if 0 < len(passable) < len(problems):
        entries["without_failed_references"] = _scores_over(passable, scores)
    if task.turns > 1:
        by_turn = map(task.scores_after, range(1, task.turns + 1))
        entries["pass@1_by_turn"] = [fsum(shares.values()) / len(shares) for shares in by_turn]
    return entries


def _scores_over(ids: Collection[str], scores: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
    """Estimate each of `scores` on the problems `ids`."""
    estimates = {name: estimate([shares[id] for id in ids]) for name, shares in scores.items()}
    return {
        "problems": len(ids),
        **{name: score.value for name, score in estimates.items()},
        "intervals": {name: [score.low, score.high] for name, score in estimates.items()},
    }


def _in_order(counts: Counter[str], order: Iterable[str]) -> dict[str, int]:
    """A fixed order keeps the file the same whichever sample finished first."""
    return {name: counts[name] for name in (*order, *sorted(counts)) if counts[name]}
