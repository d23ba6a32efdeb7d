"""Formats numbers and cautions, so that the terminal, reports and tables word them alike."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overt.analysis.intervals import Estimate, PairedScore
from overt.errors import some_of
from overt.run_record import RunRecord

LEFT_OVER = "changes that act only together, those not tried, and the luck of sampling"

_NOTABLE_SHARE = 0.02
"""The share of a task's samples from which truncation or timeouts get a caution."""
_MOST_CAUSES = 5
_CAUSE_LINES, _CAUSE_CHARACTERS = 4, 400


def percent(share: float) -> str:
    """Write a share with one decimal, or two where one would round to 0 or 100: `0.03%`."""
    return f"{100 * share:.{2 if 0 < min(share, 1 - share) < 0.0005 else 1}f}%"


def points(difference: float) -> str:
    """Write a difference of two shares in signed percentage points: `-7.3`."""
    if abs(difference) < 0.00005:
        return "0.0"
    return f"{100 * difference:+.{2 if abs(difference) < 0.0005 else 1}f}"


def judgement(score: PairedScore) -> str:
    """Say whether a difference is significant: `more than noise, p = 0.0005`."""
    p_value = "p < 0.0001" if score.p_value < 0.0001 else f"p = {score.p_value:.2g}"
    return f"{'more than' if score.significant else 'within'} noise, {p_value}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_cost(summary: Mapping[str, Any]) -> list[str]:
    """Put the cost of a task or a run in words. The list is empty if it is unknown."""
    if part := summary.get("partial_cost"):
        known = f"known for {part['replies']:,} of {part['of']:,} replies"
        return [f"at least {_dollars(part['dollars'])} ({known})"]
    return [_dollars(summary["cost"])] if "cost" in summary else []


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def shortened(text: str, most: int) -> str:
    """Replace the middle of `text` with dots, if it has more than `most` characters."""
    head, tail = (most - 3) // 2, (most - 2) // 2
    return text if len(text) <= most else f"{text[:head]}...{text[-tail:]}"


def subject(record: RunRecord) -> str:
    """Name what a run scored: a model, a samples file or the reference solutions."""
    if record.model:
        return record.model.name
    if imported := [t.harbor.model for t in record.tasks.values() if t.harbor and t.harbor.model]:
        return imported[0]
    return Path(record.samples_file).name if record.samples_file else "Reference solutions"


def score_label(name: str) -> str:
    """Turn a score's key in `summary.json` into its name for readers."""
    if name.startswith("base_"):
        return f"{name.removeprefix('base_')}, base tests"
    return {"majority": "majority vote", "reward": "mean reward"}.get(name, name)


def estimates_of(task: Mapping[str, Any]) -> dict[str, Estimate]:
    """Read the scores in a task's summary, final or provisional."""
    scores = task.get("provisional", task)
    intervals = scores.get("intervals", {})
    return {name: Estimate(scores[name], *interval) for name, interval in intervals.items()}


def group_scores(task: Mapping[str, Any]) -> dict[str, dict[str, tuple[Estimate, int]]]:
    """Read each group's pass@1 and number of problems, under headings such as `by library`."""
    return {
        key.replace("_", " "): {
            name: (estimates_of(group)["pass@1"], group["problems"])
            for name, group in groups.items()
        }
        for key, groups in task.items()
        if key.startswith("by_")
    }


def extent(task: Mapping[str, Any]) -> str:
    """Say how large a task's run is: `10 of 164 problems, 20 samples each`."""
    problems = counted(task["problems"], "problem")
    if task["partial"]:
        problems = f"{task['problems']:,} of {counted(task['total_problems'], 'problem')}"
    fewest, most = task["samples_per_problem"]["min"], task["samples_per_problem"]["max"]
    samples = counted(most, "sample") if fewest == most else f"{fewest:,} to {most:,} samples"
    turns = f", up to {task['turns']:,} turns" if "turns" in task else ""
    return f"{problems}, {samples} each{turns}"


def cautions(task: Mapping[str, Any]) -> list[str]:
    """List what a reader must know before quoting the score in a task's summary."""
    sentences = []
    if task["pending"]:
        counting = "and not counted as wrong"
        if task.get("to_retry"):
            counting = f"of which {task['to_retry']:,} have failed so far and will try again"
        advice = "The same command again resumes the run."
        if task.get("trials", {}).get("imported"):
            advice = "Have Harbor run those trials again, and score the job anew."
        sentences.append(
            f"Unfinished: {task['pending']:,} of {counted(task['samples'], 'sample')} pending, "
            f"{counting}. {advice}"
        )
    if task.get("outgrown"):
        sentences.append(
            f"{counted(task['outgrown'], 'conversation')} outgrew the context, and ended early as "
            "failed, with the status context. A conversation is never cut."
        )
    if redrawn := task.get("redrawn"):
        sentences.append(
            f"{counted(redrawn, 'sample')} that had been cut off could not go on, and had to be "
            "drawn anew. That favours short replies; a new --output gives an unbiased score."
        )
    if blocked := task["finish_reasons"].get("content_filter"):
        sentences.append(
            f"The provider blocked {blocked:,} of {counted(task['generated'], 'sample')}, with the "
            "finish reason content_filter. Each counts as wrong."
        )
    if task["partial"] and task["scored"]:
        sentences.append(
            f"Partial: this score covers {task['problems']:,} of the benchmark's "
            f"{task['total_problems']:,} problems."
        )
    if broken := task["broken_references"]:
        sentences.append(
            "The benchmark's own solution or tests are broken on "
            f"{counted(len(broken), 'problem')}: {some_of(broken, 5)}."
        )
    failed = task.get("failed_references", {})
    if "endings" in task:
        sentences += describe_unsound_instances(failed, is_harbor="trials" in task)
    else:
        sentences += describe_failed_references(failed)
    sentences += _reference_errors(task)
    if rest := task.get("without_failed_references"):
        sentences.append(
            f"Those problems stay in the score. On the other {rest['problems']:,}, pass@1 is "
            f"{percent(rest['pass@1'])}."
        )
    return [*sentences, *task.get("notes", ()), *limits_reached(task)]


