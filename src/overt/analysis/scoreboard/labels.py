"""Labels each row of a table with its folder, its model, and the settings that differ."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TypeAlias

from overt.analysis.formatting import subject
from overt.analysis.scoreboard.listed import ListedRun, Variation
from overt.errors import InputError, did_you_mean, suggestions
from overt.settings.groups import declared
from overt.settings.layers import Entry, show

Label: TypeAlias = str | int | float

RUN, NAME, MODEL, TASKS = "run", "name", "model", "tasks"
_SPELLINGS = {"runs": RUN, "names": NAME, "models": MODEL, "task": TASKS}
_PATHS = (RUN, NAME, MODEL, "peft_model", "protocol", "generation_config")
_MOST_SETTINGS = 4
_LONGEST = 40


@dataclass(frozen=True)
class Row:
    """One run, or several that have the same labels and each hold other tasks."""

    labels: Mapping[str, Label]
    runs: Sequence[ListedRun]

    @property
    def title(self) -> str:
        """A short name for use in a sentence."""
        if RUN in self.labels:
            return str(self.labels[RUN])
        return describe(self.labels)

    def run_with(self, task: str) -> ListedRun | None:
        return next((run for run in self.runs if task in run.tallies), None)


def describe(labels: Mapping[str, Label]) -> str:
    """Join labels into a phrase: `step-100 temperature=0.2`."""
    return " ".join(f"{v}" if k in (RUN, NAME, MODEL) else f"{k}={v}" for k, v in labels.items())


def natural_order(label: Label) -> tuple[bool, float, list[tuple[str, float]]]:
    """Make a sort key that puts numbers first, and `step-200` before `step-1000`."""
    if not isinstance(label, str):
        return False, label, []
    return True, 0, [(text, float(n or 0)) for text, n in re.findall(r"(\D*)(\d*)", label.lower())]


def parse_headings(names: Iterable[str], runs: Sequence[ListedRun]) -> list[str]:
    """Check the names of `--rows`, and give each its usual spelling."""
    known = {RUN, NAME, MODEL, TASKS, *declared(), *(name for run in runs for name in run.varied)}
    headings = [_SPELLINGS.get(name, name) for name in (n.replace("-", "_") for n in names)]
    for name in headings:
        if name not in known:
            raise InputError(
                f"the rows cannot be named by {name}, which is not a setting",
                did_you_mean(suggestions(name, known))
                or "pass run, name, model, tasks or a setting's name",
            )
    return list(dict.fromkeys(headings))


def usual_headings(runs: Sequence[ListedRun], variations: Sequence[Variation]) -> list[str]:
    """Choose what a sweep varies, or for other runs their names and the user's own settings."""
    varied = list(dict.fromkeys(name for run in runs for name in run.varied if name != TASKS))
    if any(run.title for run in runs):
        return [NAME, *varied]
    if all(run.varied for run in runs):
        other_model = any(variation.name == MODEL for variation in variations) or not varied
        return list(dict.fromkeys([*([MODEL] if other_model else []), *varied]))
    chosen = list(dict.fromkeys(v.name for v in variations if _was_chosen(v)))
    named = any(run.run and run.run.record.model for run in runs)
    return [RUN, *([MODEL] if named else []), *chosen[:_MOST_SETTINGS]]


def _was_chosen(variation: Variation) -> bool:
    """Whether it is a setting that a user gave, can change a result, and is short."""
    name = variation.name
    if name not in declared() or variation.effect not in ("text", "score"):
        return False
    entries = [run.setup(variation.task).settings.get(name, Entry(None)) for run in variation.sides]
    # A value with a note follows from another, as `do_sample` does from a temperature.
    is_users = any(entry.source in ("file", "argument") and not entry.note for entry in entries)
    return is_users and (name in _PATHS or all(len(show(e.value)) <= _LONGEST for e in entries))


def make_rows(runs: Sequence[ListedRun], headings: Sequence[str]) -> tuple[list[Row], list[str]]:
    """Make the rows, and a note for each label that is cut short.

    If the headings do not tell two runs of one task apart, the runs' names are added.
    """
    notes: list[str] = []
    columns = {name: _column(name, runs, notes) for name in headings}
    grouped: dict[tuple[Label, ...], list[ListedRun]] = {}
    for run, labels in zip(runs, zip(*columns.values(), strict=True), strict=True):
        grouped.setdefault(labels, []).append(run)
    tasks = ([task for run in group for task in run.tallies] for group in grouped.values())
    if RUN not in headings and any(len(names) > len(set(names)) for names in tasks):
        return make_rows(runs, [*headings, RUN])
    rows = [Row(dict(zip(headings, key, strict=True)), group) for key, group in grouped.items()]
    return rows, notes


def _column(name: str, runs: Sequence[ListedRun], notes: list[str]) -> list[Label]:
    labels = _models(runs) if name == MODEL else [_label(name, run) for run in runs]
    if name in _PATHS:
        return _without_shared_folder(labels)
    long = dict.fromkeys(label for label in labels if len(str(label)) > _LONGEST)
    short = {label: f"({n}) {str(label)[: _LONGEST // 2]}..." for n, label in enumerate(long, 1)}
    notes += [f"{name} ({n}) is {label}" for n, label in enumerate(long, 1)]
    return [short.get(label, label) for label in labels]


def _models(runs: Sequence[ListedRun]) -> list[Label]:
    """Name each run's model. A cell with no run yet takes the name from another cell."""
    cells = [(listed.varied.get(MODEL, listed.title), listed.run) for listed in runs]
    names = {model: subject(run.record) for model, run in cells if run}
    return [subject(run.record) if run else names.get(model, model) for model, run in cells]


def _label(name: str, listed: ListedRun) -> Label:
    if name == RUN:
        return listed.name
    if name == NAME:
        return listed.title or listed.name
    if name in listed.varied:
        return as_label(listed.varied[name])
    entries = (listed.setup(task).settings.get(name) for task in listed.tallies)
    labels = list(dict.fromkeys(_entry_label(name, entry) for entry in entries))
    return labels[0] if len(labels) == 1 else " / ".join(map(str, labels))


def _entry_label(name: str, entry: Entry | None) -> Label:
    if entry is None:
        return "not recorded"
    if not entry.active:
        return "greedy" if name == "temperature" else "unused"
    return as_label(entry.value)


def as_label(value: Any) -> Label:
    """Keep a number or plain text. Write anything else as JSON, which shows white space."""
    if value is None:
        return "unset"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and value and value.isprintable() and value == value.strip():
        return value
    return show(value)


def _without_shared_folder(labels: Sequence[Label]) -> list[Label]:
    """Drop the folder that all absolute paths share, unless two labels would then be the same."""
    paths = {label: PurePath(str(label)) for label in labels if str(label).startswith("/")}
    if not paths:
        return list(labels)
    shared = os.path.commonpath([path.parent for path in paths.values()])
    short = [str(paths[name].relative_to(shared)) if name in paths else name for name in labels]
    return short if len(set(short)) == len(set(labels)) else list(labels)
