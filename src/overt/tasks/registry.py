"""Finds the tasks that `--tasks` names: built in, from a plugin, or in the user's own file.

A plugin is a package with an `overt.tasks` entry point. Nothing here reads a benchmark's data.
"""

import copy
import fnmatch
import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError, did_you_mean, suggestions
from overt.settings.base import declarations
from overt.settings.groups import TaskSettings
from overt.settings.layers import Layer
from overt.tasks.builtin_task import Builtin
from overt.tasks.class_file import instantiate, load_task
from overt.tasks.configuring import configure, honours
from overt.tasks.harbor import task as harbor
from overt.tasks.own_file import hub
from overt.tasks.own_file.sources import IN_MEMORY, FileRows
from overt.tasks.own_file.task import OwnFile
from overt.tasks.protocols.protocol import load_protocol, published_protocols
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

_BUILTIN_MODULES = (
    "starter",
    "humaneval",
    "mbpp",
    "evalplus.task",
    "instruct",
    "infilling",
    "gsm",
    "cruxeval",
    "quixbugs",
    "apps.task",
    "livecodebench.task",
    "bigcodebench",
    "ds1000",
    "multipl_e.task",
    "humanevalpack.task",
    "swebench.task",
    "terminal_bench",
)
"""The modules under `builtin` that define tasks. Each lists them in `TASKS`."""

_ENTRY_POINT_GROUP = "overt.tasks"
_DATA_VARIABLE = "OVERT_DATA_DIR"
_CLASS_IN_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>.*))?")
_FILE_ENDINGS = (".jsonl", ".json", ".gz", ".xz", ".ndjson", ".parquet", ".csv", ".tsv")


def builtin_tasks() -> Iterator[AnyTask]:
    """A fresh copy of every built-in task. Modules load lazily, so a search can stop early."""
    for module in _BUILTIN_MODULES:
        yield from map(copy.copy, importlib.import_module(f"overt.tasks.builtin.{module}").TASKS)


def plugin_names() -> list[str]:
    """The task names that installed plugins register. No plugin is imported."""
    from importlib.metadata import entry_points

    return sorted(entry_points(group=_ENTRY_POINT_GROUP).names)


def task_names() -> list[str]:
    """The names of the built-in tasks, then those of the plugins' tasks."""
    return list(dict.fromkeys([*(task.name for task in builtin_tasks()), *plugin_names()]))


def load_tasks(
    specs: Sequence[str | AnyTask],
    layers: Sequence[Layer],
    files: ModelFiles | None = None,
    stored: Mapping[str, Sequence[Layer]] | None = None,
) -> list[AnyTask]:
    """The tasks that `specs` name, each with its settings resolved from `layers`.

    A spec is a name, `name@version`, a pattern, the path of a file of problems, `file.py:Class`,
    `hf:NAME`, several of those with commas between them, or a `Task`, which is copied.
    """
    tasks = find_tasks(specs)
    _refuse_unhonoured(tasks, layers)
    folder = os.environ.get(_DATA_VARIABLE)
    environment = Layer("environment", _DATA_VARIABLE, {"data_dir": folder} if folder else {})
    for task in tasks:
        own = [environment, *(stored or {}).get(task.name, ()), *layers]
        honoured = [name for name in declarations(TaskSettings) if honours(task, name)]
        configure(task, [layer.only(honoured) for layer in own], files)
    return tasks


def find_tasks(specs: Sequence[str | AnyTask]) -> list[AnyTask]:
    """The tasks that `specs` name, each once, not yet configured."""
    by_name: dict[str, AnyTask] = {}
    for task in (task for spec in specs for task in _expand(spec)):
        first = by_name.setdefault(task.name, task)
        if _identity(first) != _identity(task):
            raise InputError(
                f"two different tasks are called {task.name}, and a run knows a task by its name",
                "rename one, or give each a run of its own",
            )
    if not by_name:
        raise InputError("no task was given", "pass --tasks; overt tasks lists them")
    return list(by_name.values())


def _identity(task: AnyTask) -> tuple[object, ...]:
    if isinstance(task, OwnFile) and task.spec == IN_MEMORY:
        return (task.source,)
    return type(task), task.spec, task.data_version if isinstance(task, Builtin) else None


def _expand(spec: object) -> list[AnyTask]:
    if not isinstance(spec, str | os.PathLike):
        return [copy.copy(_validated(spec))]
    text = str(spec)
    is_a_file = os.path.isfile(text) or os.path.isfile(text.rpartition(":")[0])  # noqa: PTH113
    parts = [text] if "," in text and is_a_file else text.split(",")
    return [task for part in parts if part.strip() for task in _look_up(part.strip())]


