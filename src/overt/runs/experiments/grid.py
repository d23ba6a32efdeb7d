"""Reads a sweep's file into its cells."""

import glob
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from overt.analysis.scoreboard.labels import natural_order
from overt.errors import ConfigError
from overt.files import SUFFIXES, read_config_file
from overt.settings.declarations import Declaration
from overt.settings.groups import declared
from overt.settings.layers import Layer, as_json, show
from overt.settings.resolution import Fault, raise_faults, unknown_keys

log = logging.getLogger(__name__)

MOST_CELLS = 2000
_GRID = "grid"
_NOT_DECLARED = ("model", "tasks", "generation_config")
"""What a sweep takes as settings, though a run takes them apart."""
_FOLDERS = ("model", "peft_model", "data_dir")
_FILES = ("tasks", "protocol", "load_data_path", "python")
_WITH_COMMAS = ("problems", "devices")


@dataclass(frozen=True)
class GivenValue:
    """A checked value of the file."""

    used: Any
    """What the run gets. A path is absolute."""
    shown: Any
    """As JSON and without secrets. A path is as the file has it."""


@dataclass(frozen=True, eq=False)
class GridCell:
    """One combination of the grid's values, with all else that its run is given."""

    varied: Mapping[str, GivenValue]
    fixed: Mapping[str, GivenValue]
    layers: Sequence[Layer]
    """The same values, but for those in `_NOT_DECLARED`."""

    def get(self, name: str) -> Any:
        setting = self.varied.get(name) or self.fixed.get(name)
        return setting.used if setting else None


def identity(value: Any) -> str:
    """A text that is equal for equal values."""
    return json.dumps(value, sort_keys=True, default=str)


def read_grid(path: Path, typed: Mapping[str, Any]) -> list[GridCell]:
    """The cells, with the last setting of the grid changing fastest. `typed` wins over the file."""
    content = _by_name(read_config_file(path), path)
    grid = content.pop(_GRID, None)
    _check_keys(content, path, _GRID)
    if not grid or not isinstance(grid, dict):
        raise ConfigError(
            f"{path} has no grid of settings",
            "under grid:, give each setting a list, as in temperature: [0.2, 0.8]",
        )
    lists = {k: v if isinstance(v, list) else [v] for k, v in _by_name(grid, path).items()}
    _check_keys(lists, path)
    # A server knows a model by the name that it was given, even if that is a folder's.
    on_server = any(part.get("base_url") for part in (content, typed, lists))
    for name in {"peft_model", *(() if on_server else ("model",))} & lists.keys():
        lists[name] = [part for value in lists[name] for part in _expanded(name, value, path)]
    raise_faults(list(_grid_faults(lists, content, typed, str(path))))
    reader, flags = _ValueReader(path, on_server), _ValueReader(None, on_server)
    fixed = {name: reader.read(name, v) for name, v in content.items() if name not in typed}
    overrides = {name: flags.read(name, value) for name, value in typed.items()}
    axes = {name: reader.read_all(name, values) for name, values in lists.items()}
    raise_faults([*reader.faults, *flags.faults])
    # The file stands for a command line, so its values are refused wherever a flag would be.
    base, top = _layer(str(path), fixed), _layer("", overrides)
    cells = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [GridCell(c, fixed | overrides, (base, top, _layer(f"{path}, grid", c))) for c in cells]


def _expanded(name: str, value: Any, file: Path) -> list[Any]:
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


def _layer(origin: str, values: Mapping[str, GivenValue]) -> Layer:
    """A null leaves a setting unset, unless it is one of the setting's own values."""
    known = declared()
    used = {name: value.used for name, value in values.items() if name in known}
    kept = {k: v for k, v in used.items() if v is not None or known[k].default is None}
    return Layer("argument", origin, kept)


def _by_name(values: Mapping[Any, Any], path: Path) -> dict[str, Any]:
    """`values` with each key in its declared spelling. A flag's spelling is taken too."""
    named: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).removeprefix("--").replace("-", "_")
        if name in named:
            raise ConfigError(f"{path} sets {name} twice", "remove one of them")
        named[name] = value
    return named


def _check_keys(values: Mapping[str, Any], path: Path, *also_known: str) -> None:
    instead = {"output": "pass --output", "num_return_sequences": "set n_samples"}
    faults = [
        Fault(f"a sweep's file cannot set {name}", str(path), f"{fix} instead")
        for name, fix in instead.items()
        if name in values
    ]
    others = Layer("file", str(path), {k: v for k, v in values.items() if k not in instead})
    raise_faults(faults + unknown_keys(others, [*declared(), *_NOT_DECLARED, *also_known]))


def _grid_faults(
    lists: Mapping[str, list[Any]], fixed: Mapping[str, Any], typed: Mapping[str, Any], file: str
) -> Iterator[Fault]:
    for name, values in lists.items():
        if not values:
            yield Fault(f"the grid has no value for {name}", file, "add one, or remove the setting")
        elif name in fixed:
            yield Fault(f"{name} is both in the grid and above it", file, "remove one of them")
        elif name in typed:
            yield Fault(f"--{name} would replace every value of the grid", file, "remove the flag")
    for name in ("model", "tasks"):
        if not (name in lists or fixed.get(name) or typed.get(name)):
            yield Fault(f"the sweep names no {name}", file, f"add {name}: to it, or to its grid")
    if (count := prod(map(len, lists.values()))) > MOST_CELLS:
        sizes = " x ".join(f"{len(values):,} of {name}" for name, values in lists.items())
        message = f"the grid has {count:,} cells ({sizes}), and the limit is {MOST_CELLS:,}"
        yield Fault(message, file, "take fewer values, or split it into several sweeps")


class _ValueReader:
    """Checks the values of one file, or with None those of the flags, and gathers their faults."""

    def __init__(self, file: Path | None, on_server: bool) -> None:
        self._file, self._on_server = file, on_server
        self._folder = file.parent if file else Path()
        self._declared = declared()
        self.faults: list[Fault] = []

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
            self._refuse(f"{name} is the pattern {value}", "move the setting under grid:")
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
        if not isinstance(value, str) or not value or (name == "model" and self._on_server):
            return value
        exists: Callable[[Path], bool]
        is_folder = name in _FOLDERS and not value.endswith(".gguf")
        if name == "generation_config" and ("/" in value or value.lower().endswith(SUFFIXES)):
            exists = os.path.exists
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
