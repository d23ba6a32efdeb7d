"""What other tools call Overt's settings and flags, so that an error can name Overt's."""

import re
from collections.abc import Collection

from overt.errors import suggestions

_OTHER_NAMES = {
    "n_samples": ("n", "num_samples", "samples", "epochs"),
    "max_new_tokens": (
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_gen_toks"),
        *("max_gen_len", "n_predict", "num_predict"),
    ),
    "max_length": ("max_length_generation",),
    "min_new_tokens": ("min_tokens",),
    "temperature": ("temp",),
    "stop_strings": ("stop", "stop_sequences", "stop_words", "until"),
    "eos_token_id": ("stop_token_ids", "end_token_id", "eos_token"),
    "repetition_penalty": ("repeat_penalty", "rep_pen"),
    "sequence_bias": ("logit_bias",),
    "num_beams": ("beam_width", "beam_size"),
    "num_return_sequences": ("n",),
    "generation_config": ("generate_config", "gen_config"),
    "chat": ("apply_chat_template",),
    "system_prompt": ("system_instruction", "system_message"),
    "prefill": ("gen_prefix", "response_prefix", "assistant_prefix"),
    "model": ("model_name", "model_path", "model_name_or_path", "pretrained"),
    "peft_model": ("adapter", "lora"),
    "precision": ("dtype", "torch_dtype"),
    "base_url": ("api_base",),
    "tasks": ("dataset", "benchmark"),
    "output": ("output_dir", "output_path"),
    "workers": ("parallel", "num_workers"),
}


def overts_name(word: str, known: Collection[str]) -> str | None:
    """The one of the `known` names that another tool calls `word`, however that is spelt."""
    names = (n for n, others in _OTHER_NAMES.items() if letters(word) in map(letters, others))
    return next((name for name in names if name in known), None)


def meant(word: str, known: Collection[str]) -> list[str]:
    """The `known` settings or flags that the unknown `word` may stand for."""
    name = overts_name(word, known)
    return [name] if name else suggestions(word, known)


def letters(name: str) -> str:
    """`name` without its case and separators."""
    return re.sub(r"[\W_]", "", name.lower())
