"""The generation config file: reads its keys into layers, and writes a config back as JSON."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from overt.config.off_values import with_off_respelled
from overt.config.stored import TEMPLATE_KWARGS
from overt.config.unknown_keys import refuse_typos, warn_ignored
from overt.settings.base import layers_of
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import declared
from overt.settings.layers import Entry, Layer, Source, as_json, show
from overt.settings.resolution import Fault, raise_faults
from overt.settings.transformers_keys import INERT_KEYS, SETTINGS, UNSUPPORTED_KEYS

MARKER = "_overt"
"""The key of a saved file's metadata, which lets loading give back the config that was saved.

It holds lists of names:

- `defaults`: not set, and written out only because transformers would assume another value.
- `empty`: set to nothing, and left out because transformers refuses an empty list.
- `inactive`: set, but without effect, so they must not turn sampling on or raise an error.
- `kept`: unknown keys copied from a model's file, which are never refused as typos.
- `model`: special token ids of the model beside which the config was saved.
"""

_TRANSFORMERS_KEYS = {*INERT_KEYS, *UNSUPPORTED_KEYS}
_NOT_SAVED = {"_commit_hash", "_from_model_config", "_original_object_hash", *UNSUPPORTED_KEYS}
_MAXIMUM_OF = {"min_length": "max_length", "min_new_tokens": "max_new_tokens"}


def shipped_layer(content: Mapping[str, Any], source: Source, origin: str) -> Layer:
    """The layer of a file that came with a model. Keys that are not settings go into `kept`."""
    values, others = _split(content)
    values = with_off_respelled(values)
    if source != "model":
        values |= _template_kwargs(content)
        others = {key: value for key, value in others.items() if key not in values}
    return Layer(source, origin, values, shipped=True, kept=others)


def user_layers(content: Mapping[str, Any], origin: str) -> list[Layer]:
    """The checked layers of a user's file.

    Its unknown keys are dropped after the warning, so that saving cannot publish a secret.
    """
    check_spelling(content, origin, stored=False)
    values, others = _split(without_model_ids(content))
    values |= _template_kwargs(content)
    others = {key: value for key, value in others.items() if key not in values}
    accept(Layer("file", origin, values, kept=others))
    known = {*_TRANSFORMERS_KEYS, *_marked(content, "kept")}
    inactive = {name: values.pop(name) for name in _marked(content, "inactive") if name in values}
    layer = Layer("file", origin, values, kept={k: v for k, v in others.items() if k in known})
    return [Layer("file", origin, inactive, shipped=True), layer] if inactive else [layer]


def check_spelling(content: Mapping[str, Any], origin: str, *, stored: bool = True) -> None:
    """Refuse the keys that look like mistakes. Only for a config that the user can correct.

    In a `stored` config, the exact name of another group's setting, such as `seed`, is left to
    get a warning, so that files that other tools wrote keep opening.
    """
    settings = declared() if stored else {*SETTINGS, TEMPLATE_KWARGS}
    known = {*settings, *_TRANSFORMERS_KEYS, *_marked(content, "kept")}
    refuse_typos({str(key): value for key, value in content.items() if key not in known}, origin)


def accept(layer: Layer) -> Layer:
    """Return `layer`, after refusing the features that Overt lacks and warning of unknown keys."""
    fix = "remove that key"
    if layer.shipped:
        fix += ", or choose other settings: --generation_config none, a preset or your own file"
    faults = [
        Fault(f"{key} is {show(value)}, but Overt does not offer {feature}", layer.origin, fix)
        for key, (feature, off) in UNSUPPORTED_KEYS.items()
        if (value := layer.kept.get(key)) not in (off, None, 0, "", [])
    ]
    raise_faults(faults)
    warn_ignored({k: v for k, v in layer.kept.items() if k not in _TRANSFORMERS_KEYS}, layer.origin)
    return layer


def without_model_ids(content: Mapping[str, Any]) -> dict[str, Any]:
    """`content` without the special token ids that saving copied from the model beside it."""
    return {key: value for key, value in content.items() if key not in _marked(content, "model")}


def neutral(name: str) -> Any:
    """A setting's default as a file must state it, since transformers reads null as "inherit"."""
    return 0 if name in _MAXIMUM_OF else SETTINGS[name].default


def _marked(content: Mapping[str, Any], kind: str) -> list[str]:
    """The names that the file's marker lists under `kind`."""
    marker = content.get(MARKER)
    names = marker.get(kind) if isinstance(marker, Mapping) else None
    return [str(name) for name in names] if isinstance(names, list) else []


