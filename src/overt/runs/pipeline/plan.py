"""What a command asks for, and which problems that selects in each task."""

import importlib.metadata
import logging
import os
import platform
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from overt.errors import InputError, some_of
from overt.records import Completion, Problem, SampleId
from overt.run_record import HarborRecord, RunKind, RunRecord, TaskRecord, WorkspaceRecord
from overt.runs.harbor.options import OWN_RUNTIMES
from overt.runs.pipeline.resolve import ResolvedTask, resolve_tasks
from overt.runs.store.files import RECORD
from overt.runs.store.run import Run
from overt.settings.groups import TURN_SETTINGS
from overt.settings.layers import Entry, Layer
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.builtin_task import Builtin, benchmark_of
from overt.tasks.grouping import check_group_fields, groups_of
from overt.tasks.harbor.task import HarborTask
from overt.tasks.own_file.sources import MemoryRows, RowSequence
from overt.tasks.own_file.task import OwnFile
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask, WorkspaceTask
from overt.workspaces.spec import WorkspaceSpec

if TYPE_CHECKING:
    from overt.models.spec import ModelSpec

log = logging.getLogger(__name__)

TaskChoice: TypeAlias = str | os.PathLike[str] | Task | Iterable[Mapping[str, Any]]
Phase: TypeAlias = Literal["generating", "scoring"]
Progress: TypeAlias = Callable[[Phase, int, int], None]
"""A callback that gets the phase, the samples done and the samples in all."""


@dataclass(frozen=True)
class RunRequest:
    """What `run` and `score` are asked to do."""

    tasks: Sequence[str | AnyTask]
    output: Path | None
    """None makes a new folder under `runs/`."""
    layers: Sequence[Layer]
    """The user's settings, of any group."""
    progress: Progress = lambda *_: None
    problem_ids: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By task name, the problems to take instead of those that the limits select."""
    reuse: Iterable[Completion] = ()
    """Samples to store as they are, because this run would generate the very same ones."""

    def resolve(self, spec: "ModelSpec | None" = None) -> list[ResolvedTask]:
        resumed = self._resumed_settings() if spec else {}
        return resolve_tasks(spec, self.tasks, self.layers, resumed=resumed)

    def _resumed_settings(self) -> dict[str, dict[str, Entry]]:
        """The stored settings of each task that has samples in the output folder."""
        if self.output is None or not (self.output / RECORD).is_file():
            return {}
        run = Run(self.output)
        begun = {
            name for name in run.record.tasks if any(c.task == name for c in run.completions())
        }
        return {name: run.record.settings_of(name) for name in begun}

    def folder(self) -> Path:
        return self.output or new_folder()


def new_folder() -> Path:
    return Path("runs", datetime.now().strftime("%Y%m%d-%H%M%S-%f"))


@dataclass(frozen=True)
class TaskPlan(ResolvedTask):
    """A resolved task with its data read and its problems selected."""

    identity: TaskRecord
    problems: Mapping[str, Problem]
    missing: Collection[str] = ()
    """The instances that a file of predictions leaves out, which need no image."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """By problem, why its image cannot be used now."""

    @property
    def scored(self) -> bool:
        return self.identity.metric != "none"

    @property
    def runs_programs(self) -> bool:
        return self.scored and not self.workspace

    @property
    def images(self) -> list[str]:
        """The images of the problems, each once."""
        if isinstance(self.task, HarborTask):
            listed = self.task.listed
            return [*dict.fromkeys(image for id in self.problems for image in listed[id].images)]
        assert isinstance(self.task, WorkspaceTask)
        return [*dict.fromkeys(map(self.task.image, self.problems.values()))]

    @property
    def pulls_images(self) -> bool:
        """Whether Overt fetches those, and not the runtime."""
        assert self.workspace
        runtime = self.workspace.runtime
        return runtime in OWN_RUNTIMES if self.harbor else runtime != "docker"

    def workspace_of(self, problem_id: str) -> WorkspaceSpec:
        task, settings, record = self.task, self.workspace, self.identity.workspaces
        assert isinstance(task, WorkspaceTask) and settings and record
        image, memory_mb = task.image(self.problems[problem_id]), self.scoring.memory_mb
        return WorkspaceSpec(image, record.images.get(image), memory_mb=memory_mb, **vars(settings))

    def record(self, n_samples: int | None) -> TaskRecord:
        """The task as `run.json` stores it."""
        task, problems = self.task, self.problems
        fields = task.details(problems.values()) if isinstance(task, Builtin) else {}
        fields |= {
            "problem_ids": tuple(problems),
            "n_samples": n_samples,
            "groups": groups_of(task, problems.values()) | fields.get("groups", {}),
            "notes": (*fields.get("notes", ()), *self._turn_notes()),
            "settings": dict(self.entries),
        }
        return self.identity.model_copy(update=fields)

    def _turn_notes(self) -> list[str]:
        turns, feedback = (self.entries.get(name, Entry(1)).value for name in TURN_SETTINGS)
        if turns == 1:
            return []
        seen = "was told so, but saw no hidden test"
        if feedback != "default":
            seen = "was shown the failing test, which may be a hidden (private) one"
        return [
            f"Each sample had up to {turns} tries, and its last is scored. A failed try {seen}. "
            "Only the score after turn 1 compares with that of a run without turns."
        ]


def plan_tasks(
    tasks: Iterable[ResolvedTask], request: RunRequest, started: Collection[SampleId]
) -> dict[str, TaskPlan]:
    return {resolved.task.name: plan_task(resolved, request, started) for resolved in tasks}


def plan_task(
    resolved: ResolvedTask, request: RunRequest, started: Collection[SampleId] = ()
) -> TaskPlan:
    """Select the problems. Any that has samples in `started` stays in the run."""
    task = resolved.task
    problems, start = task.problems(), resolved.run.limit_start
    check_group_fields(task, resolved.companions)
    asked = set(request.problem_ids.get(task.name, ()))
    offered = problems if asked or not resolved.run.problems else _named(resolved)
    if not asked and start >= len(offered):
        among = " among those that are named" if resolved.run.problems else ""
        raise InputError(
            f"limit_start is {start}, but {task.name} has only {len(offered)} problems{among}",
            f"pass a --limit_start below {len(offered)}",
        )
    asked = asked or {problem.id for problem in offered[start:][: resolved.run.limit]}
    held = {sample.problem_id for sample in started if sample.task == task.name}
    if isinstance(task, LiveCodeBench) and (outside := sorted(filter(task.leaves_out, held))):
        raise InputError(
            f"the output folder holds samples of {task.name} that are outside {task.edition}: "
            f"{some_of(outside)}",
            "repeat the stored dates and difficulty, widen them, or pass another --output",
        )
    if held := held - asked:
        log.info("The output folder holds %d more problems of %s; they stay.", len(held), task.name)
    chosen = {p.id: p for p in problems if p.id in asked or p.id in held}
    return TaskPlan(**vars(resolved), identity=_identity(task), problems=chosen)


def _identity(task: AnyTask) -> TaskRecord:
    """Return the part of the task's entry that is the same for every choice of problems."""
    data_version = task.data_version if isinstance(task, Builtin) else None
    record = TaskRecord(
        name=task.name,
        spec=task.spec or (f"{task.name}@{data_version}" if data_version else task.name),
        benchmark=benchmark_of(task),
        version=task.version,
        data_version=data_version,
        data_sha256=task.data_sha256(),
        language=task.language,
        metric=task.metric,
        total_problems=len(task._index),
        workspaces=WorkspaceRecord() if isinstance(task, WorkspaceTask | HarborTask) else None,
        harbor=HarborRecord() if isinstance(task, HarborTask) else None,
        broken_references=dict(task.broken_references) if isinstance(task, Builtin) else {},
    )
    return record.model_copy(update=task.source.provenance() if isinstance(task, OwnFile) else {})


