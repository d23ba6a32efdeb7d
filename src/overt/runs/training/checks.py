"""Checks a `Judge`'s problems before their first reward: all at once, or as they come."""

from collections.abc import Iterable, Sequence

from overt.records import Problem
from overt.runs.pipeline.driver import Scorer
from overt.runs.pipeline.preflight import check_tests
from overt.runs.training.isolation import check_references, check_rows
from overt.settings.groups import ScoreSettings
from overt.tasks.own_file.task import OwnFile
from overt.tasks.task import Task

_ALL_UP_TO = 2000
_SAMPLE = 100


def checked_ahead(problems: Sequence[Problem]) -> Sequence[Problem]:
    """Return the problems to check when a `Judge` is made. Of many, that is an even sample."""
    return problems if len(problems) <= _ALL_UP_TO else problems[:: len(problems) // _SAMPLE]


class ProblemCheck:
    """Checks problems under the `chosen` settings. `usual` are those that `overt score` has."""

    def __init__(self, chosen: ScoreSettings, usual: ScoreSettings) -> None:
        self._chosen, self._usual = chosen, usual
        self._importable: set[str] = set()

    def run(self, scorer: Scorer, task: Task, problems: Iterable[Problem]) -> None:
        problems = list(problems)
        if isinstance(task, OwnFile):
            task.table.check(problems)
            check_rows(task, problems, self._chosen)
        check_tests(scorer, task, problems, self._chosen, self._importable)
        if self._chosen.isolation != self._usual.isolation:
            check_references(scorer, task, problems, self._chosen, self._usual)
