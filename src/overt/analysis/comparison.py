"""Compares two runs: their scores, the problems that they solve, and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from overt.analysis.differences import (
    Difference,
    Setup,
    batch_invariance,
    differences,
    in_order,
    prompt_difference,
)
from overt.analysis.formatting import counted
from overt.analysis.intervals import PairedScore, paired_score
from overt.analysis.passk import usual_ks
from overt.analysis.patch_wording import score_caveats
from overt.analysis.summary import problem_scores
from overt.analysis.tally import FIRST_TURN, RunData, TaskTally, tallies_of
from overt.errors import InputError
from overt.run_record import RunRecord, TaskRecord
from overt.settings.layers import as_json


@dataclass(frozen=True)
class Cause:
    """One difference between the runs, and its effect when it alone is applied to A."""

    name: str
    change: str
    scores: Mapping[str, PairedScore]
    """A's scores without and with the change. Empty if it was not tried; `note` says why."""
    run: str | None = None
    """The folder that holds the trial."""
    note: str = ""


@dataclass(frozen=True)
class Attribution:
    """The causes, largest first, and for each score the difference that they do not explain."""

    causes: Sequence[Cause]
    left_over: Mapping[str, float]


@dataclass(frozen=True)
class TaskComparison:
    """A task of A against its counterpart in B, over the problems that both have finished."""

    task_a: str
    task_b: str
    problems: int
    scores: Mapping[str, PairedScore]
    gained: Sequence[str]
    """The problems that some sample of B solves, and none of A."""
    lost: Sequence[str]
    differences: Sequence[Difference]
    notes: Sequence[str]
    attribution: Attribution | None = None

    @property
    def title(self) -> str:
        return self.task_a if self.task_a == self.task_b else f"{self.task_a} -> {self.task_b}"

    @property
    def verdict(self) -> str:
        """One sentence on whether pass@1 differs by more than noise."""
        score = self.scores["pass@1"]
        if not score.difference:
            return "The scores are equal."
        direction = "higher" if score.difference > 0 else "lower"
        if score.significant:
            return f"B is {direction} than A, by more than noise."
        return f"B is {direction} than A, but the difference could be noise."


@dataclass(frozen=True)
class Comparison:
    """The result of `overt.compare`. Every difference of scores is B minus A.

    Args:
        a: The folder of run A.
        b: The folder of run B.
        tasks: One entry for each task that both runs scored, with its paired `scores`, the
            problems `gained` and `lost`, the `differences` in setup, and any `attribution`.
        notes: A sentence for each task that was left out.
    """

    a: str
    b: str
    tasks: Sequence[TaskComparison]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """Give the comparison as plain data, as `overt compare --json` prints it."""
        tasks = [{**asdict(task), "verdict": task.verdict} for task in self.tasks]
        whole = {"a": self.a, "b": self.b, "tasks": tasks, "notes": self.notes}
        return {"format": 1, **as_json(whole)}


def compare_runs(a: RunData, b: RunData) -> Comparison:
    """Compare each pair of tasks that has finished problems in common."""
    pairs = paired_tasks(a.record, b.record)
    if not pairs:
        raise InputError(
            f"the runs share no benchmark: {a.path} has {', '.join(a.record.tasks)}, "
            f"and {b.path} has {', '.join(b.record.tasks)}",
            "compare two runs of one benchmark",
        )
    first, second = tallies_of(a), tallies_of(b)
    pairs = {old: new for old, new in pairs.items() if shared_problems(first[old], second[new])}
    if not pairs:
        raise InputError(
            f"{a.path} and {b.path} have no scored problem in common",
            "finish both runs, or score them with overt score, on the same problems",
        )
    tasks = [_compare_task(a, first[old], b, second[new]) for old, new in pairs.items()]
    notes = [
        f"{name} in {side} is left out: the other run has no scored problem of it."
        for side, names, used in (("A", first, pairs), ("B", second, pairs.values()))
        for name in names
        if name not in used
    ]
    return Comparison(str(a.path), str(b.path), tasks, notes)


