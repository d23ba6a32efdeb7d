"""What a backend does with each setting. Pure: it needs neither a model nor a server."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings, declared
from overt.settings.layers import Entry, Unused, as_json, show
from overt.settings.resolution import Fault, raise_faults

SETTINGS = declared([GenerationSettings, DecodeSettings])


@dataclass(frozen=True)
class Rule:
    """How a backend treats one setting when it is not neutral, and why.

    `server` is for what a server always decides by itself: it is recorded as the server's, and any
    value but a neutral one is unsupported. `unused` is for what cannot change an output there.
    """

    kind: Literal["applied", "emulated", "unsupported", "server", "unused"]
    note: str = ""
    server_fills: bool = False
    """The neutral value switches nothing off: the server then uses a value of its own."""


APPLIED = Rule("applied")


def mark(
    rules: Mapping[str, Rule], config: GenerationSettings, decoding: DecodeSettings
) -> dict[str, Entry]:
    """The entries of both groups, with the support of each active one."""
    entries = {**config.explain(), **decoding.explain()}
    if not decoding.chat and rules["chat_template"].kind == "server":
        template = entries["chat_template"]
        if template.value is None:
            entries["chat_template"] = replace(template, active=False, note="chat is false")
    return {name: _marked(name, entry, rules[name]) for name, entry in entries.items()}


def refuse_unsupported(backend: str, entries: Mapping[str, Entry]) -> None:
    """Raise a `ConfigError` that names each active setting which `backend` cannot honour."""
    raise_faults(
        [
            Fault(
                f"{name} is {show(entry.value)}, which the {backend} backend cannot honour: "
                f"{entry.note}",
                entry.origin or "an argument",
                _fix(name, entry),
            )
            for name, entry in entries.items()
            if entry.active and entry.support == "unsupported"
        ]
    )


def _marked(name: str, entry: Entry, rule: Rule) -> Entry:
    if not entry.active:
        return entry
    if rule.kind == "unused":
        return replace(entry, active=False, note=rule.note)
    neutral = _is_neutral(name, entry.value)
    if rule.kind == "server":
        # A model's own end tokens describe the model, and the server has that model.
        if neutral or (name == "eos_token_id" and entry.source == "model"):
            given = [Unused(entry.value, entry.source, entry.origin)] * (entry.source != "default")
            return Entry(None, "server", note=rule.note, unused=(*given, *entry.unused))
        return replace(entry, support="unsupported", note=rule.note)
    if neutral and rule.server_fills:
        return _marked(name, entry, Rule("server", "the server uses its own"))
    if neutral:
        return replace(entry, support="applied")
    return replace(entry, support=rule.kind, note=rule.note or entry.note)


def _is_neutral(name: str, value: object) -> bool:
    no_minimum = name in ("min_length", "min_new_tokens") and value == 0
    return no_minimum or value == as_json(SETTINGS[name].default)


def _fix(name: str, entry: Entry) -> str:
    if name == "max_length":
        change = "pass --max_new_tokens in its place"
    elif entry.source == "argument":
        change = f"remove {name}"
    else:
        neutral = 0 if name in ("min_length", "min_new_tokens") else SETTINGS[name].default
        change = f"switch it off with --{name} '{show(neutral)}'"
    whole_file = ", pass --generation_config none" if entry.source == "model" else ""
    return f"{change}{whole_file}, or use --backend torch"
