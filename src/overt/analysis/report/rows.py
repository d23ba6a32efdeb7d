"""Says how each problem fared, in a run or from one run to another. lines.js draws the result."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from overt.analysis.report.contents import TaskContents
from overt.analysis.tally import STATUSES, ProblemTally
from overt.run_record import TaskRecord

WAITING = ("unscored", "pending")
"""A sample that has no verdict has been generated, or not yet."""
STATUS_ORDER = (*STATUSES, *WAITING)
STANDINGS = ("solved", "partly", "unsolved", "waiting")
"""All of a problem's samples passed, some did, none did, or none has a verdict."""
CHANGES = ("lost", "gained", "worse", "better", "same")


@dataclass(frozen=True)
class ProblemResult:
    """One problem's results in one run."""

    statuses: dict[str, int]
    standing: str
    words: str
    square: dict[str, str]
    """The `class` and `style` of the square that shows the standing."""
    remark: str
    """A sentence on why no verdict on this problem can be trusted, if so."""
    pack: str


@dataclass(frozen=True)
class ProblemLine:
    """One line of the list. It has a result for each run, and `tags` for the filters to keep it."""

    id: str
    results: tuple[ProblemResult, ...]
    mark: str
    """Its standing in a run, or its change in a comparison."""
    tags: tuple[str, ...]
    hint: str
    groups: str


def page_link(**state: str) -> str:
    """Link to the list of problems in `state`, which problems.js reads."""
    parts = (f"{k}={quote(v, safe='/:', errors='backslashreplace')}" for k, v in state.items())
    return "#" + "&".join(parts)


def run_problems(task: TaskContents) -> list[ProblemLine]:
    groups, lines = _groups(task), []
    for id in task.tally.problems:
        result = _result(task, id)
        tags = (result.standing, *result.statuses, *sorted(task.tags[id]))
        lines.append(ProblemLine(id, (result,), result.standing, tags, _hint(task, id), groups[id]))
    return lines


def compared_problems(a: TaskContents, b: TaskContents, ids: list[str]) -> list[ProblemLine]:
    """List the problems `ids`, those that changed first."""
    groups, lines = _groups(a), []
    for id in ids:
        results = _result(a, id), _result(b, id)
        change = _change(a.tally.problems[id], b.tally.problems[id])
        hint = _hint(a if change in ("gained", "better") else b, id)
        lines.append(ProblemLine(id, results, change, (change,), hint, groups[id]))
    return sorted(lines, key=lambda line: CHANGES.index(line.mark))


def count_statuses(lines: list[ProblemLine]) -> dict[str, int]:
    totals = sum((Counter(line.results[0].statuses) for line in lines), Counter[str]())
    return {status: totals[status] for status in STATUS_ORDER if totals[status]}


def _hint(task: TaskContents, problem_id: str) -> str:
    return task.hints.get(problem_id, (0, ""))[1]


def _result(task: TaskContents, problem_id: str) -> ProblemResult:
    problem = task.tally.problems[problem_id]
    wanted, generated = task.tally.wanted(problem), problem.generated_bits.bit_count()
    scored, passed = problem.counts
    counts = {**problem.statuses, "unscored": generated - scored, "pending": wanted - generated}
    statuses = {status: counts[status] for status in STATUS_ORDER if counts.get(status)}
    if passed:
        standing = "solved" if passed == wanted else "partly"
    else:
        standing = "unsolved" if scored else "waiting"
    colour = f" {next(iter(statuses))}" if standing == "unsolved" else ""
    filling = f"--passed:{passed / wanted:.2%};--scored:{scored / wanted:.2%}"
    return ProblemResult(
        statuses,
        standing,
        _words(problem, statuses),
        {"class": f"square {standing}{colour}", "style": filling if standing == "partly" else ""},
        _remark(task.tally.record, problem_id),
        task.packs[problem_id].encoded(),
    )


def _remark(task: TaskRecord, problem_id: str) -> str:
    failed = task.failed_references.get(problem_id)
    if failed and failed.cannot_fail:
        return "This problem cannot fail here: its tests pass with no work."
    reason = failed.reason if failed else task.broken_references.get(problem_id, "")
    return reason and f"The benchmark's own solution fails too: {reason}"


def _words(problem: ProblemTally, statuses: Mapping[str, int]) -> str:
    """Put the results in a few words. A sample without a verdict never reads as a failure."""
    scored, passed = problem.counts
    if sum(statuses.values()) == 1:
        parts = list(statuses)
    else:
        parts = [f"{passed:,} of {scored:,} passed"] if scored else []
        parts += [f"{count:,} {status}" for status, count in statuses.items() if status in WAITING]
    if problem.to_retry:
        parts.append(f"{problem.to_retry:,} to try again")
    return ", ".join(parts)


def _groups(task: TaskContents) -> dict[str, str]:
    """Name the groups that each problem is in, such as "difficulty: hard"."""
    names = defaultdict(list)
    for kind, groups in task.tally.record.groups.items():
        for group, ids in groups.items():
            for id in ids:
                names[id].append(f"{kind}: {group}")
    return {id: " · ".join(names[id]) for id in task.tally.problems}


def _change(a: ProblemTally, b: ProblemTally) -> str:
    if bool(a.passed) != bool(b.passed):
        return "lost" if a.passed else "gained"
    before, after = a.passed / a.counts.samples, b.passed / b.counts.samples
    return "same" if before == after else "better" if after > before else "worse"
