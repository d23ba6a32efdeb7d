"""Where values come from: a `Layer` holds what one source set, an `Entry` what came of it."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

Source: TypeAlias = Literal["default", "model", "task", "file", "argument", "server"]
"""Lowest first. `server` marks what an inference server decides by itself."""

Support: TypeAlias = Literal["applied", "emulated", "unsupported"]

HIDDEN = "<hidden>"
_SECRET_KEY = re.compile(
    r"(^|_)(token|auth_token|access_token|api_?key|secret|password|authorization|proxies)$", re.I
)
_NOT_SECRET = re.compile(r"^(bos|eos|pad|unk|sep|cls|mask)_token$|_per_token$")


@dataclass(frozen=True)
class Layer:
    """The keys that one source set, and no others."""

    source: Source
    origin: str
    """The file, preset or task that holds the values; empty for flags and keyword arguments."""
    values: Mapping[str, Any] = field(repr=False)
    shipped: bool = False
    """The values came with a model, so a sampling value among them does not turn sampling on."""
    used: bool = True
    """False for values that are only shown, such as legacy keys beside a generation config."""
    kept: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Keys of a model's file that Overt does not apply. Saving writes them back."""

    def only(self, names: Iterable[str]) -> "Layer":
        wanted = set(names)
        return replace(self, values={k: v for k, v in self.values.items() if k in wanted})


def in_order(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """Lowest first. Among layers of one source, the later is the higher."""
    return tuple(sorted(layers, key=lambda layer: get_args(Source).index(layer.source)))


@dataclass(frozen=True)
class Unused:
    """A value that some source set, and that lost to another."""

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
        told = {k: v for k, v in asdict(self).items() if v not in ("", (), None)}
        return {"value": self.value, **as_json(told)}


def layers_from(entries: Mapping[str, Entry]) -> list[Layer]:
    """Layers that give `entries` again, with the same sources."""
    return [
        Layer(entry.source, entry.origin, {name: entry.value})
        for name, entry in entries.items()
        if entry.source not in ("default", "server")
    ]


def as_json(value: Any) -> Any:
    """`value` as plain JSON data, with every token, key and password hidden."""
    if isinstance(value, Mapping):
        return {str(k): HIDDEN if _is_secret(k, v) else as_json(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return as_json(value.to_dict()) if hasattr(value, "to_dict") else str(value)


def _is_secret(key: object, value: object) -> bool:
    named_so = _SECRET_KEY.search(str(key)) and not _NOT_SECRET.search(str(key))
    return bool(named_so) and isinstance(value, str | Mapping)


def show(value: Any) -> str:
    """A value as messages and tables write it."""
    return json.dumps(as_json(value), ensure_ascii=False)
