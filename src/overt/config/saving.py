"""The file that a config is saved as. transformers acts on it as Overt does."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from overt.config.file_layers import MARKER, neutral
from overt.config.generation import GenerationConfig
from overt.config.key_kinds import INERT_KEYS, UNSUPPORTED_KEYS
from overt.config.layers import Entry, Layer, as_json
from overt.config.settings import layers_of
from overt.config.strategies import SPECIAL_TOKEN_SETTINGS

_LIMITS = {"min_length": "max_length", "min_new_tokens": "max_new_tokens"}
_NOT_CARRIED = {"_commit_hash", "_from_model_config", "_original_object_hash", *UNSUPPORTED_KEYS}


def saved_text(config: GenerationConfig, beside: Sequence[Layer], *, as_default: bool) -> str:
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
