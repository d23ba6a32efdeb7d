"""From the keys of a generation config file to layers."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from overt.config.groups import declared
from overt.config.key_kinds import INERT_KEYS, SETTINGS, UNSUPPORTED_KEYS
from overt.config.layers import Layer, Source, show
from overt.config.resolution import Fault, raise_faults
from overt.errors import suggestion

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
