"""Chooses a `Judge`'s isolation so that no Python answer can forge a pass by default."""

import re
from collections.abc import Iterable
from itertools import starmap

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
_READS_SOURCE = re.compile(
    r"""\bsolution\.__file__|["'/]solution\.py["']|\bgetsource|\.__code__\b"""
)


def for_training(resolved: ResolvedTask) -> ScoreSettings:
    """The scoring settings, with `separate` isolation where only the task asks for `shared`."""
    isolation = resolved.entries["isolation"]
    if isolation.source != "task" or isolation.value != "shared":
        return resolved.scoring
    if isinstance(resolved.task, EnvironmentTask):
        raise InputError(f"the tests of {resolved.task.name} work only {_RISK}", _FIX)
    return resolved.scoring.override(isolation="separate")


def check_rows(task: OwnFile, problems: Iterable[Problem], chosen: ScoreSettings) -> None:
    """Raise if a problem has files or its tests read the answer's source, unless under `shared`."""
    if chosen.isolation == "shared":
        return
    reading = [p.id for p in problems if _READS_SOURCE.search(task.table.row(p).tests)]
    for ids, why in ((task.table.with_files(), "have files"), (reading, "read source code")):
        if ids:
            raise InputError(
                f"in {task.name}, the tests of {some_of(ids)} {why}, so they work only {_RISK}",
                _FIX,
            )


def check_verdicts(
    scorer: Scorer, task: OwnFile, verdicts: Iterable[Verdict], chosen: ScoreSettings
) -> None:
    """Raise if the tests themselves are why a sample got no verdict under `separate`.

    An answer can bring about that outcome too, but must not be able to stop the training. So it
    counts only if the tests patch something, or give no verdict to a harmless answer either.
    """

    def cause(id: str, why: str) -> Episode[str]:
        problem = task.find(id)
        assert problem, "it has a verdict"
        row = task.table.row(problem)
        if why.startswith("the tests' change to") and "patch" in row.tests:
            return f"{id} ({why})"
        names = [task.entry_point(problem), *row.needed_names]
        stubs = "".join(f"def {name}(*args, **kwargs): pass\n" for name in names if name)
        outcome = yield from run_program(task.program(problem, stubs), chosen)
        again = _NO_VERDICT.search(outcome.output)
        return f"{id} ({again[1]})" if again else ""

    doubtful = {v.problem_id: why[1] for v in verdicts if (why := _NO_VERDICT.search(v.output))}
    causes = results_of(scorer, starmap(cause, doubtful.items())) if doubtful else ()
    if lost := list(filter(None, causes)):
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
