"""The generation keys of `config.json`, where models kept them before they had their own file."""

import copy
from typing import Any

from overt.config.key_kinds import SETTINGS, UNSUPPORTED_KEYS
from overt.config.strategies import SPECIAL_TOKEN_SETTINGS

_FORCE_BOS = "force_bos_token_to_be_generated"
"""An early spelling of `forced_bos_token_id`, in BART's configs."""

_LEGACY_KEYS = frozenset(
    {*SETTINGS, *UNSUPPORTED_KEYS, "output_scores", "return_dict_in_generate", _FORCE_BOS}
    - {"prefix", *SPECIAL_TOKEN_SETTINGS}
)
"""The generation keys of a `config.json`. Only transformers' pipelines read its `prefix`, and its
special token ids also describe the model."""

_NESTED_CONFIGS = ("decoder", "generator", "text_config")
"""Where the `config.json` of a composite model keeps its text decoder's keys."""


def legacy_values(model_config: dict[str, Any]) -> dict[str, Any]:
    """The generation settings in a `config.json`, as transformers reads them."""
    values = _gather(model_config, _LEGACY_KEYS)
    if values.pop(_FORCE_BOS, False) and "bos_token_id" in model_config:
        values["forced_bos_token_id"] = model_config["bos_token_id"]
    return values


def special_ids(model_config: dict[str, Any]) -> dict[str, Any]:
    return _gather(model_config, frozenset(SPECIAL_TOKEN_SETTINGS))


def without_legacy_keys(model_config: dict[str, Any]) -> dict[str, Any]:
    """A copy with every other key, in its order."""
    cleaned = copy.deepcopy(model_config)
    for part in _generation_parts(cleaned):
        for key in _LEGACY_KEYS & part.keys():
            del part[key]
    return cleaned


def _generation_parts(model_config: dict[str, Any]) -> list[dict[str, Any]]:
    """The objects of a `config.json` that hold generation keys, the one that wins first."""
    nested = (model_config.get(name) for name in _NESTED_CONFIGS)
    return [model_config, *[part for part in nested if part and isinstance(part, dict)][:1]]


def _gather(model_config: dict[str, Any], keys: frozenset[str]) -> dict[str, Any]:
    return {
        key: value
        for part in reversed(_generation_parts(model_config))
        for key, value in part.items()
        if key in keys and value is not None
    }