def _split(content: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the settings from the other keys. A known key whose value is null is unset."""
    known = {*SETTINGS, *_TRANSFORMERS_KEYS, TEMPLATE_KWARGS}
    others = {str(k): v for k, v in content.items() if v is not None or k not in known}
    others.pop(MARKER, None)
    values = {name: _canonical(name, others.pop(name)) for name in list(others) if name in SETTINGS}
    for name in _marked(content, "defaults"):
        # A default that the user has edited since counts as set.
        if name in values and values[name] == neutral(name):
            del values[name]
    for name in _marked(content, "empty"):
        if name in SETTINGS:
            values.setdefault(name, SETTINGS[name].default)
    return values, others


def _template_kwargs(content: Mapping[str, Any]) -> dict[str, Any]:
    """A chosen config's template variables, unless saving only copied them from a model's file."""
    if content.get(TEMPLATE_KWARGS) is None or TEMPLATE_KWARGS in _marked(content, "kept"):
        return {}
    return {TEMPLATE_KWARGS: content[TEMPLATE_KWARGS]}


def _canonical(name: str, value: Any) -> Any:
    """One spelling for each value, so that equal values of two files compare equal."""
    if SETTINGS[name].is_list and isinstance(value, int | float | str):
        return [value]
    if name == "sequence_bias" and isinstance(value, Mapping):
        # transformers also takes {(5, 6): -1.0}, and saves that as {"(5, 6)": -1.0}.
        return [[re.findall(r"[^\s,()[\]]+", str(ids)), bias] for ids, bias in value.items()]
    return value


def saved_text(config: GenerationSettings, beside: Sequence[Layer], *, as_default: bool) -> str:
    """`config` as JSON, to be stored next to a model whose own layers are `beside`.

    transformers fills a named config's unset keys from the model's own, so those are written out.
    It reads special token ids only from the default file, so that file keeps the model's ids, and
    also the other keys of the file that it replaces.
    """
    entries = config.explain()
    in_use = [layer for layer in beside if layer.used]
    of_model = {name: value for layer in in_use for name, value in layer.values.items()}
    values = {name: e.value for name, e in entries.items() if e.source != "default"}
    if as_default:
        values.pop(TEMPLATE_KWARGS, None)
    empty = [name for name, value in values.items() if value in (None, [])]
    defaults = _defaults_to_state(entries, () if as_default else of_model)
    ids = {n: of_model[n] for n in SPECIAL_TOKEN_SETTINGS if n in of_model and n not in values}
    ids = ids if as_default else {}
    kept = _kept([*(in_use if as_default else ()), *layers_of(config)])
    kept = {key: value for key, value in kept.items() if key not in values}
    stated = {name: value for name, value in values.items() if name not in empty} | defaults | ids
    marker = {
        "defaults": list(defaults),
        # An unset length follows from the one that is set.
        "empty": [name for name in empty if name not in {*_MAXIMUM_OF, *_MAXIMUM_OF.values()}],
        "inactive": [name for name in values if name in stated and _is_inactive(name, entries)],
        "kept": [key for key in kept if key not in INERT_KEYS],
        "model": list(ids),
    }
    content = {name: _as_transformers_writes(name, stated[name]) for name in sorted(stated)}
    content |= {**kept, MARKER: {kind: names for kind, names in marker.items() if names}}
    return json.dumps(content, indent=2, default=as_json) + "\n"


def _defaults_to_state(entries: Mapping[str, Entry], inherited: Iterable[str]) -> dict[str, Any]:
    """The defaults that transformers would not assume by itself.

    Inactive ones are left out, because it warns of a `top_k` without sampling. So is the
    length, which a server would apply to each request that sets none.
    """
    names = {"do_sample", "top_k", *inherited} - {"max_new_tokens"}
    return {
        name: neutral(name)
        for name, entry in entries.items()
        if name in names
        and entry.source == "default"
        and entry.active
        and neutral(name) not in (None, ())
    }


def _is_inactive(name: str, entries: Mapping[str, Entry]) -> bool:
    """Whether the setting is unused, or is a minimum length above the maximum."""
    limit = entries[_MAXIMUM_OF[name]].value if name in _MAXIMUM_OF else None
    return not entries[name].active or (limit is not None and entries[name].value > limit)


def _kept(layers: Iterable[Layer]) -> dict[str, Any]:
    return {
        key: value
        for layer in layers
        if layer.used
        for key, value in layer.kept.items()
        if key not in _NOT_SAVED and value is not None
    }


def _as_transformers_writes(name: str, value: Any) -> Any:
    single = name.endswith("_token_id") and isinstance(value, list) and len(value) == 1
    return value[0] if single else value
