"""The steps that `run` and `score` share: start the scorer, then begin or resume the record."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from overt.records import RenderedPrompt
from overt.run_record import FailedReference, InterpreterRecord, RunRecord
from overt.runs.pipeline.announcing import announce
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.pipeline.preflight import check_tests
from overt.runs.pipeline.references import ReferenceCheck
from overt.runs.pipeline.reopening import reopen_episodes, void_verdicts
from overt.runs.pipeline.resolve import ResolvedTask, check_environment
from overt.runs.store.resume import ResumePlan
from overt.runs.store.writer import RunWriter
from overt.sandbox.interpreter import Interpreter
from overt.sandbox.policy.protections import describe_gaps, gaps
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from overt.tasks.environments.task import EnvironmentTask

if TYPE_CHECKING:
    from overt.runs.cluster.connection import Cluster
    from overt.runs.cluster.scorer import ClusterScorer

log = logging.getLogger(__name__)

AnyScorer: TypeAlias = "LocalScorer | ClusterScorer"


@contextmanager
def open_scorer(
    tasks: Sequence[ResolvedTask], connected: "Cluster | None" = None
) -> Iterator["AnyScorer | None"]:
    """Start this machine's sandbox, or with `scheduler` use those of the cluster's workers.

    Gives None if all `tasks` are in workspaces.
    """
    if not (tasks := [resolved for resolved in tasks if not resolved.workspace]):
        yield None
        return
    # All tasks share the settings that are read here. Their limits go with each program.
    settings, address = tasks[0].scoring, tasks[0].run.scheduler
    hidden = data_folders(tasks)
    if address is None:
        for resolved in tasks:
            check_environment(resolved)
        with LocalScorer(settings, hidden=hidden) as sandbox:
            yield sandbox
        return
    from overt.runs.cluster.connection import connect
    from overt.runs.cluster.scorer import ClusterScorer

    with nullcontext(connected) if connected else connect(address) as cluster:
        yield ClusterScorer(cluster, settings, hidden)


def data_folders(tasks: Sequence[ResolvedTask]) -> tuple[Path, ...]:
    """The folders of benchmark data, which programs must not read."""
    folders = dict.fromkeys(resolved.task.settings.data_dir for resolved in tasks)
    return tuple(Path(folder).expanduser().absolute() for folder in folders if folder)


def with_scorer(
    record: RunRecord, plans: Mapping[str, TaskPlan], scorer: "AnyScorer | None"
) -> RunRecord:
    """Add what `with_toolchains` finds, and the references that fail here."""
    if scorer is None:
        return record
    record = with_toolchains(record, plans, scorer)
    if record.kind == "references":  # Such a run is itself the check.
        return record
    return with_failed_references(record, plans, scorer, lambda check: check.run(scorer))


def with_toolchains(
    record: RunRecord, plans: Mapping[str, TaskPlan], scorer: AnyScorer
) -> RunRecord:
    """Check each task's toolchain and tests, and add the versions and the sandbox's layers."""
    tasks, checked = dict(record.tasks), {}
    for name, plan in plans.items():
        if plan.runs_programs:
            key = (plan.identity.language, plan.scoring.python)
            if key not in checked:
                checked[key] = _toolchain(plan.identity.language, plan.scoring, scorer)
            tasks[name] = tasks[name].model_copy(update=checked[key])
            check_tests(scorer, plan.code_task, plan.problems.values(), plan.scoring)
    sandbox = {"sandbox_layers": scorer.layers, "sandbox_gaps": gaps(scorer.layers)}
    return record.model_copy(update={"tasks": tasks, **sandbox})


def with_failed_references(
    record: RunRecord,
    plans: Mapping[str, TaskPlan],
    scorer: AnyScorer,
    find: Callable[[ReferenceCheck], dict[str, FailedReference]],
) -> RunRecord:
    """Add the references that fail here, for each task that runs in an environment."""
    tasks = dict(record.tasks)
    for name, plan in plans.items():
        if isinstance(plan.task, EnvironmentTask):
            check = ReferenceCheck(plan.task, plan, record, scorer.interpreters(plan.scoring))
            tasks[name] = tasks[name].model_copy(update={"failed_references": find(check)})
    return record.model_copy(update={"tasks": tasks})


def _toolchain(language: str, settings: ScoreSettings, scorer: AnyScorer) -> dict[str, object]:
    """The fields of a task's record that say what runs its programs."""
    toolchain = scorer.check(language, settings)
    interpreters = scorer.interpreters(settings) if language == "python" else []
    return {"toolchain": toolchain, "interpreter": _joined(interpreters) if interpreters else None}


def _joined(interpreters: Sequence[Interpreter]) -> InterpreterRecord:
    """One record of all workers' interpreters. Where they differ, it lists each variant."""

    def variants(values: Iterable[str]) -> str:
        return "; ".join(sorted(set(values)))

    packages = [dict(python.packages) for python in interpreters]
    names = sorted({name for python in packages for name in python})
    return InterpreterRecord(
        executable=variants(python.executable for python in interpreters),
        build=variants(python.version for python in interpreters),
        packages={
            name: variants(python.get(name, "none") for python in packages) for name in names
        },
    )


def begin(
    writer: RunWriter, resume: ResumePlan, plans: Mapping[str, TaskPlan], *, has_model: bool = False
) -> None:
    """Show every setting, take back what no longer holds, and store the record."""
    announce(resume.record)
    if resume.record.sandbox_layers:
        log.info("Sandbox: %s", ", ".join(resume.record.sandbox_layers))
    if resume.record.sandbox_gaps:
        log.warning("%s", describe_gaps(resume.record.sandbox_gaps))
    if writer.started:
        log.info("Resuming %s, which holds %d samples.", writer.path, len(writer.started))
    if prices := resume.changed_prices:
        log.warning("%s, but the replies that are stored keep their cost, or none", prices)
    for task, reason in resume.rescore.items():
        log.info("Scoring %s again: %s.", task, reason)
    void = void_verdicts(writer, plans, resume.rescore)
    writer.begin()
    writer.take_back(void, reopen_episodes(writer, plans, resume, has_model=has_model))
    # The record comes last, so that a crash never leaves an old verdict under the new limits.
    writer.set_record(resume.record)


def store_statements(writer: RunWriter, plans: Mapping[str, TaskPlan]) -> None:
    """Store each problem of an agent's task as its author stated it."""
    if agents := {name: plan for name, plan in plans.items() if plan.workspace}:
        statements = (
            RenderedPrompt(name, id, plan.task.prompt(problem))
            for name, plan in agents.items()
            for id, problem in plan.problems.items()
        )
        writer.set_prompts(agents, statements, were_sent=False)
