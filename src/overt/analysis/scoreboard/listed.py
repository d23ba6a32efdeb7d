"""`ListedRun`: a run as a table gets it, and what differs among several of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from overt.analysis.differences import Bearing, Setup, Side, differences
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

    @cached_property
    def tallies(self) -> dict[str, TaskTally]:
        return tallies_of(self.run) if self.run else {}

    def setup(self, task: str) -> Setup:
        assert self.run, "a cell without a run has no task"
        return Setup.of(self.run.record, task)


@dataclass(frozen=True)
class Variation:
    """A setting, or a fact such as the model's commit, that the runs of one task do not share."""

    name: str
    task: str
    bearing: Bearing
    sides: Mapping[ListedRun, Side]


def variations(runs: Sequence[ListedRun], task: str) -> list[Variation]:
    """What differs among those of `runs` that have `task`, apart from what changes nothing."""
    setups = [(run, run.setup(task)) for run in runs if task in run.tallies]
    # Scored files record few settings, so they cannot be the measure for a model's runs.
    first = next((each for each in setups if each[1].run.model), setups[0])
    bearings: dict[str, Bearing] = {}
    sides: dict[str, dict[ListedRun, Side]] = {}
    for run, setup in setups:
        for found in differences(first[1], setup):
            sides.setdefault(found.name, {first[0]: found.a})[run] = found.b
            if found.bearing != "none":
                bearings.setdefault(found.name, found.bearing)

    def all_sides(name: str) -> dict[ListedRun, Side]:
        known, of_model = sides[name], name.startswith("model") or name in first[1].settings
        return {
            run: known.get(run, known[first[0]])
            for run, setup in setups
            if setup.run.model or setup.knows(name) or run in known or not of_model
        }

    return [Variation(name, task, bearing, all_sides(name)) for name, bearing in bearings.items()]
