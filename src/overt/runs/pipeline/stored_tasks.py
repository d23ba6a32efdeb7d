"""Resolves the tasks of a stored run again, to score or export its samples."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from overt.errors import InputError
from overt.runs.pipeline.resolve import ResolvedTask, resolve_tasks
from overt.runs.store.run import Run
from overt.settings.groups import ScoreSettings, TaskSettings, declared, effect_of, in_scope
from overt.settings.layers import Entry, Layer, show, stored_layers
from overt.tasks.task import Task

log = logging.getLogger(__name__)


def resolve_stored(
    run: Run, choices: Sequence[str | Task], layers: Sequence[Layer], *, keep_limits: bool = False
) -> list[ResolvedTask]:
    """Resolve `choices`, or else the run's own tasks, for scoring the samples of `run`.

    Each of the run's own tasks keeps the prompt settings that its texts were written under. With
    `keep_limits` it keeps its limits too, unless `layers` set others.
    """
    kept = set(declared([TaskSettings]))
    if keep_limits:
        limits = (name for name in declared([ScoreSettings]) if effect_of(name) == "score")
        kept |= set(limits) - set(in_scope("permission"))
    stored = {name: run.record.settings_of(name) for name in run.record.tasks}
    own_layers = {
        name: stored_layers(usable_here({key: entries[key] for key in kept}))
        for name, entries in stored.items()
    }
    specs = [task.spec for task in run.record.tasks.values()]
    tasks = resolve_tasks(None, choices or specs, layers, own_layers)
    for resolved in tasks:
        if resolved.task.name in stored:
            _check_prompts(run, resolved, stored[resolved.task.name])
        if not choices:
            _check_data(run, resolved.task)
    return tasks


def task_of(run: Run, name: str, layers: Sequence[Layer] = ()) -> Task:
    """The run's task `name` as it was run. Of `layers`, only a new `data_dir` counts."""
    folder = [layer.only(["data_dir"]) for layer in layers]
    [resolved] = resolve_stored(run, [run.record.tasks[name].spec], folder)
    _check_data(run, resolved.task)
    return resolved.task


def usable_here(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """`entries` without a `data_dir` that this machine lacks. Data is identified by its hash."""
    return {
        name: entry
        for name, entry in entries.items()
        if name != "data_dir" or Path(entry.value or ".").expanduser().is_dir()
    }


def check_chat(run: Run, asked: Entry, stored: Entry) -> None:
    """Report a `chat` argument that the samples contradict. Each records whether it is a reply."""
    if asked.value and not stored.value:
        raise InputError(f"{run.path} does not hold chat replies", "remove --chat")
    if stored.value and not asked.value and asked.source == "argument":
        log.warning("chat is false, but %s holds chat replies, which are read as such", run.path)


def _check_prompts(run: Run, resolved: ResolvedTask, stored: Mapping[str, Entry]) -> None:
    """Refuse other prompt settings for a model's texts, which continue the prompts as sent."""
    for name, entry in resolved.task.settings.explain().items():
        if run.record.model and effect_of(name) == "text" and entry.value != stored[name].value:
            raise InputError(
                f"{name} is {show(entry.value)} from {entry.where}, but the texts in {run.path} "
                f"were written with {show(stored[name].value)}",
                f"remove --{name}, or write new texts with overt run --like {run.path}",
            )


def _check_data(run: Run, task: Task) -> None:
    stored = run.record.tasks[task.name]
    if task.data_sha256() != stored.data_sha256:
        raise InputError(
            f"the data of {stored.spec} has changed since {run.path} was made",
            f"restore the data with the sha256 {stored.data_sha256}",
        )
