"""The generation config file: from its keys to layers, and from a config back to its text."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from overt.errors import suggestion
from overt.settings.base import layers_of
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import declared
from overt.settings.layers import Entry, Layer, Source, as_json, show
from overt.settings.resolution import Fault, raise_faults
from overt.settings.transformers_keys import INERT_KEYS, SETTINGS, UNSUPPORTED_KEYS

logger = logging.getLogger("overt.config")

MARKER = "_overt"
"""The key under which a saved file lists names of settings, so that loading undoes saving:

- `defaults`: not set, and written out only because transformers would assume another value.
- `empty`: set to nothing, and left out because transformers refuses an empty list.
- `inactive`: set, but without effect, so they must not turn sampling on or raise an error.
- `kept`: unknown keys of a model's file, which are no error when a user names the saved file.
- `model`: special token ids of the model beside which the config was saved.
"""


def shipped_layer(content: Mapping[str, Any], source: Source, origin: str) -> Layer:
    """The layer of a file that came with a model. Every key that is no setting is kept."""
    values, others = _split(content)
    return Layer(source, origin, values, shipped=True, kept=others)


def user_layers(content: Mapping[str, Any], origin: str) -> list[Layer]:
    """The layers of a user's file. An unknown key stays among the values, to be reported."""
    values, others = _split(as_saved(content))
    known = {*INERT_KEYS, *UNSUPPORTED_KEYS, *marked(content, "kept")}
    kept = {key: value for key, value in others.items() if key in known}
    unknown = {key: value for key, value in others.items() if key not in known}
    inactive = {name: values.pop(name) for name in marked(content, "inactive") if name in values}
    layer = Layer("file", origin, values | unknown, kept=kept)
    raise_faults(_misplaced(layer) + _unsupported(layer))
    return [Layer("file", origin, inactive, shipped=True), layer] if inactive else [layer]


def accept(layer: Layer) -> Layer:
    """`layer` as it is put to use: refuse what Overt cannot honour, and warn of unknown keys."""
    raise_faults(_unsupported(layer))
    for key in layer.kept:
        if key not in INERT_KEYS and key not in UNSUPPORTED_KEYS:
            guess = suggestion(key, SETTINGS)
            hint = f"; did it mean {guess}?" if guess else ""
            logger.warning("%s in %s is not a setting, so it is ignored%s", key, layer.origin, hint)
    return layer


def as_saved(content: Mapping[str, Any]) -> dict[str, Any]:
    """`content` without the special ids that it holds only for the model beside it."""
    return {key: value for key, value in content.items() if key not in marked(content, "model")}


def marked(content: Mapping[str, Any], kind: str) -> list[str]:
    """The names that the file's marker lists under `kind`."""
    marker = content.get(MARKER)
    names = marker.get(kind) if isinstance(marker, Mapping) else None
    return [str(name) for name in names] if isinstance(names, list) else []


def neutral(name: str) -> Any:
    """The default of a setting as transformers needs it, since it reads null as `inherit`."""
    return 0 if name in ("min_length", "min_new_tokens") else SETTINGS[name].default