def _named(resolved: ResolvedTask) -> list[Problem]:
    """The task's problems that `problems` names. An id may also be for another of the tasks."""
    task, ids = resolved.task, resolved.run.problems
    tasks = resolved.companions or [task]
    look = f"the ids of {task.name} look like {task.problems()[0].id}"
    if isinstance(task, LiveCodeBench) and (outside := [*filter(task.leaves_out, map(str, ids))]):
        raise InputError(
            f"problems names {some_of(outside)}, outside {task.edition}",
            "widen the dates or the difficulty",
        )
    if unknown := [repr(id) for id in ids if not any(other.find(id) for other in tasks)]:
        names = " or ".join(other.name for other in tasks)
        raise InputError(
            f"problems names {some_of(unknown)}, which {names} does not have",
            f"separate ids with commas; {look}",
        )
    named = {problem.id for problem in map(task.find, ids) if problem}
    if not named:
        raise InputError(
            f"problems names no problem of {task.name}", f"add one, or leave out that task; {look}"
        )
    return [problem for problem in task.problems() if problem.id in named]


def task_choices(tasks: TaskChoice | Sequence[TaskChoice] | None) -> list[str | Task]:
    """The `tasks` argument of the Python functions, as a list."""
    if tasks is None:
        return []
    if isinstance(tasks, str | os.PathLike | Task):
        return [tasks if isinstance(tasks, Task) else os.fspath(tasks)]
    # Iterating over a DataFrame or a mapping gives the names of its columns.
    if (
        isinstance(tasks, Mapping | bytes)
        or not isinstance(tasks, Iterable)
        or hasattr(tasks, "iloc")
    ):
        raise InputError(
            f"a task cannot be of the type {type(tasks).__name__}",
            "pass a name, a path, a list of dicts or a Dataset; for a DatasetDict, one of its "
            'splits; for a DataFrame, frame.to_dict("records")',
        )
    if isinstance(tasks, RowSequence) and hasattr(tasks, "column_names"):  # A Dataset.
        return [OwnFile(MemoryRows(tasks))]
    items: list[Any] = list(tasks)
    if any(isinstance(item, Mapping) for item in items):
        return [OwnFile(MemoryRows(items))]
    return [task for item in items for task in task_choices(item)]


def blank_record(kind: RunKind) -> RunRecord:
    """A new record with the time and the versions of Overt and Python, and no task yet."""
    versions = {"overt": importlib.metadata.version("overt"), "python": platform.python_version()}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return RunRecord(kind=kind, created=created, tasks={}, settings={}, libraries=versions)
