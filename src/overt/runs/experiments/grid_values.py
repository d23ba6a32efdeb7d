"""Checks the keys and values of a sweep's file, and finds the paths among them."""

import glob
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from overt.analysis.scoreboard.labels import natural_order
from overt.errors import ConfigError
from overt.files import SUFFIXES
from overt.runs.experiments.grid_cell import GivenValue, identity
from overt.settings.declarations import Declaration
from overt.settings.groups import declared
from overt.settings.layers import Layer, as_json, show
from overt.settings.resolution import Fault, raise_faults, unknown_keys
from overt.tasks.registry import task_names

log = logging.getLogger(__name__)

_NOT_DECLARED = ("model", "tasks", "generation_config")
"""What a sweep takes as settings, though a run takes them apart."""
_FOLDERS = ("model", "peft_model", "data_dir")
_FILES = ("protocol", "load_data_path", "python")
_WITH_COMMAS = ("problems", "devices")


def by_name(values: Mapping[Any, Any], path: Path) -> dict[str, Any]:
    """`values` with each key in its declared spelling. A flag's spelling is taken too."""
    named: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).removeprefix("--").replace("-", "_")
        if name in named:
            raise ConfigError(f"{path} sets {name} twice", "remove one of them")
        named[name] = value
    return named


def check_keys(values: Mapping[str, Any], path: Path, *also_known: str) -> None:
    instead = {"output": "pass --output", "num_return_sequences": "set n_samples"}
    faults = [
        Fault(f"a sweep's file cannot set {name}", str(path), f"{fix} instead")
        for name, fix in instead.items()
        if name in values
    ]
    others = Layer("file", str(path), {k: v for k, v in values.items() if k not in instead})
    raise_faults(faults + unknown_keys(others, [*declared(), *_NOT_DECLARED, *also_known]))


def expanded(name: str, value: Any, file: Path) -> list[Any]:
    """The models that a pattern such as `checkpoints/step-*` matches, or else `value` alone."""
    if not isinstance(value, str) or "*" not in value:
        return [value]
    # Only * is special, as brackets occur in the names of folders.
    pattern = "*".join(map(glob.escape, os.path.expanduser(value).rstrip("/").split("*")))  # noqa: PTH111
    pattern += "" if value.endswith(".gguf") else "/"
    matches = (glob.glob(pattern, root_dir=place) for place in (file.parent, Path()))  # noqa: PTH207
    if not (paths := {match.rstrip("/") for of_pattern in matches for match in of_pattern}):
        raise ConfigError(
            f"{name} is {value} in {file}, but no folder or GGUF file matches that",
            "correct the pattern; it is looked up beside the file and in the working folder",
        )
    return sorted(paths, key=natural_order)