def _reference_errors(task: Mapping[str, Any]) -> list[str]:
    """Say why each reference failed in a run of them, unless `failed_references` does."""
    by_cause: dict[str, list[str]] = {}
    for id, error in task.get("reference_errors", {}).items():
        if id not in task.get("failed_references", {}):
            lines = list(filter(None, map(str.strip, error["output"].splitlines())))
            cause = shortened(" | ".join(lines[-_CAUSE_LINES:]), _CAUSE_CHARACTERS)
            by_cause.setdefault(f"({error['status']}): {cause}".rstrip(": "), []).append(id)
    causes = list(by_cause.items())
    sentences = [
        f"The reference of {some_of(ids, 5)} did not pass {cause}"
        for cause, ids in causes[:_MOST_CAUSES]
    ]
    if rest := [id for _, ids in causes[_MOST_CAUSES:] for id in ids]:
        sentences.append(f"Nor did that of {some_of(rest, 5)}; summary.json has each cause.")
    return sentences


def describe_failed_references(failed: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Name the problems whose reference failed: first any that should have passed."""
    sentences = []
    if odd := [f"{id} ({why['reason']})" for id, why in failed.items() if not why["expected"]]:
        sentences.append(
            "The environment may be broken, which lowers the score. The reference solution should "
            f"pass, but fails here, on {counted(len(odd), 'problem')}: {some_of(odd, 5)}."
        )
    by_reason: dict[str, list[str]] = {}
    for id, why in failed.items():
        if why["expected"]:
            by_reason.setdefault(why["reason"], []).append(id)
    if known := [f"{', '.join(ids)} ({reason})" for reason, ids in by_reason.items()]:
        count = counted(sum(map(len, by_reason.values())), "problem")
        sentences.append(f"The reference solution cannot pass here on {count}: {'; '.join(known)}.")
    return sentences


def describe_unsound_instances(
    failed: Mapping[str, Mapping[str, Any]], *, is_harbor: bool = False
) -> list[str]:
    """Name the problems of a task in workspaces on which a verdict says nothing of the agent."""
    solution, work = (
        ("the reference solution", "work") if is_harbor else ("the gold patch", "patch")
    )
    cannot_fail = [id for id, why in failed.items() if why.get("cannot_fail")]
    cannot_pass = [f"{id} ({why['reason']})" for id, why in failed.items() if id not in cannot_fail]
    kinds = [
        (f"cannot pass here, as {solution} fails", cannot_pass),
        (f"cannot fail here, as the tests pass with no {work}", cannot_fail),
    ]
    return [
        f"{counted(len(names), 'problem')} {what}: {some_of(names, 5)}."
        for what, names in kinds
        if names
    ]


def _unfinished_reasoning(task: Mapping[str, Any]) -> list[str]:
    ended = task["ran_out_reasoning"]
    if not ended:
        return []
    remedies = [_more_tokens(task) if "length" in ended else "A longer context"]
    if task["takes_thinking_budget"]:
        remedies.append("a --thinking_budget that leaves room for the answer,")
    return [
        f"{sum(ended.values()):,} of {counted(task['generated'], 'sample')} ran out of tokens "
        f"while still reasoning, and so gave no answer. {', or '.join(remedies)} would help."
    ]


def _more_tokens(task: Mapping[str, Any]) -> str:
    if cap := task.get("server_max_tokens"):
        return f"The server caps each reply at {cap:,} tokens. Raising that limit on the server"
    return "A larger --max_new_tokens"


def limits_reached(task: Mapping[str, Any]) -> list[str]:
    """Give a caution for each limit that enough samples hit to lower the score."""
    finishes = Counter(task["finish_reasons"]) - Counter(task["ran_out_reasoning"])
    statuses, where = task["statuses"], " in their tests" if "patches" in task else ""
    limits = [
        (finishes.get("length", 0), "ran out of tokens", _more_tokens(task)),
        (finishes.get("context", 0), "did not fit the context", "A longer context or --max_length"),
        (
            statuses.get("timeout", 0),
            f"timed out{where}",
            "A larger --timeout, which only re-scores,",
        ),
        (statuses.get("memory", 0), f"ran out of memory{where}", "A larger --memory_mb"),
    ]
    could_rise = task["passed"] < task["scored"]
    sentences = _unfinished_reasoning(task)
    if (earlier := task.get("cut_off_earlier")) and earlier >= _NOTABLE_SHARE * task["generated"]:
        sentences.append(
            f"{counted(earlier, 'earlier turn')} ran out of tokens, which may be hurting the "
            f"scores by turn. {_more_tokens(task)} would tell."
        )
    return sentences + [
        f"{count:,} of {counted(task['generated'], 'sample')} {what}, which may be hurting the "
        f"score. {remedy} would tell."
        for count, what, remedy in limits
        if could_rise and count >= _NOTABLE_SHARE * task["generated"]
    ]
