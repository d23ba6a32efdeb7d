"""Which setting each field of a request stands for, on any server."""

from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings, declared

_OTHER_NAMES = {
    "max_new_tokens": "max_tokens max_completion_tokens max_output_tokens n_predict num_predict",
    "min_new_tokens": "min_tokens",
    "stop_strings": "stop stop_sequences stop_regex",
    "eos_token_id": "stop_token_ids ignore_eos",
    "seed": "random_seed sampling_seed",
    "typical_p": "typ_p typical",
    "repetition_penalty": "repeat_penalty",
    "sequence_bias": "logit_bias",
    "bad_words_ids": "bad_words",
    "num_beams": "use_beam_search",
    "system_prompt": "system",
    "chat_template": "template",
    "reasoning_effort": "effort think",
    "thinking_budget": "thinking_token_budget thinking_budget_tokens budget_tokens",
}

SETTING_OF = {
    **{name: name for name in declared([GenerationSettings, DecodeSettings])},
    **{field: name for name, fields in _OTHER_NAMES.items() for field in fields.split()},
}

SECTIONS = ("options", "output_config", "thinking", "reasoning", "generation_config", "provider")
"""The fields that hold an object of further fields."""
