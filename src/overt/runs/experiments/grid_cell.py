"""`GridCell`: the values that a sweep gives one run, each with its place in the file."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from overt.settings.groups import declared
from overt.settings.layers import Layer
from overt.tasks.workspace_task import AnyTask


@dataclass(frozen=True, eq=False)
class GivenValue:
    """A checked value. All cells that get it from one place in the file share the object."""

    used: Any
    """What the run gets. A path is absolute."""
    shown: Any
    """As JSON and without secrets. A path is as the file has it."""


@dataclass(frozen=True)
class Section:
    """The values in one place of the file, or the flags."""

    origin: str
    values: Mapping[str, GivenValue]
    role: Literal["fixed", "own", "varied"]
    """`own` values are under `runs:` or `for_tasks:`."""


@dataclass(frozen=True, eq=False)
class GridCell:
    """One item of `runs:` with one combination of the grid's values."""

    sections: tuple[Section, ...]
    """Lowest priority first."""
    name: str = ""
    """What tables call its item of `runs:`."""
    task: AnyTask | None = None
    """Its one task, if the file has `runs:` or `for_tasks:`."""

    @cached_property
    def values(self) -> dict[str, GivenValue]:
        return {name: value for part in self.sections for name, value in part.values.items()}

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The declared settings. A null unsets one, unless it is one of the setting's own values.

        The file stands for a command line, so its values are refused wherever a flag would be.
        """
        known = declared()
        kept = {k for k in known if self.get(k) is not None or known[k].default is None}
        layers = []
        for part in self.sections:
            values = {
                name: value.used
                for name, value in part.values.items()
                if name in kept and (value.used is not None or known[name].default is None)
            }
            layers.append(Layer("argument", part.origin, values))
        return tuple(layers)

    def get(self, name: str) -> Any:
        return self.values[name].used if name in self.values else None

    def shown(self, role: str | None = None) -> dict[str, Any]:
        """The values in force as they are stored: all, or those of the sections with `role`."""
        return {
            name: value.shown
            for part in self.sections
            for name, value in part.values.items()
            if role in (None, part.role) and self.values[name] is value
        }

    def without(self, names: Collection[str]) -> Self:
        """A copy without the settings `names`. A varied one keeps a label for tables."""
        sections = []
        for part in self.sections:
            values = {name: value for name, value in part.values.items() if name not in names}
            if part.role == "varied":
                values = dict.fromkeys(part.values, GivenValue(None, "unused")) | values
            sections.append(replace(part, values=values))
        return replace(self, sections=tuple(sections))


def identity(value: Any) -> str:
    """A text that is equal for equal values."""
    return json.dumps(value, sort_keys=True, default=str)
