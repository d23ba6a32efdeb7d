"""All groups of settings together, for callers that take any setting by name."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from overt.config.declarations import Declaration, Effect
from overt.config.decoding import DecodeSettings
from overt.config.generation import GenerationConfig
from overt.config.layers import Layer
from overt.config.loading import LoadSettings
from overt.config.prompting import TaskSettings
from overt.config.resolution import Fault, raise_faults, unknown_keys
from overt.config.running import RunSettings
from overt.config.scoring import ScoreSettings
from overt.config.settings import Settings, declarations

GROUPS: dict[type[Settings], str] = {
    GenerationConfig: "generation",
    DecodeSettings: "decoding",
    LoadSettings: "loading",
    TaskSettings: "prompts",
    RunSettings: "run",
    ScoreSettings: "scoring",
}


def declared(groups: Iterable[type[Settings]] = GROUPS) -> dict[str, Declaration]:
    """The settings of `groups`, by name."""
    return {name: d for group in groups for name, d in declarations(group).items()}


SCORING_NAMES = (
    *declared([TaskSettings, ScoreSettings]),
    *("chat", "limit", "limit_start", "scheduler"),
)
"""What scoring takes, where no model runs."""

ADAPTER_FACTS = ("peft_commit", "peft_fingerprint")
"""What tells an adapter from another one under the same name."""


def effect_of(name: str) -> Effect:
    """What a change of `name` means to a run, be it a setting or a fact that a backend reports."""
    if declaration := declared().get(name):
        return declaration.facts.effect
    return "text" if name in ADAPTER_FACTS else "none"


def arguments(values: Mapping[str, Any], taken: Collection[str], caller: str) -> Layer:
    """The layer of keyword arguments given to `caller`, which takes the settings `taken`."""
    layer = Layer("argument", "", dict(values))
    everything = declared()
    misplaced = [
        Fault(f"{caller} does not take {name}", "an argument", "remove it from this call")
        for name in values
        if name in everything and name not in taken
    ]
    strange = layer.only(name for name in values if name not in everything)
    raise_faults(unknown_keys(strange, taken) + misplaced)
    return layer
