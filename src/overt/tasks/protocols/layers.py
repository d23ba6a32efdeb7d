"""The layers that protocols give a task: that of its own default, and that of the user's choice."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from overt.errors import ConfigError
from overt.settings.base import pick
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SAMPLING_SETTINGS, SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import DecodeSettings, ScoreSettings, TaskSettings, declared, effect_of
from overt.settings.layers import LEGACY, Entry, Layer, in_order
from overt.tasks.benchmark import Benchmark
from overt.tasks.configuring import honours
from overt.tasks.protocols.agent_templates import check_agent_templates
from overt.tasks.protocols.protocol import (
    Protocol,
    default_protocol,
    full_name,
    load_protocol,
    published_protocols,
)
from overt.tasks.workspace_task import WorkspaceTask

log = logging.getLogger(__name__)

_NO_DEFAULTS = (*SAMPLING_SETTINGS, "do_sample", "n_samples", "grader")
_LEFT_OPEN = (*SPECIAL_TOKEN_SETTINGS, "max_length", "max_new_tokens", "do_sample")
"""What a published protocol does not switch off: the model's own ids, and what it always sets."""


@dataclass(frozen=True)
class ProtocolLayers:
    """What protocols add to the settings of one task."""

    layers: tuple[Layer, ...]
    entries: Mapping[str, Entry]
    """The setting `protocol` as it is recorded, if the user named one."""


def protocol_layers(
    task: Benchmark | None,
    layers: Sequence[Layer],
    resumed: Mapping[str, Entry] | None = None,
    *,
    generating: bool = True,
    texts_stored: bool = False,
    from_model: Collection[str] = (),
) -> ProtocolLayers:
    """The layers of the task's default protocol, and of the one that `layers` name.

    Args:
        task: The task, which need not be configured. None leaves out what is set by task.
        layers: The user's layers, and those of a stored run.
        resumed: The task's settings in the run that is being resumed.
        generating: Whether prompts are needed, so that a missing form is an error.
        texts_stored: Whether a stored run is scored, whose texts no protocol can change.
        from_model: The settings that the model's own files set.
    """
    entry = _named_entry(layers)
    named: list[Layer] = []
    default, is_agent = task and default_protocol(task), isinstance(task, WorkspaceTask)
    if entry and resumed and (kept := _stored_values(entry, resumed)):
        named, entry = [kept], replace(entry, note=resumed["protocol"].note)
    elif entry:
        protocol = load_protocol(entry.value)
        named = [_named_layer(protocol, task, layers, generating, texts_stored)]
        if protocol.published:
            named = [_with_neutral_values(named[0], from_model)]
            default = None if is_agent else default
        if protocol.name not in published_protocols():
            entry = replace(entry, note=protocol.fingerprint)
    own = []
    if task and default:
        chosen = [*named, *layers]
        chat = _is_chat([Layer("task", task.name, {"chat": default.asks_for_chat(task)}), *chosen])
        own = [_default_layer(default, task, chat)]
        has_prompt = not is_agent and any(la.values.get("prompt_template") for la in chosen)
        if generating and not has_prompt:
            _check_form(default, task, chat)
    if is_agent and generating:
        check_agent_templates([*own, *named, *layers])
    entries = {"protocol": replace(entry, value=full_name(entry.value))} if entry else {}
    return ProtocolLayers((*own, *named), entries)


def named_protocol(layers: Sequence[Layer]) -> str | None:
    """The protocol that the user names. One in a stored run's layers is not read again."""
    entry = _named_entry(layers)
    return entry.value if entry else None


