"""What a command asks for, and what that comes to for each task."""

import importlib.metadata
import logging
import os
import platform
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.records import Completion, Problem, SampleId
from overt.run_record import RunRecord, TaskRecord
from overt.settings.base import pick
from overt.settings.groups import RunSettings, ScoreSettings
from overt.settings.layers import Entry, Layer
from overt.tasks.registry import load_tasks
from overt.tasks.task import Task

log = logging.getLogger(__name__)

TaskChoice: TypeAlias = str | os.PathLike[str] | Task
Phase: TypeAlias = Literal["generating", "scoring"]
Progress: TypeAlias = Callable[[Phase, int, int], None]
"""Told how many samples of a phase are done, and how many there are."""


@dataclass(frozen=True)
class RunRequest:
    """What `run` and `score` are asked to do."""

    tasks: Sequence[str | Task]
    output: Path | None
    """None makes a new folder under `runs/`."""
    layers: Sequence[Layer]
    """The user's settings, of any group."""
    progress: Progress = lambda *_: None
    problem_ids: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By task name, the problems to take instead of those that the limits select."""
    reuse: Iterable[Completion] = ()
    """Samples known to be the ones that this run would generate."""

    @property
    def settings(self) -> RunSettings:
        return pick(RunSettings, self.layers)

    def load_tasks(self, files: ModelFiles | None = None) -> list[Task]:
        if not self.tasks:
            raise InputError("no task was given", "pass --tasks; overt tasks lists them")
        return load_tasks(self.tasks, self.layers, files)

    def folder(self) -> Path:
        return self.output or Path("runs", datetime.now().strftime("%Y%m%d-%H%M%S-%f"))


@dataclass(frozen=True)
class TaskPlan:
    """A task with the problems to run and the limits for their programs."""

    task: Task
    identity: TaskRecord
    problems: Mapping[str, Problem]
    limits: ScoreSettings

    @property
    def scored(self) -> bool:
        return self.identity.metric != "none"

    def record(self, entries: Mapping[str, Entry], n_samples: int | None) -> TaskRecord:
        """The task as `run.json` stores it, with its own settings after `entries`."""
        settings = {**entries, **self.task.settings.explain(), **self.limits.explain()}
        extent = {"problem_ids": tuple(self.problems), "n_samples": n_samples}
        return self.identity.model_copy(update={**extent, "settings": settings})


def plan_task(
    task: Task, order: RunRequest, chat: bool, completed: Collection[SampleId]
) -> TaskPlan:
    """Select the problems. Those that the folder has samples of stay in the run."""
    limits = pick(ScoreSettings, [task.layer(chat), *order.layers])
    problems = task.problems()
    asked = set(order.problem_ids.get(task.name) or _within_limits(task, problems, order.settings))
    held = {sample.problem_id for sample in completed if sample.task == task.name} - asked
    if held:
        log.info("The output folder holds %d more problems of %s; they stay.", len(held), task.name)
    chosen = {p.id: p for p in problems if p.id in asked or p.id in held}
    return TaskPlan(task, task.record(), chosen, limits)


def _within_limits(task: Task, problems: Sequence[Problem], settings: RunSettings) -> list[str]:
    start = settings.limit_start
    if start >= len(problems):
        raise InputError(
            f"limit_start is {start}, but {task.name} has only {len(problems)} problems",
            f"pass a --limit_start below {len(problems)}",
        )
    return [problem.id for problem in problems[start:][: settings.limit]]


def task_choices(tasks: TaskChoice | Sequence[TaskChoice] | None) -> list[str | Task]:
    """The `tasks` argument of the Python functions, as a list."""
    if tasks is None:
        return []
    listed = [tasks] if isinstance(tasks, str | os.PathLike | Task) else tasks
    return [task if isinstance(task, Task) else os.fspath(task) for task in listed]


def blank_record(kind: Literal["run", "score", "references"]) -> RunRecord:
    """A record of this moment and this installation, with no task yet."""
    versions = {"overt": importlib.metadata.version("overt"), "python": platform.python_version()}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return RunRecord(kind=kind, created=created, tasks={}, settings={}, libraries=versions)
