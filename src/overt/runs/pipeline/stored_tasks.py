"""Resolves the tasks of a stored run again, to score or export its samples."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from overt.errors import InputError
from overt.runs.pipeline.resolve import ResolvedTask, resolve_tasks
from overt.runs.store.run import Run
from overt.settings.groups import ScoreSettings, TaskSettings, declared, effect_of, in_scope
from overt.settings.layers import Entry, Layer, recorded_defaults, show, stored_layers
from overt.settings.workspaces import WorkspaceSettings
from overt.tasks.own_file.task import OwnFile
from overt.tasks.protocols.layers import named_protocol, without_protocol
from overt.tasks.registry import find_tasks
from overt.tasks.workspace_task import AnyTask

log = logging.getLogger(__name__)

_READING = ("chat", "prefill", "examples", "extractor", "grader")


def resolve_stored(
    run: Run,
    choices: Sequence[str | AnyTask],
    layers: Sequence[Layer],
    *,
    keep_limits: bool = False,
) -> list[ResolvedTask]:
    """Resolve `choices`, or else the run's own tasks, for scoring the samples of `run`.

    Each of the run's own tasks keeps the prompt settings that its texts were written under. With
    `keep_limits` it keeps its limits too, unless `layers` set others.
    """
    kept = {*declared([TaskSettings]), "chat"}
    if keep_limits:
        limits = (
            name
            for name in declared([ScoreSettings, WorkspaceSettings])
            if effect_of(name) == "score"
        )
        kept |= set(limits) - set(in_scope("permission"))
    kept -= {name for layer in layers for name in layer.values if effect_of(name) == "score"}
    own_layers = {}
    for name in run.record.tasks:
        entries = usable_here(run.record.settings_of(name))
        if named_protocol(layers):
            others = without_protocol(entries)
            entries = {k: e for k, e in entries.items() if k in others or effect_of(k) != "score"}
        recorded = [*stored_layers(entries), *recorded_defaults(entries)]
        own_layers[name] = [layer.only(kept) for layer in recorded]
    if choices:
        # Another task that is given these replies reads them in the same way.
        reading = [layer.only(_READING) for layer in next(iter(own_layers.values()))]
        chosen = [_under_stored_name(task, run) for task in find_tasks(choices)]
        return resolve_tasks(None, chosen, layers, {t.name: reading for t in chosen} | own_layers)
    specs = [_spec_here(run, name) for name in run.record.tasks]
    tasks = resolve_tasks(None, specs, layers, own_layers)
    for resolved in tasks:
        _check_data(run, resolved.task)
    return tasks


def task_of(run: Run, name: str, layers: Sequence[Layer] = ()) -> AnyTask:
    """The run's task `name` as it was run. Of `layers`, only a new `data_dir` counts."""
    folder = [layer.only(["data_dir"]) for layer in layers]
    [resolved] = resolve_stored(run, [_spec_here(run, name)], folder)
    _check_data(run, resolved.task)
    return resolved.task


def read_from_copy(run: Run, spec: str) -> None:
    """If `spec` names a copy of one of the run's task files, have `run` use it, in memory only."""
    if not _file_of(spec).is_file():
        return
    for task in (_under_stored_name(task, run) for task in find_tasks([spec])):
        if stored := run.record.tasks.get(task.name):
            moved = {task.name: stored.model_copy(update={"spec": spec})}
            run.record = run.record.model_copy(update={"tasks": run.record.tasks | moved})


def _file_of(spec: str) -> Path:
    return Path(re.sub(r"(?<=\.py):\w*$", "", spec))


def _spec_here(run: Run, name: str) -> str:
    """Return what loads the run's task `name`, unless that is a file which this machine lacks."""
    stored = run.record.tasks[name]
    file = _file_of(stored.spec)
    if file.is_absolute() and not file.exists():
        others = [other for other in run.record.tasks if other != name]
        raise InputError(
            f"{run.path} read its task {name} from {file}, which is not on this machine",
            f"pass --tasks {','.join([f'PATH{stored.spec.removeprefix(str(file))}', *others])}, "
            f"where PATH is an unchanged copy of {file.name}",
        )
    return stored.spec


def _under_stored_name(task: AnyTask, run: Run) -> AnyTask:
    """Name a renamed copy of one of the run's task files as the run does."""
    if isinstance(task, OwnFile) and task.name not in run.record.tasks:
        names = {stored.data_sha256: name for name, stored in run.record.tasks.items()}
        task.name = names.get(task.data_sha256(), task.name)
    return task


def usable_here(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """`entries` without a `data_dir` that this machine lacks. Data is identified by its hash."""
    return {
        name: entry
        for name, entry in entries.items()
        if name != "data_dir" or Path(entry.value or ".").expanduser().is_dir()
    }


def with_history(resolved: ResolvedTask, run: Run, origin: str) -> ResolvedTask:
    """Add to `resolved` how the samples of the task `origin` in `run` were made and selected."""
    stored = run.record.settings_of(origin)
    kept = stored.keys() - resolved.entries.keys()
    # Another task's rows have their own columns.
    own_names = ("column_map",) if resolved.task.name != origin else ()
    for name in (name for name in resolved.entries if name not in own_names):
        if name == "chat" or (run.record.model and effect_of(name) == "text"):
            _check_written_with(run, name, stored[name], resolved, origin)
            kept.add(name)
    # These stay as stored, unless this command gives its own.
    if resolved.entries["protocol"].value in (None, stored["protocol"].value):
        kept.add("protocol")
    for names in (("problems", "limit", "limit_start"), ("scheduler",), ("data_dir",)):
        if not any(resolved.entries[name].value for name in names):
            kept.update(names)
    return resolved.with_entries({name: e for name, e in stored.items() if name in kept})


def _check_written_with(run: Run, name: str, was: Entry, now: ResolvedTask, origin: str) -> None:
    """Refuse a value of `name` that would misread the stored texts; warn of one with no effect."""
    asked, own_prompt = now.entries[name], name != "chat" and now.task.name == origin
    # A scored copy may record another task's values, which is no conflict unless one is typed.
    is_read_again = own_prompt and run.record.kind == "run" and not now.workspace
    matters = asked.source == "argument" or is_read_again
    if asked.value == was.value or not matters:
        return
    if name == "chat" and asked.value:
        raise InputError(f"{run.path} does not hold chat replies", "remove --chat")
    message = (
        f"{name} is {show(asked.value)} from {asked.where}, "
        f"but the texts in {run.path} were written with {show(was.value)}"
    )
    if own_prompt:
        raise InputError(message, f"remove --{name}, or write new texts with overt run --like")
    log.warning("%s, so it has no effect on them", message)


def _check_data(run: Run, task: AnyTask) -> None:
    stored = run.record.tasks[task.name]
    if task.data_sha256() != stored.data_sha256:
        raise InputError(
            f"the data of {stored.spec} has changed since {run.path} was made",
            f"restore the data with the sha256 {stored.data_sha256}",
        )
