"""Chooses a `Judge`'s isolation so that no Python answer can forge a pass by default."""

from overt.episodes.actions import Episode, RunProgram, run_program
from overt.errors import InputError, some_of
from overt.records import Problem
from overt.runs.pipeline.driver import Scorer, results_of
from overt.runs.pipeline.resolve import ResolvedTask
from overt.settings.groups import ScoreSettings
from overt.tasks.environments.task import EnvironmentTask

_FIX = 'pass isolation="shared", and read some of the samples that pass'
_RISK = "in the answer's own process, where a model in training could learn to forge a pass"


def for_training(resolved: ResolvedTask) -> ScoreSettings:
    """The scoring settings, with `separate` isolation where only the task asks for `shared`."""
    isolation = resolved.entries["isolation"]
    if isolation.source != "task" or isolation.value != "shared":
        return resolved.scoring
    if isinstance(resolved.task, EnvironmentTask):
        raise InputError(f"the tests of {resolved.task.name} work only {_RISK}", _FIX)
    return resolved.scoring.override(isolation="separate")


def check_references(scorer: Scorer, resolved: ResolvedTask, chosen: ScoreSettings) -> None:
    """Raise if a reference solution passes with the task's settings, and not with the `chosen`."""
    task, settings = resolved.code_task, resolved.scoring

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

    if lost := list(filter(None, results_of(scorer, map(needs_shared, task.problems())))):
        raise InputError(
            f"in {task.name}, the reference solution of {some_of(lost)} passes only {_RISK}", _FIX
        )
