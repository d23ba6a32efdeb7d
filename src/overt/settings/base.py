"""`Settings`: a frozen group of declared values that knows where each came from."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr

from overt.settings.declarations import TOPICS, Declaration, SettingInfo, Topic
from overt.settings.layers import Entry, Layer, in_order, show
from overt.settings.resolution import Resolution, raise_faults
from overt.settings.table import format_settings

S = TypeVar("S", bound="Settings")


class Explanation(dict[str, Entry]):
    """Every setting's `Entry`, by name. Printing it gives the table."""

    def __repr__(self) -> str:
        return format_settings(self)

    def to_json(self) -> dict[str, dict[str, Any]]:
        return {name: entry.to_json() for name, entry in self.items()}


class Settings(BaseModel):
    """Base of every group of settings. Keyword arguments make up one `argument` layer."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)

    _layers: tuple[Layer, ...] = PrivateAttr()
    _entries: dict[str, Entry] = PrivateAttr()

    def __init_subclass__(cls, topic: Topic | None = None) -> None:
        """Accept `topic`, which is read once pydantic has found the fields."""

    @classmethod
    def __pydantic_init_subclass__(cls, topic: Topic | None = None, **_: Any) -> None:
        if topic:
            TOPICS.update({name: d.facts.topic or topic for name, d in declarations(cls).items()})

    def __init__(self, /, **values: Any) -> None:
        self._fill([Layer("argument", "", values)])

    def _fill(self, layers: Iterable[Layer]) -> None:
        ordered = in_order(layers)
        resolution = Resolution(declarations(type(self)), ordered)
        self._reconcile(resolution)
        raise_faults(resolution.faults)
        # The declarations have checked each value, and a second check could not name its source.
        set_names = {name for name in resolution.values if resolution.rank(name) >= 0}
        object.__setattr__(self, "__dict__", dict(resolution.values))
        object.__setattr__(self, "__pydantic_fields_set__", set_names)
        object.__setattr__(self, "__pydantic_extra__", None)
        private = {"_layers": ordered, "_entries": resolution.entries}
        object.__setattr__(self, "__pydantic_private__", private)

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        """Apply the group's rules between settings."""

    def override(self, **values: Any) -> Self:
        """Return a changed copy.

        Args:
            **values: New values by setting name. Their source becomes `argument`.
        """
        return resolve(type(self), [*self._layers, Layer("argument", "", values)])

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """The same as `override`. pydantic's own copy would skip the checks and the sources."""
        return self.override(**(update or {}))

    def explain(self) -> Explanation:
        """Every value with its source."""
        return Explanation(self._entries)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(show(vars(self)))

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(name, e.value) for name, e in self._entries.items() if e.source != "default"]


@cache
def declarations(group: type[Settings]) -> dict[str, Declaration]:
    """The settings of `group`, in the order of their declaration."""
    return {
        name: Declaration(name, info.annotation, info.default, facts)
        for name, info in group.model_fields.items()
        for facts in info.metadata
        if isinstance(facts, SettingInfo)
    }


def resolve(group: type[S], layers: Iterable[Layer]) -> S:
    """Resolve `group` from `layers`. A key that is not one of its settings is an error."""
    settings = group.__new__(group)
    settings._fill(layers)
    return settings


def pick(group: type[S], layers: Iterable[Layer]) -> S:
    """Resolve `group` from `layers` that also hold the settings of other groups."""
    return resolve(group, [layer.only(declarations(group)) for layer in layers])


def layers_of(settings: Settings) -> tuple[Layer, ...]:
    """The layers that `settings` was resolved from, lowest first."""
    return settings._layers