def paired_tasks(a: RunRecord, b: RunRecord) -> dict[str, str]:
    """Match A's tasks to B's: by name, else by benchmark, data or shared problem ids."""
    pairs: dict[str, str] = {}
    for closeness in ("name", "benchmark", "data_sha256", "ids"):
        for old, new in product(a.tasks.values(), b.tasks.values()):
            free = old.name not in pairs and new.name not in pairs.values()
            if free and _share(closeness, old, new):
                pairs[old.name] = new.name
    return {name: pairs[name] for name in a.tasks if name in pairs}


def _share(what: str, a: TaskRecord, b: TaskRecord) -> bool:
    if what != "ids":
        return bool(getattr(a, what) == getattr(b, what))
    # `HumanEval/7` is one problem whichever tests judge it, but any benchmark may have a `7`.
    named = {problem for problem in a.problem_ids if not problem.isdigit()}
    return a.language == b.language and not named.isdisjoint(b.problem_ids)


def shared_problems(a: TaskTally, b: TaskTally) -> list[str]:
    """List the problems with a verdict for every sample in both."""
    return [name for name in a.problems if a.is_finished(name) and b.is_finished(name)]


def paired_scores(a: TaskTally, b: TaskTally, problems: Sequence[str]) -> dict[str, PairedScore]:
    """Compare each score that both tasks have on all of `problems`."""
    ks = usual_ks(min(task.problems[name].counts.samples for task in (a, b) for name in problems))
    old, new = problem_scores(a, ks), problem_scores(b, ks)
    if max(a.turns, b.turns) > 1:
        old[FIRST_TURN], new[FIRST_TURN] = a.scores_after(1), b.scores_after(1)
    return {
        score: paired_score([old[score][p] for p in problems], [new[score][p] for p in problems])
        for score in old
        if score in new
    }


def _compare_task(run_a: RunData, a: TaskTally, run_b: RunData, b: TaskTally) -> TaskComparison:
    task_a, task_b, problems = a.record.name, b.record.name, shared_problems(a, b)
    setups = Setup.of(run_a.record, task_a), Setup.of(run_b.record, task_b)
    differing, notes = differences(*setups), _left_out("A", a, b) + _left_out("B", b, a)
    notes += [
        f"{side} is {task.record.edition}: {counted(len(task.problems), 'problem')}."
        for side, task in (("A", a), ("B", b))
        if task.record.edition
    ]
    notes += [
        f"In {side}, {'; '.join(caveats)}."
        for side, task in (("A", a), ("B", b))
        if (caveats := list(score_caveats(task)))
    ]
    if (fact := batch_invariance(*setups)) and not fact.value:
        notes.append(f"Even with equal settings, {fact.note}.")
    if a.turns != b.turns:
        notes.append(
            f"A sample had up to {a.turns} {'tries' if a.turns > 1 else 'try'} in A, and up to "
            f"{b.turns} in B. Only {FIRST_TURN} compares the models on equal terms."
        )
    if prompt := prompt_difference(run_a, task_a, run_b, task_b):
        differing = in_order([*differing, prompt])
    return TaskComparison(
        task_a,
        task_b,
        len(problems),
        paired_scores(a, b, problems),
        gained=[p for p in problems if b.problems[p].passed and not a.problems[p].passed],
        lost=[p for p in problems if a.problems[p].passed and not b.problems[p].passed],
        differences=differing,
        notes=notes,
    )


def _left_out(side: str, task: TaskTally, other: TaskTally) -> list[str]:
    shared = [name for name in task.problems if name in other.problems]
    reasons = {
        f"that only {side} has": len(task.problems) - len(shared),
        f"with samples pending in {side}": sum(not task.is_finished(name) for name in shared),
    }
    return [f"Left out: {counted(n, 'problem')} {why}." for why, n in reasons.items() if n]