def _split(content: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the other keys. A null is unset."""
    given = {str(key): value for key, value in content.items() if value is not None}
    given.pop(MARKER, None)
    values = {name: _spelt(name, given.pop(name)) for name in list(given) if name in SETTINGS}
    for name in marked(content, "defaults"):
        # One that was edited since is set.
        if name in values and values[name] == neutral(name):
            del values[name]
    for name in marked(content, "empty"):
        if name in SETTINGS:
            values.setdefault(name, SETTINGS[name].default)
    return values, given


def _spelt(name: str, value: Any) -> Any:
    """One spelling for each value, so that equal values of two files compare equal."""
    if SETTINGS[name].is_list and isinstance(value, int | float | str):
        return [value]
    if name == "sequence_bias" and isinstance(value, Mapping):
        # transformers also takes {(5, 6): -1.0}, and saves that as {"(5, 6)": -1.0}.
        return [[re.findall(r"[^\s,()[\]]+", str(ids)), bias] for ids, bias in value.items()]
    return value


def _unsupported(layer: Layer) -> list[Fault]:
    fix = "remove that key"
    if layer.shipped:
        fix += ", or choose other settings: --generation_config none, a preset or your own file"
    return [
        Fault(f"{key} is {show(value)}, but Overt does not offer {feature}", layer.origin, fix)
        for key, (feature, off) in UNSUPPORTED_KEYS.items()
        if (value := layer.kept.get(key, off)) != off
    ]


def _misplaced(layer: Layer) -> list[Fault]:
    return [
        Fault(
            f"{key} is not a generation setting, so a generation config cannot hold it",
            layer.origin,
            f"remove it there, and pass --{key}",
        )
        for key in layer.values
        if key in declared() and key not in SETTINGS
    ]


_LIMITS = {"min_length": "max_length", "min_new_tokens": "max_new_tokens"}
_NOT_CARRIED = {"_commit_hash", "_from_model_config", "_original_object_hash", *UNSUPPORTED_KEYS}


def saved_text(config: GenerationSettings, beside: Sequence[Layer], *, as_default: bool) -> str:
    """The JSON of `config`, for a place where a model has the layers `beside`.

    transformers fills the gaps of a named config from the model's own, so those are closed. It
    takes special ids only from the default file, so that one keeps the model's, and the other keys
    of the file that it replaces.
    """
    entries = config.explain()
    in_use = [layer for layer in beside if layer.used]
    of_model = {name: value for layer in in_use for name, value in layer.values.items()}
    values = {name: e.value for name, e in entries.items() if e.source != "default"}
    empty = [name for name, value in values.items() if value in (None, [])]
    defaults = _defaults_to_state(entries, () if as_default else of_model)
    ids = {n: of_model[n] for n in SPECIAL_TOKEN_SETTINGS if n in of_model and n not in values}
    ids = ids if as_default else {}
    kept = _kept([*(in_use if as_default else ()), *layers_of(config)])
    stated = {name: value for name, value in values.items() if name not in empty} | defaults | ids
    marker = {
        "defaults": list(defaults),
        # An unset length follows from the one that is set.
        "empty": [name for name in empty if name not in {*_LIMITS, *_LIMITS.values()}],
        "inactive": [name for name in values if name in stated and _is_idle(name, entries)],
        "kept": [key for key in kept if key not in INERT_KEYS],
        "model": list(ids),
    }
    content = {name: _as_transformers_writes(name, stated[name]) for name in sorted(stated)}
    content |= {**kept, MARKER: {kind: names for kind, names in marker.items() if names}}
    return json.dumps(content, indent=2, default=as_json) + "\n"


def _defaults_to_state(entries: Mapping[str, Entry], inherited: Iterable[str]) -> dict[str, Any]:
    """Only active ones, as transformers warns of a `top_k` without sampling."""
    names = {"do_sample", "max_new_tokens", "top_k", *inherited}
    return {
        name: neutral(name)
        for name, entry in entries.items()
        if name in names
        and entry.source == "default"
        and entry.active
        and neutral(name) not in (None, ())
    }


def _is_idle(name: str, entries: Mapping[str, Entry]) -> bool:
    """Inactive, or a minimum that a lower limit overrules."""
    limit = entries[_LIMITS[name]].value if name in _LIMITS else None
    return not entries[name].active or (limit is not None and entries[name].value > limit)


def _kept(layers: Iterable[Layer]) -> dict[str, Any]:
    return {
        key: value
        for layer in layers
        if layer.used
        for key, value in layer.kept.items()
        if key not in _NOT_CARRIED
    }


def _as_transformers_writes(name: str, value: Any) -> Any:
    single = name.endswith("_token_id") and isinstance(value, list) and len(value) == 1
    return value[0] if single else value
