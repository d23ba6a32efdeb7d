"""Reads a sweep's file into its cells."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from overt.errors import ConfigError
from overt.files import read_config_file
from overt.runs.experiments.for_tasks import FOR_TASKS, TaskSplitter, read_for_tasks
from overt.runs.experiments.grid_cell import GivenValue, GridCell, Section
from overt.runs.experiments.grid_values import ValueReader, by_name, check_keys, expanded
from overt.runs.experiments.named_runs import RUNS, NamedRun, read_runs, refuse_repeats
from overt.settings.loading import SERVERS
from overt.settings.resolution import Fault, raise_faults

MOST_CELLS = 2000
_GRID = "grid"
_OF_ONE_RUN = ("model", "peft_model", "backend", "base_url", "api_key_env", "extra_headers")
"""What tells the items of `runs:` apart, so that no flag may replace it."""


def read_grid(path: Path, typed: Mapping[str, Any]) -> list[GridCell]:
    """The cells, run by run, with the grid's last setting changing fastest. `typed` wins."""
    content = by_name(read_config_file(path), path)
    check_keys(content, path, _GRID, RUNS, FOR_TASKS)
    by_task = RUNS in content or FOR_TASKS in content
    lists = _read_lists(content.pop(_GRID, None), path, is_optional=by_task)
    reader, flags = ValueReader(path), ValueReader(None)
    for_tasks = read_for_tasks(content.pop(FOR_TASKS, {}), path, reader, FOR_TASKS)
    runs = [NamedRun()]
    if RUNS in content:
        runs = read_runs(content.pop(RUNS), path, reader, content | dict(typed))
    own = [name for run in runs for name in run.values]
    for rule in (*for_tasks, *(rule for run in runs for rule in run.for_tasks)):
        own += rule.names
    raise_faults([*_grid_faults(lists, [*content, *own], typed, str(path))])
    raise_faults([*_run_faults(runs, {*lists, *content, *typed}, typed, str(path))])

    # A model's name is read for each run, as it is a path only where no server is named.
    fixed = reader.read_each({k: v for k, v in content.items() if k not in (*typed, "model")})
    overrides = flags.read_each({k: v for k, v in typed.items() if k != "model"})
    axes = {k: [] if k == "model" else _axis(k, v, path, reader) for k, v in lists.items()}
    cells: list[GridCell] = []
    splitter = TaskSplitter(path, for_tasks)
    for run in runs:
        given = {**content, **run.values, **typed, **lists}
        reader.on_server = flags.on_server = _is_on_server(given)
        if "model" in typed:
            overrides["model"] = flags.read("model", typed["model"])
        elif "model" in content:
            fixed["model"] = reader.read("model", content["model"])
        elif "model" in lists:
            axes["model"] = _axis("model", lists["model"], path, reader)
        sections = (
            Section(str(path), dict(fixed), "fixed"),
            Section(f"{path}, {RUNS}", reader.read_each(run.values), "own"),
            Section("", dict(overrides), "fixed"),
        )
        raise_faults([*reader.faults, *flags.faults])
        _check_count({"runs": len(runs)} | {k: len(v) for k, v in axes.items()}, path)
        for values in product(*axes.values()):
            varied = Section(f"{path}, {_GRID}", dict(zip(axes, values, strict=True)), "varied")
            cell = GridCell((*sections, varied), run.name)
            cells += splitter.split(cell, run.for_tasks) if by_task else [cell]
    _check_count({"runs and their tasks": len(cells)}, path)
    if by_task:
        refuse_repeats(cells, path)
    if "tasks" not in typed:  # The flag may pick some of the file's tasks.
        splitter.refuse_unmatched()
    return cells


def _read_lists(grid: Any, path: Path, *, is_optional: bool) -> dict[str, list[Any]]:
    if is_optional and not grid:
        return {}
    if not grid or not isinstance(grid, dict):
        raise ConfigError(
            f"{path} has no grid of settings",
            "under grid:, give each setting a list, as in temperature: [0.2, 0.8]; "
            "or list the models under runs:",
        )
    lists = {k: v if isinstance(v, list) else [v] for k, v in by_name(grid, path).items()}
    check_keys(lists, path)
    return lists


def _is_on_server(given: Mapping[str, Any]) -> bool:
    backend = given.get("backend")
    return bool(given.get("base_url")) and (not isinstance(backend, str) or backend in SERVERS)


def _axis(name: str, values: Sequence[Any], path: Path, reader: ValueReader) -> list[GivenValue]:
    if name == "peft_model" or (name == "model" and not reader.on_server):
        values = [part for value in values for part in expanded(name, value, path)]
    return reader.read_all(name, values)


def _grid_faults(
    lists: Mapping[str, list[Any]], others: Sequence[str], typed: Mapping[str, Any], file: str
) -> Iterator[Fault]:
    for name, values in lists.items():
        if not values:
            yield Fault(f"the grid has no value for {name}", file, "add one, or remove the setting")
        elif name in others:
            yield Fault(f"{name} is both in the grid and outside it", file, "remove one of them")
        elif name in typed:
            yield Fault(f"--{name} would replace every value of the grid", file, "remove the flag")


def _run_faults(
    runs: Sequence[NamedRun], shared: set[str], typed: Mapping[str, Any], file: str
) -> Iterator[Fault]:
    for name in ("model", "tasks"):
        if name not in shared and (bare := [run for run in runs if name not in run.values]):
            if len(bare) < len(runs):
                yield Fault(f"the run {bare[0].name} names no {name}", file, f"add {name}: to it")
            else:
                yield Fault(
                    f"the sweep names no {name}", file, f"add {name}: to it, or to its grid"
                )
    for name in _OF_ONE_RUN:
        if name in typed and any(name in run.values for run in runs):
            yield Fault(f"--{name} would replace each run's own", file, "remove the flag")


def _check_count(sizes: Mapping[str, int], path: Path) -> None:
    if (count := prod(sizes.values())) > MOST_CELLS:
        factors = " x ".join(f"{size:,} of {name}" for name, size in sizes.items() if size > 1)
        message = f"the grid has {count:,} cells ({factors}), and the limit is {MOST_CELLS:,}"
        fix = "take fewer values, or split it into several sweeps"
        raise_faults([Fault(message, str(path), fix)])
