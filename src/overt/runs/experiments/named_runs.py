"""Reads the list under `runs:` in a sweep's file, and gives each item its name for tables."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from overt.analysis.scoreboard.labels import as_label, describe
from overt.errors import ConfigError
from overt.runs.experiments.for_tasks import FOR_TASKS, TaskRule, read_for_tasks
from overt.runs.experiments.grid_cell import GridCell, identity
from overt.runs.experiments.grid_values import ValueReader, by_name, check_keys, expanded
from overt.settings.resolution import raise_faults

RUNS = "runs"


@dataclass(frozen=True)
class NamedRun:
    """One item of `runs:`. A file without that list has one empty item."""

    name: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    """As the file has them."""
    for_tasks: Sequence[TaskRule] = ()


def read_runs(
    items: Any, path: Path, reader: ValueReader, shared: Mapping[str, Any]
) -> list[NamedRun]:
    """Read the items, with a run for each model that a pattern matches. `shared` is above them."""
    if not (items and isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise ConfigError(
            f"runs in {path} is not a list of settings",
            "start each run with a dash, as in - {name: Ours, model: checkpoints/final}",
        )
    runs: list[NamedRun] = []
    for item in items:
        values = by_name(item, path)
        check_keys(values, path, "name", FOR_TASKS)
        name = values.pop("name", None)
        if not isinstance(name, str | None):
            raise ConfigError(f"a run's name in {path} is not text", "put it in quotes")
        rules = read_for_tasks(values.pop(FOR_TASKS, {}), path, reader, f"{RUNS}, {FOR_TASKS}")
        runs += _matching(NamedRun((name or "").strip(), values, rules), path)
    unnamed = [run for run in runs if not run.name]
    shown = [_shown({"model": shared.get("model"), **run.values}, path) for run in unnamed]
    names = (_default_name(values, shown) for values in shown)
    return [run if run.name else replace(run, name=next(names)) for run in runs]


def refuse_repeats(cells: Sequence[GridCell], path: Path) -> None:
    """Refuse two runs that a table, or the next start of the sweep, could not tell apart."""
    labels, settings = set(), defaultdict(list)
    for cell in cells:
        if (label := identity([cell.name, cell.shown("varied")])) in labels:
            raise ConfigError(
                f"{path} gives {cell.values['tasks'].shown} twice to {cell.name or 'one model'}",
                "give each run a name of its own, and each of its tasks once",
            )
        labels.add(label)
        settings[cell.name].append(cell.shown())
    names: dict[str, str] = {}
    for name, values in settings.items():
        if (other := names.setdefault(identity(values), name)) != name:
            raise ConfigError(
                f"the runs {other} and {name} in {path} differ only in name or secrets",
                "remove one, or give it another seed",
            )


def _matching(run: NamedRun, path: Path) -> Iterator[NamedRun]:
    """Give a run for each match of its patterns. The matched folder's name is added to its own."""
    patterns = {
        name: value
        for name in ("model", "peft_model")
        if isinstance(value := run.values.get(name), str) and "*" in value
    }
    for matches in product(*(expanded(name, value, path) for name, value in patterns.items())):
        folders = (Path(pattern.partition("*")[0] + "*").parent for pattern in patterns.values())
        ends = map(os.path.relpath, matches, map(os.path.expanduser, folders))
        name = " ".join([run.name, *ends]) if run.name else ""
        values = {**run.values, **dict(zip(patterns, matches, strict=True))}
        yield replace(run, name=name, values=values)


def _shown(values: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Check the values that may go into a name, and hide their secrets."""
    reader = ValueReader(path)
    reader.on_server = True
    read = reader.read_each({k: v for k, v in values.items() if v is not None and k != "tasks"})
    raise_faults(reader.faults)
    return {name: value.shown for name, value in read.items()}


def _default_name(values: Mapping[str, Any], all_values: Sequence[Mapping[str, Any]]) -> str:
    """Name a run by its model, and by the settings that other runs of that model do not share."""
    alike = [other for other in all_values if other.get("model") == values.get("model")]
    telling = {
        name: as_label(value)
        for name, value in values.items()
        if name == "model" or any(other.get(name) != value for other in alike)
    }
    return describe(telling) or "default"
