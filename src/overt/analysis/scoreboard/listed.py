"""Holds the runs of a table, and finds what differs among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from overt.analysis.differences import DifferenceEffect, Setup, Side, differences
from overt.analysis.summary import summarize_task
from overt.analysis.tally import RunData, TaskTally, tallies_of


@dataclass(frozen=True, eq=False)
class ListedRun:
    """A run, or a sweep's cell that may not have become one yet."""

    name: str
    run: RunData | None
    varied: Mapping[str, Any] = field(default_factory=dict)
    """For a sweep's cell, its values from the grid."""
    failure: str = ""
    """Why the sweep could not finish it."""
    title: str = ""
    """For a sweep's cell, the name of its item of `runs:`."""
    task: str = ""
    """For a sweep's cell, its one task, if the sweep gives each a cell."""

    @property
    def tasks(self) -> list[str]:
        """The tasks that it has, or is known to be waiting for."""
        return list(self.tallies) or [self.task] * bool(self.task)

    @cached_property
    def tallies(self) -> dict[str, TaskTally]:
        return tallies_of(self.run) if self.run else {}

    @cached_property
    def summaries(self) -> dict[str, dict[str, Any]]:
        assert self.run, "a cell without a run has no task"
        return {name: summarize_task(self.run.record, task) for name, task in self.tallies.items()}

    def setup(self, task: str) -> Setup:
        assert self.run, "a cell without a run has no task"
        return Setup.of(self.run.record, task)


@dataclass(frozen=True)
class Variation:
    """A setting, or a fact such as the model's commit, that the runs of one task do not share."""

    name: str
    task: str
    effect: DifferenceEffect
    sides: Mapping[ListedRun, Side]


def variations(runs: Sequence[ListedRun], task: str) -> list[Variation]:
    """Find what differs among those of `runs` that have `task`, and can change a result."""
    setups = {run: run.setup(task) for run in runs if task in run.tallies}
    if not setups:
        return []
    # Scored files record few settings, so they cannot be the baseline for a model's runs.
    baseline = max(setups.values(), key=lambda setup: bool(setup.run.model))
    changes = {run: {d.name: d for d in differences(baseline, s)} for run, s in setups.items()}
    by_name: dict[str, Variation] = {}
    for difference in chain.from_iterable(map(dict.values, changes.values())):
        name = difference.name
        if name in by_name or difference.effect == "none":
            continue
        of_model = name.startswith("model") or name in baseline.settings
        sides = {
            run: changes[run][name].b if name in changes[run] else difference.a
            for run, setup in setups.items()
            if setup.run.model or setup.knows(name) or name in changes[run] or not of_model
        }
        by_name[name] = Variation(name, task, difference.effect, sides)
    return list(by_name.values())
