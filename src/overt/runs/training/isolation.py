"""Chooses a `Judge`'s isolation so that no Python answer can forge a pass by default."""

import re
from collections.abc import Iterable

from overt.episodes.actions import Episode, RunProgram, run_program
from overt.errors import InputError, some_of
from overt.records import Problem, Verdict
from overt.runs.pipeline.driver import Scorer, results_of
from overt.runs.pipeline.resolve import ResolvedTask
from overt.settings.groups import ScoreSettings
from overt.tasks.environments.task import EnvironmentTask
from overt.tasks.own_file.task import OwnFile
from overt.tasks.task import Task

_FIX = 'pass isolation="shared", and read some of the samples that pass'
_RISK = "in the answer's own process, where a model in training could learn to forge a pass"
_NO_VERDICT = re.compile(r"There is no verdict, because (.*)\. --isolation")


def for_training(resolved: ResolvedTask) -> ScoreSettings:
    """The scoring settings, with `separate` isolation where only the task asks for `shared`."""
    isolation = resolved.entries["isolation"]
    if isolation.source != "task" or isolation.value != "shared":
        return resolved.scoring
    if isinstance(resolved.task, EnvironmentTask):
        raise InputError(f"the tests of {resolved.task.name} work only {_RISK}", _FIX)
    return resolved.scoring.override(isolation="separate")


def check_files(task: OwnFile, chosen: ScoreSettings) -> None:
    """Raise if a problem has files, unless the user has chosen `shared`."""
    if chosen.isolation != "shared" and (ids := task.table.with_files()):
        raise InputError(
            f"in {task.name}, the tests of {some_of(ids)} have files, so they work only {_RISK}",
            _FIX,
        )


def check_verdicts(
    scorer: Scorer, task: OwnFile, verdicts: Iterable[Verdict], chosen: ScoreSettings
) -> None:
    """Raise if tests gave no verdict under `separate`, and give none to a harmless answer either.

    An answer can bring about that outcome too, but must not be able to stop the training.
    """

    def cause(id: str) -> Episode[str]:
        problem = task.find(id)
        assert problem, "it has a verdict"
        names = [task.entry_point(problem), *task.table.row(problem).needed_names]
        stubs = "".join(f"def {name}(*args, **kwargs): pass\n" for name in names if name)
        outcome = yield from run_program(task.program(problem, stubs), chosen)
        why = _NO_VERDICT.search(outcome.output)
        return f"{id} ({why[1]})" if why else ""

    doubtful = dict.fromkeys(v.problem_id for v in verdicts if _NO_VERDICT.search(v.output))
    if doubtful and (lost := list(filter(None, results_of(scorer, map(cause, doubtful))))):
        raise InputError(f"in {task.name}, the tests of {some_of(lost)} work only {_RISK}", _FIX)


def check_references(
    scorer: Scorer,
    task: Task,
    problems: Iterable[Problem],
    chosen: ScoreSettings,
    settings: ScoreSettings,
) -> None:
    """Raise if a reference passes with the task's own `settings`, and not with the `chosen`."""

    def needs_shared(problem: Problem) -> Episode[str]:
        """The problem's id, if its reference passes only under `shared`."""
        try:
            program = task.program(problem, task.reference(problem))
        except InputError:  # It has no reference.
            return ""
        if (yield from run_program(program, chosen)).status == "passed":
            return ""
        shared = yield RunProgram(program, settings, (program, "shared"))
        return problem.id if shared.status == "passed" else ""

    if lost := list(filter(None, results_of(scorer, map(needs_shared, problems)))):
        raise InputError(
            f"in {task.name}, the reference solution of {some_of(lost)} passes only {_RISK}", _FIX
        )