class ValueReader:
    """Checks the values of one file, or with None those of the flags, and gathers their faults."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._folder = file.parent if file else Path()
        self._declared = declared()
        self.faults: list[Fault] = []
        self.on_server = False
        """A server knows a model by the name that it was given, even if that is a folder's."""

    def read_each(self, values: Mapping[str, Any]) -> dict[str, GivenValue]:
        return {name: self.read(name, value) for name, value in values.items()}

    def read_all(self, name: str, values: Sequence[Any]) -> list[GivenValue]:
        """The different values of one setting of the grid."""
        before = len(self.faults)
        read = [self.read(name, value, in_grid=True) for value in values]
        if len(self.faults) > before:
            del self.faults[before + 1 :]
            return []
        different: dict[str, GivenValue] = {}
        for value in read:
            if different.setdefault(identity(value.used), value) is not value:
                log.warning("the grid repeats %s %s, which runs once", name, show(value.shown))
        if len({identity(value.shown) for value in different.values()}) < len(different):
            self._refuse(
                f"the grid's values of {name} differ only in secrets, which are never stored",
                "give each of them a sweep of its own",
            )
        return list(different.values())

    def read(self, name: str, value: Any, *, in_grid: bool = False) -> GivenValue:
        declaration = self._declared.get(name)
        if value is None and name not in ("model", "tasks"):
            return GivenValue(None, None)
        shown_as = declaration.facts.shown_as if declaration else as_json
        try:
            value = _checked(declaration, value) if declaration else _checked_apart(name, value)
        except ValueError as rule:
            message = f"{name} is {show(shown_as(value))[:100]}, but it must be {rule}"
            self._refuse(message, _advice(name, declaration, value, in_grid))
            return GivenValue(None, None)
        if name in ("model", "peft_model") and "*" in value and not in_grid and self._file:
            self._refuse(f"{name} is the pattern {value}", "move the setting under grid: or runs:")
        if name == "tasks":
            parts = [part for spec in value for part in self._split(spec)]
            return GivenValue([self._task(part) for part in parts], ",".join(parts))
        return GivenValue(self._located(name, value), shown_as(value))

    def _split(self, spec: str) -> list[str]:
        whole = any(os.path.isfile(place / spec) for place in (self._folder, Path()))  # noqa: PTH113
        return [spec] if whole else [part.strip() for part in spec.split(",") if part.strip()]

    def _task(self, spec: str) -> str:
        file, class_mark, name = spec.partition(".py:")
        if class_mark:
            return f"{self._located('tasks', f'{file}.py')}:{name}"
        return str(self._located("tasks", spec))

    def _located(self, name: str, value: Any) -> Any:
        """The absolute path, if `value` names something beside the file or in `.`."""
        if not isinstance(value, str) or not value or (name == "model" and self.on_server):
            return value
        exists: Callable[[Path], bool]
        is_folder = name in _FOLDERS and not value.endswith(".gguf")
        if name == "generation_config" and ("/" in value or value.lower().endswith(SUFFIXES)):
            exists = os.path.exists
        elif name == "tasks":
            exists = _holds_task
        elif name in (*_FOLDERS, *_FILES):
            exists = os.path.isdir if is_folder else os.path.isfile
        else:
            return value
        typed = os.path.expanduser(value)  # noqa: PTH111, as `Path.expanduser` can raise
        existing = [place / typed for place in (self._folder, Path()) if exists(place / typed)]
        if len(existing) == 2 and not existing[0].samefile(existing[1]):
            self._refuse(
                f"{name} is {value}, which exists both beside the file and in the working folder",
                "write the absolute path, or run the command in the file's folder",
            )
        if not existing:
            return value
        # A link to an interpreter is what chooses its environment, so it is not followed.
        return str(
            existing[0].resolve() if is_folder else existing[0].parent.resolve() / existing[0].name
        )

    def _refuse(self, message: str, fix: str) -> None:
        self.faults.append(Fault(message, str(self._file or "an argument"), fix))


def _holds_task(path: Path) -> bool:
    """Whether `path` is a file or a folder of problems. A built-in task goes before a folder."""
    return os.path.isfile(path) or (os.path.isdir(path) and path.name not in task_names())  # noqa: PTH112, PTH113


def _checked(declaration: Declaration, value: Any) -> Any:
    """`value` in its declared type. Text is read as a flag's is, as `1e3` is text in YAML."""
    if declaration.kind in (int, float) and isinstance(value, str):
        if value.lower() == "none":
            return None
        with suppress(ValueError):
            value = float(value) if "e" in value.lower() else value
    if declaration.name in _WITH_COMMAS and isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    if declaration.name == "devices" and isinstance(value, list | int):
        value = list(map(str, value if isinstance(value, list) else [value]))
    return declaration.check(value)


def _checked_apart(name: str, value: Any) -> Any:
    if name == "tasks":
        specs = value if isinstance(value, list) else [value]
        if not specs or not all(isinstance(spec, str) and spec.strip(", ") for spec in specs):
            raise ValueError("a task's name or file, or a list of those")
        return specs
    if name == "generation_config" and isinstance(value, dict):
        return value
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a name or a path, as text")
    return value


def _advice(name: str, declaration: Declaration | None, value: Any, in_grid: bool) -> str:
    is_list = declaration.is_list if declaration else name == "tasks"
    if in_grid and is_list:
        return "each item under grid is one whole value, so put each list in brackets of its own"
    if isinstance(value, list) and not is_list and not in_grid:
        return "to try each of these values, move the setting under grid:"
    if isinstance(value, str) and "," in value and in_grid:
        return "put the values in brackets, as in [0.2, 0.8]"
    if isinstance(value, int | float) and (declaration is None or declaration.kind is str):
        return "put it in quotes"
    return "correct that value"