def without_protocol(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """A stored run's settings without those that would stand in the way of another protocol."""
    limits = declared([ScoreSettings])
    return {
        name: entry
        for name, entry in entries.items()
        if entry.source != "protocol" and (entry.origin != LEGACY or name in limits)
    }


def _named_entry(layers: Sequence[Layer]) -> Entry | None:
    naming = [la.only(["protocol"]) for la in in_order(layers) if not la.shipped]
    entry = pick(TaskSettings, naming).explain()["protocol"]
    return entry if entry.value else None


def _is_chat(layers: Sequence[Layer]) -> bool:
    return pick(DecodeSettings, [layer.only(["chat"]) for layer in layers]).chat


def _default_layer(protocol: Protocol, task: Benchmark, chat: bool) -> Layer:
    """The task's protocol as values of the task. How to sample is left to the model.

    An agent's protocol is taken whole, as all that it says of sampling is not to decode greedily.
    """
    values = protocol.layer(task, chat).values
    left_out = () if isinstance(task, WorkspaceTask) else _NO_DEFAULTS
    kept = {name: value for name, value in values.items() if name not in left_out}
    return Layer("task", f"{task.name}, by the protocol {protocol.name}", kept)


def _named_layer(
    protocol: Protocol,
    task: Benchmark | None,
    layers: Sequence[Layer],
    generating: bool,
    texts_stored: bool,
) -> Layer:
    if task and not protocol.suits(task):
        raise ConfigError(
            f"the protocol {protocol.name} does not suit {task.name}: it is for {protocol.suited}",
            f"leave out --protocol; `overt tasks {task.name}` lists those that suit it",
        )
    asked = Layer("protocol", protocol.name, {"chat": protocol.asks_for_chat(task)})
    chat = _is_chat([asked, *layers])
    if generating:
        _check_form(protocol, task, chat)
    for mistake in protocol.likely_mistakes(task, chat):
        log.warning("%s: %s", protocol.name, mistake)
    layer = protocol.layer(task, chat)
    for name in sorted(layer.values.keys() & declared([TaskSettings]).keys()):
        if task and not honours(task, name):
            raise ConfigError(
                f"the protocol {protocol.name} sets {name}, which has no effect on {task.name}",
                "remove it, or move it under for_tasks",
            )
    if not texts_stored:
        return layer
    layer = layer.only(name for name in layer.values if effect_of(name) == "score")
    log.info(
        "The texts are written already, so %s gives only: %s.",
        protocol.name,
        ", ".join(layer.values) or "its name",
    )
    return layer


def _with_neutral_values(layer: Layer, from_model: Collection[str]) -> Layer:
    """Add to a published protocol's `layer` a neutral value for all else that the model sets.

    Its authors decode with nothing but what it states. If it states no temperature, they leave
    sampling to the model.
    """
    if "temperature" not in layer.values:
        return layer
    neutral = {
        name: declaration.default
        for name, declaration in declared([GenerationSettings]).items()
        if name in from_model and name not in _LEFT_OPEN
    }
    return replace(layer, values={**neutral, **layer.values})


def _check_form(protocol: Protocol, task: Benchmark | None, chat: bool) -> None:
    if not protocol.has_form(task, chat):
        raise ConfigError(
            f"the protocol {protocol.name} has no prompt for a base model"
            + (f" on {task.name}" if task else ""),
            "pass --chat",
        )


def _stored_values(entry: Entry, stored: Mapping[str, Entry]) -> Layer | None:
    """Return the values that a resumed run stored, if its protocol file has changed or gone."""
    name, was = full_name(entry.value), stored["protocol"]
    if name != was.value or name in published_protocols():
        return None
    try:
        if load_protocol(name).fingerprint == was.note:
            return None
        fate = "has changed"
    except ConfigError:
        fate = "can no longer be read"
    log.warning(
        "%s %s since this run began, so the run goes on with the values that it stored. "
        "To apply a changed protocol, pass another --output",
        name,
        fate,
    )
    values = {key: u.value for key, e in stored.items() for u in e.unused if u.source == "protocol"}
    values |= {key: e.value for key, e in stored.items() if e.source == "protocol"}
    return Layer("protocol", name, values, shipped=True)