def _look_up(spec: str) -> list[AnyTask]:
    if spec.startswith(hub.PREFIX):
        return [OwnFile(hub.HubRows(spec))]
    if spec == IN_MEMORY:
        raise InputError(
            "the run's problems were rows given in Python, of which it stores only a hash",
            "pass the same rows as tasks, in Python",
        )
    if named := _CLASS_IN_FILE.fullmatch(spec):
        return [_validated(load_task(Path(named["path"]), named["name"]))]
    if spec.startswith(harbor.PREFIX):
        return [harbor.named_dataset(spec)]
    name, at, version = spec.partition("@")
    builtin = next((task for task in builtin_tasks() if task.name == name), None)
    if task := builtin or _load_plugin(name):
        return [_at_version(task, version) if at else task]
    if harbor.holds_harbor_tasks(Path(spec).expanduser()):
        return [harbor.HarborFolder(Path(spec))]
    if os.path.exists(spec) or os.sep in spec or spec.endswith(_FILE_ENDINGS):  # noqa: PTH110
        return [_file_task(Path(spec))]
    names = task_names()
    if matches := [known for known in names if fnmatch.fnmatchcase(known, name)]:
        return [task for match in matches for task in _look_up(match + at + version)]
    guess = did_you_mean(suggestions(name, names))
    if not guess and name in published_protocols():
        raise InputError(
            f"{name} is a protocol, not a task",
            f"pass --protocol {name} with one of: {load_protocol(name).suited}",
        )
    raise InputError(
        f"there is no task called {name}",
        f"{guess} `overt tasks` lists them all"
        if guess
        else "`overt tasks` lists them; a file of your own is given by its path",
    )


def _file_task(path: Path) -> AnyTask:
    from overt.tasks.builtin.swebench.rows import holds_instances
    from overt.tasks.builtin.swebench.task import SweBenchFile

    source = FileRows(path)
    _, first_row = next(iter(()) if source.is_spreadsheet else source.records(()), ("", None))
    return SweBenchFile(path) if holds_instances(first_row) else OwnFile(source)


def _at_version(task: AnyTask, version: str) -> AnyTask:
    if isinstance(task, WorkspaceTask) and re.fullmatch(r"main|[0-9a-f]{40}", version):
        task.data_version = version
        return task
    known = task.versions if isinstance(task, Builtin) else {}
    chosen = next((v for v in known if v.removeprefix("v") == version.removeprefix("v")), None)
    if chosen is None or not isinstance(task, Builtin):
        fix = f"choose one of {', '.join(known)}" if known else f"it has only one: pass {task.name}"
        if isinstance(task, WorkspaceTask):
            fix = "give main, or all 40 digits of a commit of its data set on the Hub"
        elif isinstance(task, harbor.HarborTask):
            fix += f", or write {harbor.PREFIX}NAME@VERSION"
        raise InputError(f"{task.name} has no data version {version}", fix)
    task.data_version = chosen
    return task


def _refuse_unhonoured(tasks: list[AnyTask], layers: Sequence[Layer]) -> None:
    """Raise if the user passed a task setting that none of the chosen tasks uses."""
    for name, declaration in declarations(TaskSettings).items():
        values = (layer.values.get(name) for layer in layers if layer.source == "argument")
        typed = any(value and value != declaration.default for value in values)
        if typed and not any(honours(task, name) for task in tasks):
            raise ConfigError(
                f"{name} has no effect on {', '.join(task.name for task in tasks)}",
                f"leave out --{name}; `overt tasks NAME` shows the settings that a task takes"
                + (". A prompt of your own goes in --prompt_template" if name == "prompt" else ""),
            )


def _load_plugin(name: str) -> AnyTask | None:
    """Import the plugin task called `name`, if there is one."""
    from importlib.metadata import entry_points

    points = {point.value: point for point in entry_points(group=_ENTRY_POINT_GROUP, name=name)}
    if len(points) > 1:
        raise InputError(
            f"several packages offer a task called {name}: {', '.join(points)}",
            "uninstall all but one, or rename their entry points",
        )
    if not points:
        return None
    [point] = points.values()
    return _validated(instantiate(point.load, name, name, f"the task {name} ({point.value})"))


def _validated(task: object) -> AnyTask:
    """Return `task` after checking that it is a `Task` and has a name."""
    if not isinstance(task, AnyTask):
        raise InputError(
            f"{task!r} is not a task",
            "give a task's name, a file's path, or an instance of a subclass of overt.Task",
        )
    if not isinstance(getattr(task, "name", None), str) or not task.name:
        raise InputError(f"{type(task).__name__} has no name", 'give it one: name = "my-task"')
    return task
