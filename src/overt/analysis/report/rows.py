"""The list of problems: how each fared, in a run or from one run to another."""

from collections import Counter
from dataclasses import dataclass
from urllib.parse import quote

from overt.analysis.report.contents import TaskContents
from overt.analysis.tally import STATUSES

WAITING = ("unscored", "pending")
"""A sample that has no verdict has been generated, or not yet."""
STATUS_ORDER = (*STATUSES, *WAITING)
STANDINGS = ("solved", "partly", "unsolved", "waiting")
CHANGES = ("lost", "gained", "worse", "better", "same")


@dataclass(frozen=True)
class ProblemRow:
    """One problem's results in one run."""

    statuses: dict[str, int]
    truncated: int
    to_retry: int
    hint: str
    remark: str
    """Why the benchmark's own solution fails, if it does."""
    pack: str

    @property
    def samples(self) -> int:
        return sum(self.statuses.values())

    @property
    def passed(self) -> int:
        return self.statuses.get("passed", 0)

    @property
    def scored(self) -> int:
        return self.samples - sum(self.statuses.get(status, 0) for status in WAITING)

    @property
    def standing(self) -> str:
        """One of `STANDINGS`: all samples passed, some did, none did, or none has a verdict."""
        if self.passed:
            return "solved" if self.passed == self.samples else "partly"
        return "unsolved" if self.scored else "waiting"

    @property
    def words(self) -> str:
        """The results in a few words. A sample without a verdict never reads as a failure."""
        if self.samples == 1:
            parts = list(self.statuses)
        else:
            parts = [f"{self.passed:,} of {self.scored:,} passed"] if self.scored else []
            parts += [f"{n:,} {status}" for status, n in self.statuses.items() if status in WAITING]
        if self.to_retry:
            parts.append(f"{self.to_retry:,} to try again")
        return ", ".join(parts)


@dataclass(frozen=True)
class ListedProblem:
    """One line of the list. It has a row for each run, and `tags` for the filters that keep it."""

    task: str
    id: str
    rows: tuple[ProblemRow, ...]
    mark: str
    """Its standing in a run, or its change in a comparison."""
    tags: tuple[str, ...]
    hint: str
    groups: str

    @property
    def key(self) -> str:
        return f"{self.task}:{self.id}"

    @property
    def link(self) -> str:
        return page_link(open=self.key)


def page_link(**state: str) -> str:
    """A link to the list of problems in `state`, which problems.js reads."""
    parts = (f"{k}={quote(v, safe='/:', errors='backslashreplace')}" for k, v in state.items())
    return "#" + "&".join(parts)


def run_problems(task: TaskContents) -> list[ListedProblem]:
    name, groups, listed = task.tally.record.name, _groups(task), []
    for id in task.tally.problems:
        row = _row(task, id)
        tags = (row.standing, *row.statuses, *(["truncated"] if row.truncated else []))
        listed.append(ListedProblem(name, id, (row,), row.standing, tags, row.hint, groups[id]))
    return listed


def compared_problems(a: TaskContents, b: TaskContents, ids: list[str]) -> list[ListedProblem]:
    """The problems `ids`, those that changed first."""
    name, groups, listed = a.tally.record.name, _groups(a), []
    for id in ids:
        old, new = _row(a, id), _row(b, id)
        change = _change(old, new)
        hint = old.hint if change in ("gained", "better") else new.hint
        listed.append(ListedProblem(name, id, (old, new), change, (change,), hint, groups[id]))
    return sorted(listed, key=lambda problem: CHANGES.index(problem.mark))


def count_statuses(problems: list[ListedProblem]) -> dict[str, int]:
    totals = sum((Counter(problem.rows[0].statuses) for problem in problems), Counter[str]())
    return {status: totals[status] for status in STATUS_ORDER if totals[status]}


def _row(task: TaskContents, problem_id: str) -> ProblemRow:
    problem, record = task.tally.problems[problem_id], task.tally.record
    generated = problem.generated_bits.bit_count()
    counts = {
        **problem.statuses,
        "unscored": generated - problem.counts.samples,
        "pending": task.tally.wanted(problem) - generated,
    }
    failed = record.failed_references.get(problem_id)
    return ProblemRow(
        {status: counts[status] for status in STATUS_ORDER if counts.get(status)},
        task.truncated_bits[problem_id].bit_count(),
        problem.to_retry,
        task.hints.get(problem_id, (0, ""))[1],
        failed.reason if failed else record.broken_references.get(problem_id, ""),
        task.packs[problem_id].encoded(),
    )


def _groups(task: TaskContents) -> dict[str, str]:
    """For each problem, the groups that it is in, such as "difficulty: hard"."""
    found: dict[str, list[str]] = {id: [] for id in task.tally.problems}
    for kind, groups in task.tally.record.groups.items():
        for group, ids in groups.items():
            for id in found.keys() & ids:
                found[id].append(f"{kind}: {group}")
    return {id: " · ".join(names) for id, names in found.items()}


def _change(a: ProblemRow, b: ProblemRow) -> str:
    if bool(a.passed) != bool(b.passed):
        return "lost" if a.passed else "gained"
    before, after = a.passed / a.samples, b.passed / b.samples
    return "same" if before == after else "better" if after > before else "worse"
