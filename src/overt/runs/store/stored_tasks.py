"""The tasks of a stored run, loaded again from its record."""

from collections.abc import Sequence
from pathlib import Path

from overt.errors import InputError
from overt.runs.store.run import Run
from overt.settings.base import declarations
from overt.settings.groups import TaskSettings
from overt.settings.layers import Layer, layers_from
from overt.tasks.registry import load_tasks
from overt.tasks.task import Task


def tasks_of(run: Run, layers: Sequence[Layer] = ()) -> list[Task]:
    """The tasks as they were run, or an error. `layers` may name another `data_dir`."""
    return [task_of(run, name, layers) for name in run.record.tasks]


def task_of(run: Run, name: str, layers: Sequence[Layer] = ()) -> Task:
    stored, settings = run.record.tasks[name], run.record.settings_of(name)
    entries = {key: settings[key] for key in declarations(TaskSettings) if key in settings}
    # The run may come from another machine, and data is known by its hash, not by its place.
    if not Path(entries["data_dir"].value or ".").is_dir():
        del entries["data_dir"]
    own = [layer for layer in layers_from(entries) if layer.source != "task"]
    (task,) = load_tasks([stored.spec], [*own, *layers])
    found = task.record()
    if found.data_sha256 != stored.data_sha256:
        raise InputError(
            f"the data of {stored.spec} has changed since {run.path} was made",
            f"restore the data with the sha256 {stored.data_sha256}",
        )
    return task
