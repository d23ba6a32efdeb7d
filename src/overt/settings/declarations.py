"""How a setting is declared. Its flag, file key, check and row in the docs follow from this."""

import math
import os
import types
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from operator import ge, gt, le, lt
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from overt.settings.layers import as_json

Effect: TypeAlias = Literal["text", "score", "extent", "none"]
"""What changing a setting does to a stored run. `text` changes the samples, so a resume is
refused. `score` changes the verdicts, so it is scored again. `extent` adds or removes samples."""

Scope: TypeAlias = Literal["model", "backend", "machine", "permission"]
"""What a setting belongs to, which decides whether a repeat of a run takes it over. `model` and
`backend` settings are dropped when the user replaces that. `machine` settings say where the work is
done. A `permission` grants rights or resources, so it never comes from a stored run."""

Topic: TypeAlias = Literal[
    "generation", "filters", "beams", "penalties", "tokens",
    "decoding", "prompts", "server", "model", "running", "scoring", "workspaces", "agent",
]  # fmt: skip
"""The headings of the unused defaults in the settings table, in their order."""

TOPICS: dict[str, Topic] = {}
"""The topic of each setting. A group adds its own when its class is defined."""


@dataclass(frozen=True)
class Range:
    """The numbers that a setting allows."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def holds(self, number: float) -> bool:
        tests = ((ge, self.at_least), (gt, self.above), (le, self.at_most), (lt, self.below))
        return all(bound is None or compare(number, bound) for compare, bound in tests)

    def __str__(self) -> str:
        bounds = [(word, bound) for word, bound in vars(self).items() if bound is not None]
        return " and ".join(f"{word.replace('_', ' ')} {bound}" for word, bound in bounds)


@dataclass(frozen=True)
class SettingInfo:
    """The parts of a declaration that pydantic's field has no place for. See `setting`."""

    help: str
    range: Range | None
    effect: Effect
    example: Any
    shape: str
    scopes: tuple[Scope, ...]
    topic: Topic | None
    legacy_value: Any
    shown_as: Callable[[Any], Any]


def setting(
    default: Any,
    help: str,
    range: Range | None = None,
    *,
    effect: Effect = "text",
    example: Any = None,
    shape: str = "",
    scopes: tuple[Scope, ...] = (),
    topic: Topic | None = None,
    legacy_value: Any = ...,
    shown_as: Callable[[Any], Any] = as_json,
) -> Any:
    """Declare a setting.

    `example` is a valid value to suggest in errors, and `shape` describes a complex type in words.
    `topic` is where the settings table lists an unused default, if not under its group's topic.
    `legacy_value` is how Overt behaved before the setting existed, if that is not the default.
    `shown_as` turns any given value, valid or not, into JSON without its secrets.
    """
    field: Any = Field(default=default, description=help)
    legacy_value = default if legacy_value is ... else legacy_value
    facts = SettingInfo(help, range, effect, example, shape, scopes, topic, legacy_value, shown_as)
    field.metadata.append(facts)
    return field


_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Declaration:
    """One setting, as the flags, the checks and the docs see it."""

    name: str
    annotation: Any
    default: Any
    facts: SettingInfo

    @cached_property
    def kind(self) -> Any:
        """The type without its `| None`."""
        if get_origin(self.annotation) in (Union, types.UnionType):
            return next(arg for arg in get_args(self.annotation) if arg is not type(None))
        return self.annotation

    @property
    def choices(self) -> tuple[Any, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    @property
    def is_list(self) -> bool:
        return get_origin(self.kind) is tuple

    @property
    def shape(self) -> str:
        """The type, in words."""
        if self.facts.shape:
            return self.facts.shape
        if self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        return _TYPE_WORDS[self.kind]

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)

    def check(self, value: Any) -> Any:
        """Convert `value` to the declared type. A `ValueError` says what it must be instead."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.kind is str and isinstance(value, date):  # YAML and TOML parse bare dates.
            value = value.isoformat()
        if self.is_list and isinstance(value, int | str):
            value = (value,)
        if (self.kind in (int, float) or self.is_list) and _has_bool(value):
            raise ValueError(self.shape)
        try:
            checked = self._adapter.validate_python(value)
        except ValidationError:
            raise ValueError(self.shape) from None
        if isinstance(checked, float) and not math.isfinite(checked):
            raise ValueError("a finite number")
        bounds = self.facts.range
        if bounds and not all(bounds.holds(number) for number in _numbers(checked)):
            raise ValueError(f"{bounds} throughout" if self.is_list else str(bounds))
        return checked


def _has_bool(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_bool, value))
    return isinstance(value, bool)


def _numbers(value: Any) -> list[float]:
    if isinstance(value, tuple):
        return [number for item in value for number in _numbers(item)]
    return [value] if isinstance(value, int | float) else []
