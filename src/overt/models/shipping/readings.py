"""Applies an engine's facts to a model's files, to give the values that it decodes with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from overt.models.shipping.engines import ENGINES, FILTERS, SHARED, TRANSFORMERS, EngineFacts
from overt.models.shipping.files import ShippedFiles
from overt.settings.generation_rules import SAMPLING_SETTINGS
from overt.settings.transformers_keys import SETTINGS, UNSUPPORTED_KEYS

Strategy: TypeAlias = Literal["greedy", "sampling", "beam search", "error"]

_SAMPLER_SETTINGS = {
    **{name.replace("_", ""): name for name in SHARED},
    "temp": "temperature",
    "nucleus": "top_p",
    "penalties": "repetition_penalty",
}
"""The setting behind each name in llama.cpp's `sequence`, with the separators taken out."""


@dataclass(frozen=True)
class EngineValue:
    """The value that an engine has for one key. With `ignored`, that is its default."""

    value: Any
    status: Literal["taken", "default", "ignored", "refused"]
    active: bool = True
    """False for a filter of an engine that does not run it."""


@dataclass(frozen=True)
class EngineReading:
    """How one engine would decode the model."""

    engine: EngineFacts
    strategy: Strategy
    values: Mapping[str, EngineValue]
    order: tuple[str, ...]
    end_tokens: frozenset[int]


def read_as_each_engine(files: ShippedFiles) -> list[EngineReading]:
    return [_reading(engine, files) for engine in ENGINES]


def is_off(name: str, value: Any, files: ShippedFiles) -> bool:
    """Whether the value has no effect in an engine that accepts it."""
    if name == "top_k":
        return bool(value <= 0 or value >= (files.vocabulary_size or float("inf")))
    if name in UNSUPPORTED_KEYS:
        return value in (UNSUPPORTED_KEYS[name][1], None)
    return value in (None, [], 0 if name.startswith("min_") else _neutral(name))


def _neutral(name: str) -> Any:
    return SETTINGS[name].default if name in SETTINGS and name != "max_new_tokens" else None


def _reading(engine: EngineFacts, files: ShippedFiles) -> EngineReading:
    legacy = {key: value for key, value in files.legacy.items() if key in engine.reads_legacy}
    seen = legacy if files.generation is None else files.generation
    taken = {key: value for key, value in seen.items() if key in engine.reads}
    if "penalty_repeat" in taken:  # llama.cpp prefers its own name for it.
        taken["repetition_penalty"] = taken["penalty_repeat"]
    values = {name: _value(name, taken, engine, files) for name in _names_to_show(files)}
    if "max_length" in taken and "max_new_tokens" not in taken:
        values["max_new_tokens"] = EngineValue(None, "default")

    if engine is TRANSFORMERS:
        samples = taken.get("do_sample", False)
        idle = set() if samples else set(SAMPLING_SETTINGS)
    else:
        samples = values["temperature"].value > 0
        idle = set() if samples else set(FILTERS) - {"temperature"}
    order = engine.order
    if sequence := taken.get("sequence"):
        chain = _chain(sequence)
        idle |= set(SHARED) - set(chain)
        order = tuple(name for name in chain if name in FILTERS)
    values |= {name: replace(values[name], active=False) for name in idle & values.keys()}

    for name in engine.ranges.keys() & seen.keys():
        is_valid = engine.ranges[name].holds(seen[name]) or seen[name] == engine.defaults.get(name)
        if not is_valid and (samples or name not in engine.unchecked_if_greedy):
            values[name] = EngineValue(seen[name], "refused")
    strategy = _strategy(values, samples, taken.get("num_beams", 1))
    return EngineReading(engine, strategy, values, order, engine.end_tokens(files))


def _names_to_show(files: ShippedFiles) -> list[str]:
    """The settings that every engine has, and each other key that the file turns on."""
    switch = ["do_sample"] if "do_sample" in files.stated else []
    others = [key for key, value in files.stated.items() if not is_off(key, value, files)]
    return [*switch, *SHARED, "max_new_tokens", *others]


def _strategy(values: Mapping[str, EngineValue], samples: bool, beams: int) -> Strategy:
    if any(value.status == "refused" for value in values.values()):
        return "error"
    if beams > 1:
        return "beam search"
    has_one_candidate = values["top_k"].active and values["top_k"].value == 1
    return "sampling" if samples and not has_one_candidate else "greedy"


def _value(
    name: str, taken: Mapping[str, Any], engine: EngineFacts, files: ShippedFiles
) -> EngineValue:
    if name in taken:
        return EngineValue(taken[name], "taken")
    default = engine.defaults.get(name, None if name == "do_sample" else _neutral(name))
    return EngineValue(default, "ignored" if name in files.stated else "default")


def _chain(sequence: object) -> list[str]:
    """The settings that llama.cpp's `sequence` runs, in its order."""
    names = re.sub(r"[-_]", "", str(sequence).lower()).split(";")
    return [_SAMPLER_SETTINGS[name] for name in names if name in _SAMPLER_SETTINGS]
