"""The keys that transformers writes into a generation config or, earlier, into `config.json`."""

import copy
from typing import Any

from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS

SETTINGS = declarations(GenerationSettings)

INERT_KEYS = frozenset(
    {
        # About the file itself.
        "_commit_hash",
        "_from_model_config",
        "_original_object_hash",
        "transformers_version",
        # Speed and memory.
        "cache_config",
        "cache_implementation",
        "compile_config",
        "continuous_batching_config",
        "disable_compile",
        "low_memory",
        "max_cache_len",
        "prefill_chunk_size",
        "use_cache",
        # Speculative decoding, which keeps the distribution.
        "assistant_confidence_threshold",
        "assistant_early_exit",
        "assistant_lookbehind",
        "is_assistant",
        "max_matching_ngram_size",
        "num_assistant_tokens",
        "num_assistant_tokens_schedule",
        "prompt_lookup_num_tokens",
        "speculation_type",
        "target_lookbehind",
        "use_mtp",
        # What is returned beside the text.
        "output_attentions",
        "output_hidden_states",
        "output_logits",
        "output_scores",
        "return_dict_in_generate",
        "return_legacy_cache",
    }
)
"""Keys that cannot change the generated text. Overt keeps them, and does not apply them."""

UNSUPPORTED_KEYS: dict[str, tuple[str, Any]] = {
    "penalty_alpha": ("contrastive search", 0),
    "dola_layers": ("DoLa decoding", None),
    "num_beam_groups": ("group beam search", 1),
    "diversity_penalty": ("group beam search", 0),
    "constraints": ("constrained beam search", None),
    "force_words_ids": ("constrained beam search", None),
    "watermarking_config": ("watermarking", None),
    "max_time": ("a time limit on generation", None),
    "token_healing": ("token healing", False),
    "assistant_ensemble_weight": ("lossy speculative decoding", None),
}
"""Keys for features that Overt lacks: the feature's name, and the value that turns it off."""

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
    """The special token ids in a `config.json`."""
    return _gather(model_config, frozenset(SPECIAL_TOKEN_SETTINGS))


def without_legacy_keys(model_config: dict[str, Any]) -> dict[str, Any]:
    """A copy of a `config.json` without its generation keys. The others keep their order."""
    cleaned = copy.deepcopy(model_config)
    for part in _generation_parts(cleaned):
        for key in _LEGACY_KEYS & part.keys():
            del part[key]
    return cleaned


def _generation_parts(model_config: dict[str, Any]) -> list[dict[str, Any]]:
    """The objects of a `config.json` that hold generation keys, highest priority first."""
    nested = (model_config.get(name) for name in _NESTED_CONFIGS)
    return [model_config, *[part for part in nested if part and isinstance(part, dict)][:1]]


def _gather(model_config: dict[str, Any], keys: frozenset[str]) -> dict[str, Any]:
    return {
        key: value
        for part in reversed(_generation_parts(model_config))
        for key, value in part.items()
        if key in keys and value is not None
    }
