"""Names the scores that a table can show: pass@k on all tests or the base tests, or a vote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from overt.analysis.passk import why_unavailable
from overt.analysis.scoreboard.listed import ListedRun
from overt.analysis.tally import TaskTally
from overt.errors import InputError

_PASS_AT = re.compile(r"(?P<base>base[ _-]?)?(?:pass ?(?:@|_at_|-at-) ?)?(?P<k>[0-9]{1,9})")


@dataclass(frozen=True)
class Metric:
    """A kind of score."""

    name: str
    """As `summary.json` spells it."""
    k: int | None
    """The samples that it draws for a problem. None for a vote, which takes them all."""

    def obstacle(self, task: TaskTally) -> str | None:
        """Say why the finished `task` has no such score, or None if it has one."""
        if self.k is None:
            return None if task.record.metric == "majority" else "the task takes no vote"
        if self.name.startswith("base_") and not task.has_base:
            return "the task has no base tests"
        return why_unavailable([problem.counts for problem in task.problems.values()], self.k)


PASS_AT_1 = Metric("pass@1", 1)


def usual_metrics(runs: Iterable[ListedRun]) -> list[Metric]:
    """Choose pass@1, and the largest of pass@5, pass@10 and pass@100 that all `runs` can give."""
    counts = (task.record.n_samples or 1 for run in runs for task in run.tallies.values())
    fewest = min(counts, default=1)
    return [PASS_AT_1, *[Metric(f"pass@{k}", k) for k in (5, 10, 100) if k <= fewest][-1:]]


def parse_metrics(names: Iterable[str]) -> list[Metric]:
    """Read the metrics that `names` stand for, each once. No name means pass@1."""
    return list(dict.fromkeys(map(_parse, names))) or [PASS_AT_1]


def _parse(name: str) -> Metric:
    if name.lower() == "majority":
        return Metric("majority", None)
    match = _PASS_AT.fullmatch(name.lower())
    if not match or not (k := int(match["k"])):
        raise InputError(
            f"{name[:40]} is not a metric",
            "pass pass@K or base_pass@K with a whole K of 1 or more, as in pass@8, or majority",
        )
    return Metric(f"{'base_' if match['base'] else ''}pass@{k}", k)
