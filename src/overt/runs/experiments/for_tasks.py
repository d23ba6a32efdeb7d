"""Reads `for_tasks:` in a sweep's file, and gives each task a cell with its own settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from overt.errors import ConfigError, did_you_mean, some_of, suggestions
from overt.runs.experiments.grid_cell import GivenValue, GridCell, Section
from overt.runs.experiments.grid_values import ValueReader, by_name, check_keys
from overt.settings.base import pick
from overt.settings.groups import DecodeSettings, declared
from overt.settings.loading import LoadSettings
from overt.tasks.protocols.layers import protocol_layers
from overt.tasks.protocols.protocol import Protocol
from overt.tasks.registry import find_tasks
from overt.tasks.workspace_task import AnyTask

FOR_TASKS = "for_tasks"
OF_LOADING = ("model", "devices", "scheduler", *declared([LoadSettings]))
"""The settings that the cells which share a loaded model must agree on."""


@dataclass(frozen=True, eq=False)
class TaskRule:
    """The settings under one name or pattern of `for_tasks:`."""

    pattern: str
    origin: str
    values: Mapping[str, GivenValue]
    forms: Mapping[str, Mapping[str, GivenValue]]
    """Those under `base` and under `chat`."""

    @property
    def names(self) -> list[str]:
        return [name for values in (self.values, *self.forms.values()) for name in values]

    def section(self, form: str) -> Section:
        return Section(self.origin, {**self.values, **self.forms.get(form, {})}, "own")


def read_for_tasks(content: Any, path: Path, reader: ValueReader, place: str) -> list[TaskRule]:
    """Read the rules. `place` says where they are in the file."""
    if not isinstance(content, dict) or not all(isinstance(v, dict) for v in content.values()):
        raise ConfigError(
            f"for_tasks in {path} does not hold settings under each task's name or pattern",
            "write it as in for_tasks: {humanevalplus: {protocol: evalplus}}",
        )

    def read(settings: Mapping[str, Any]) -> dict[str, GivenValue]:
        check_keys(values := by_name(settings, path), path)
        if barred := [name for name in values if name in ("tasks", *OF_LOADING)]:
            raise ConfigError(
                f"for_tasks in {path} sets {barred[0]}, which all tasks of a run share",
                "move it to the top of the file, or to an item of runs:",
            )
        return reader.read_each(values)

    rules = []
    for pattern, part in content.items():
        forms = {k: read(part[k]) for k in ("base", "chat") if isinstance(part.get(k), dict)}
        values = read({key: value for key, value in part.items() if key not in forms})
        rules.append(TaskRule(str(pattern), f"{path}, {place} {pattern}", values, forms))
    return rules


class TaskSplitter:
    """Splits cells by task, and keeps track of the rules that no task has matched."""

    def __init__(self, path: Path, shared: Sequence[TaskRule]) -> None:
        self._path, self._shared = path, shared
        self._find = cache(lambda spec: find_tasks([spec]))
        self._names: dict[TaskRule, dict[str, None]] = {}
        """The tasks that each rule was tried on."""
        self._matched: set[TaskRule] = set()

    def split(self, cell: GridCell, own: Sequence[TaskRule]) -> Iterator[GridCell]:
        """Give a cell for each task of `cell`. `own` are the rules in its item of `runs:`."""
        top, run, flags, grid = cell.sections
        for task, spec in self._tasks(cell.values["tasks"]):
            above, within = (self._matching(rules, task, spec) for rules in (self._shared, own))
            varied = replace(grid, values={**grid.values, "tasks": spec})
            by_form = {
                form: replace(
                    cell,
                    task=task,
                    sections=(
                        *(top, *(rule.section(form) for rule in above)),
                        *(run, *(rule.section(form) for rule in within)),
                        *(flags, varied),
                    ),
                )
                for form in ("", "base", "chat")
            }
            has_forms = any(rule.forms for rule in (*above, *within))
            yield by_form[_form(by_form[""]) if has_forms else ""]

    def refuse_unmatched(self) -> None:
        """Refuse a misspelt name, since its task would run under another protocol."""
        for rule, names in self._names.items():
            if rule not in self._matched:
                raise ConfigError(
                    f"for_tasks in {self._path} names {rule.pattern}, which matches none of its "
                    f"tasks: {some_of(list(names), 8)}",
                    did_you_mean(suggestions(rule.pattern, names)) or "correct it, or remove it",
                )

    def _tasks(self, given: GivenValue) -> Iterator[tuple[AnyTask, GivenValue]]:
        find_tasks([task for spec in given.used for task in self._find(spec)])  # Names must differ.
        typed = given.shown.split(",")
        # A file's name may hold a comma, and the two lists then no longer line up.
        typed = typed if len(typed) == len(given.used) else given.used
        seen = set()
        for spec, shown in zip(given.used, typed, strict=True):
            for task in (tasks := self._find(spec)):
                if task.name not in seen:
                    seen.add(task.name)
                    one = ([spec], shown) if len(tasks) == 1 else ([task.spec], task.name)
                    yield task, GivenValue(*one)

    def _matching(
        self, rules: Sequence[TaskRule], task: AnyTask, spec: GivenValue
    ) -> list[TaskRule]:
        for rule in rules:
            self._names.setdefault(rule, {})[task.name] = None
        matching = [
            rule
            for rule in rules
            if rule.pattern == spec.shown or Protocol("", {"tasks": [rule.pattern]}).suits(task)
        ]
        self._matched.update(matching)
        return matching


def _form(cell: GridCell) -> str:
    """Say whether the cell's prompts are a chat's, which its protocol may decide."""
    try:
        protocols = protocol_layers(cell.task, cell.layers, generating=False).layers
    except ConfigError:  # The check of the cell reports it.
        protocols = ()
    layers = [layer.only(["chat"]) for layer in (*protocols, *cell.layers)]
    return "chat" if pick(DecodeSettings, layers).chat else "base"
