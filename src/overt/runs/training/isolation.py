"""Opens a `Judge`'s scorer so that no Python answer can forge a pass, unless the user allows it."""

from overt.errors import InputError, some_of
from overt.records import Program
from overt.runs.pipeline.preflight import check_tests
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.start import data_folders
from overt.sandbox.warm import WarmScorer
from overt.tasks.environments.task import EnvironmentTask
from overt.tasks.task import Task

_FIX = 'pass isolation="shared", and read some of the samples that pass'
_RISK = "in the answer's own process, where a model in training could learn to forge a pass"


def open_for_training(resolved: ResolvedTask) -> WarmScorer:
    """A warm scorer. Where only the task asks for `shared` isolation, it gets `separate`."""
    task, settings, isolation = resolved.task, resolved.scoring, resolved.entries["isolation"]
    separated = isolation.source == "task" and isolation.value == "shared"
    if separated and isinstance(task, EnvironmentTask):
        raise InputError(f"the tests of {task.name} work only {_RISK}", _FIX)
    chosen = settings.override(isolation="separate") if separated else settings
    scorer = WarmScorer(chosen, data_folders([resolved]), task.language)
    try:
        check_tests(scorer.scorer(), task, task.problems(), chosen)
        references = _references(task) if separated else {}
        outcomes = zip(references, scorer.run(references.values()), strict=True)
        failed = [id for id, outcome in outcomes if outcome.status != "passed"]
        again = {id: scorer.scorer().submit(references[id], settings) for id in failed}
        if lost := [id for id, outcome in again.items() if outcome.result().status == "passed"]:
            raise InputError(
                f"in {task.name}, the reference solution of {some_of(lost)} passes only {_RISK}",
                _FIX,
            )
    except BaseException:
        scorer.close()
        raise
    return scorer


def _references(task: Task) -> dict[str, Program]:
    programs = {}
    for problem in task.problems():
        try:
            programs[problem.id] = task.program(problem, task.reference(problem))
        except InputError:  # It has no reference.
            continue
    return programs
