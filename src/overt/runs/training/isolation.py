"""Opens a `Judge`'s scorer so that no Python answer can forge a pass, unless the user allows it."""

from overt.episodes.actions import Episode, RunProgram, run_program
from overt.errors import InputError, some_of
from overt.records import Problem
from overt.runs.pipeline.preflight import check_tests
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.start import data_folders
from overt.runs.training.warm import WarmScorer
from overt.tasks.environments.task import EnvironmentTask

_FIX = 'pass isolation="shared", and read some of the samples that pass'
_RISK = "in the answer's own process, where a model in training could learn to forge a pass"


def open_for_training(resolved: ResolvedTask) -> WarmScorer:
    """A warm scorer. Where only the task asks for `shared` isolation, it gets `separate`."""
    task, settings, isolation = resolved.task, resolved.scoring, resolved.entries["isolation"]
    separated = isolation.source == "task" and isolation.value == "shared"
    if separated and isinstance(task, EnvironmentTask):
        raise InputError(f"the tests of {task.name} work only {_RISK}", _FIX)
    chosen = settings.override(isolation="separate") if separated else settings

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

    scorer = WarmScorer(chosen, data_folders([resolved]), task.language)
    try:
        check_tests(scorer.scorer(), task, task.problems(), chosen)
        checks = (needs_shared(problem) for problem in task.problems() if separated)
        if lost := list(filter(None, scorer.run(checks))):
            raise InputError(
                f"in {task.name}, the reference solution of {some_of(lost)} passes only {_RISK}",
                _FIX,
            )
    except BaseException:
        scorer.close()
        raise
    return scorer
