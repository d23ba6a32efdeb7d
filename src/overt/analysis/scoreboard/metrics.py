"""Names what a table can show: a score such as pass@k, or an amount such as the cost."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from overt.analysis.formatting import score_label
from overt.analysis.passk import why_unavailable
from overt.analysis.scoreboard.listed import ListedRun
from overt.analysis.summary import problem_scores
from overt.analysis.tally import ProblemTally, TaskTally
from overt.errors import InputError

AMOUNTS = {
    "tokens": "tokens: generated for a sample, over all its steps.",
    "cost": "cost: dollars for a sample.",
    "steps": "steps: the replies in an episode.",
    "truncated": "truncated: the percent of samples that ran out of tokens, or of episodes that "
    "ran out of steps, time, money or context.",
}
"""What is measured of a run apart from its scores, each with its legend."""

_WITHOUT_K = {
    "majority": "the task takes no vote",
    "reward": "the task gives no rewards from 0 to 1",
}
_WITH_K = re.compile(
    r"(?:(?P<avg>avg) ?(?:@|_at_|-at-) ?|(?P<base>base[ _-]?)?(?:pass ?(?:@|_at_|-at-) ?)?)"
    r"(?P<k>[0-9]{1,9})"
)


@dataclass(frozen=True)
class Metric:
    """A kind of score, or one of `AMOUNTS`."""

    name: str
    """As `summary.json` spells it, if it is there."""
    k: int | None = None
    """The samples that it draws for a problem. None if it takes them all."""

    @property
    def label(self) -> str:
        return score_label(self.name)

    @property
    def is_amount(self) -> bool:
        return self.name in AMOUNTS

    @property
    def is_average(self) -> bool:
        """Whether it is the score of one sample, however many samples it is measured on."""
        return self.name.startswith("avg@") or self.name == "reward"

    def unsuited(self, task: TaskTally) -> str | None:
        """Say why no number of samples would give the finished `task` this metric, or None."""
        if self.name == "steps" and not task.patches:
            return "the task has no episodes"
        if self.name in _WITHOUT_K and self.name not in problem_scores(task, ()):
            return _WITHOUT_K[self.name]
        if self.name.startswith("base_") and not task.has_base:
            return "the task has no base tests"
        return None

    def obstacle(self, task: TaskTally) -> str | None:
        """Say why the finished `task` lacks this metric, or None if it has it."""
        counts = [problem.counts for problem in task.problems.values()]
        return self.unsuited(task) or (why_unavailable(counts, self.k) if self.k else None)

    def by_problem(self, task: TaskTally) -> dict[str, float]:
        if self.k and self.is_average:
            return {id: _first_passed(p, self.k) / self.k for id, p in task.problems.items()}
        return problem_scores(task, [self.k] if self.k else [])[self.name]


PASS_AT_1 = Metric("pass@1", 1)


def _first_passed(problem: ProblemTally, k: int) -> int:
    """Count the right ones among the first `k` samples, whose numbers may have gaps."""
    numbers = [n for n in range(problem.scored_bits.bit_length()) if problem.scored_bits >> n & 1]
    return sum(problem.passed_bits >> n & 1 for n in numbers[:k])


def usual_metrics(runs: Iterable[ListedRun]) -> list[Metric]:
    """Choose pass@1, the largest of pass@5, @10 and @100 that all `runs` give, and any reward."""
    tasks = [task for run in runs for task in run.tallies.values()]
    fewest = min((task.record.n_samples or 1 for task in tasks), default=1)
    metrics = [PASS_AT_1, *[Metric(f"pass@{k}", k) for k in (5, 10, 100) if k <= fewest][-1:]]
    reward = Metric("reward")
    return metrics + [reward] * any(not reward.unsuited(task) for task in tasks)


def parse_metrics(names: Iterable[str]) -> list[Metric]:
    """Read the metrics that `names` stand for, each once. No name means pass@1."""
    return list(dict.fromkeys(map(_parse, names))) or [PASS_AT_1]


def _parse(name: str) -> Metric:
    if name.lower() in (*_WITHOUT_K, *AMOUNTS):
        return Metric(name.lower())
    match = _WITH_K.fullmatch(name.lower())
    if not match or not (k := int(match["k"])):
        raise InputError(
            f"{name[:40]} is not a metric",
            "pass pass@K, base_pass@K or avg@K with a whole K of 1 or more, as in pass@8, "
            f"or one of {', '.join([*_WITHOUT_K, *AMOUNTS])}",
        )
    return Metric(f"{match['avg'] or ('base_pass' if match['base'] else 'pass')}@{k}", k)
