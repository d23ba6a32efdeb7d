"""Where values come from: a `Layer` holds what one source set, an `Entry` what came of it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

from overt.settings.secrets import HIDDEN, is_secret, without_secrets

Source: TypeAlias = Literal[
    "default", "model", "task", "request", "protocol", "environment", "file", "argument", "server"
]
"""Lowest first. `request` is a client of `overt serve`; `server` marks what a server decides."""

LEGACY = "a release without this setting"
"""The origin of a value that a stored run lacks, and that its release behaved as."""

Support: TypeAlias = Literal["applied", "emulated", "unsupported"]


@dataclass(frozen=True)
class Layer:
    """The keys that one source set, and no others."""

    source: Source
    origin: str
    """The file, preset, task or variable that holds the values; empty for arguments."""
    values: Mapping[str, Any] = field(repr=False)
    shipped: bool = False
    """The values came with a model or from a stored run. So a sampling value among them does not
    turn sampling on, and a protocol that they name is not read."""
    used: bool = True
    """False for values that are only shown, such as legacy keys beside a generation config."""
    kept: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Keys of a model's file that Overt does not apply. Saving writes them back."""

    def only(self, names: Iterable[str]) -> "Layer":
        wanted = set(names)
        return replace(self, values={k: v for k, v in self.values.items() if k in wanted})


def in_order(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """Sort `layers` from lowest to highest priority. Within one source, the later one wins."""
    return tuple(sorted(layers, key=lambda layer: get_args(Source).index(layer.source)))


@dataclass(frozen=True)
class Unused:
    """A value that a source set, but that is not in force."""

    value: Any
    source: Source
    origin: str = ""


@dataclass(frozen=True)
class Entry:
    """One setting's value, as JSON and without secrets, and how it came about."""

    value: Any
    source: Source = "default"
    origin: str = ""
    active: bool = True
    """False when the decoding strategy makes no use of it, as greedy decoding of a temperature."""
    note: str = ""
    unused: tuple[Unused, ...] = ()
    support: Support | None = None

    @property
    def where(self) -> str:
        return f"{self.source} ({self.origin})" if self.origin else self.source

    def to_json(self) -> dict[str, Any]:
        filled = {k: v for k, v in asdict(self).items() if v not in ("", (), None)}
        return {"value": self.value, **as_json(filled)}


def stored_layers(entries: Mapping[str, Entry], origin: str = "") -> list[Layer]:
    """Rebuild a stored run's settings as layers with their original priority.

    A new run passes the record's path as `origin`. The old arguments then count as values of that
    file, so that the new arguments win. What a task, the environment or a server gave is left out,
    because they give it again. A legacy value ranks above the task, which may now ask for another.
    """
    grouped: dict[tuple[Source, str], dict[str, Any]] = {}
    for name, entry in entries.items():
        from_file = entry.origin == LEGACY or (origin and entry.source == "argument")
        source: Source = "file" if from_file else entry.source
        if source not in ("task", "environment", "server"):
            grouped.setdefault((source, origin or entry.origin), {})[name] = entry.value
    return list(in_order(Layer(*key, values, shipped=True) for key, values in grouped.items()))


def recorded_defaults(entries: Mapping[str, Entry]) -> list[Layer]:
    """What a stored run's task chose for its model, which stays even if it would now differ."""
    names = ["do_sample"]
    if entries["chat"].value:
        names += ["max_new_tokens", "prefill", "stop_strings"]
    chosen = {name: entries[name] for name in names if name in entries}
    return [
        Layer("task", entry.origin, {name: entry.value}, shipped=True)
        for name, entry in chosen.items()
        if entry.source == "task"
    ]


def as_json(value: Any) -> Any:
    """`value` as plain JSON data, with every token, key and password hidden."""
    if isinstance(value, Mapping):
        return {str(k): HIDDEN if is_secret(k, v) else as_json(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return as_json(value.to_dict()) if hasattr(value, "to_dict") else str(value)


def as_public_object(value: Any) -> Any:
    """A free-form object as JSON without its likely secrets. What is no object may be one whole."""
    if value is None or isinstance(value, bool | int | float):
        return value
    return without_secrets(as_json(value)) if isinstance(value, Mapping) else HIDDEN


def show(value: Any) -> str:
    """A value as messages and tables write it."""
    return json.dumps(as_json(value), ensure_ascii=False)
