"""The ways in which models' files spell "off", which follow the tools that wrote them."""

from collections.abc import Callable, Mapping
from typing import Any

from overt.settings.transformers_keys import SETTINGS

_OFF_WORDS = ("", "none", "null", "off", "disabled")
_TEXTS = ("prefix", "stop_strings")

_OFF_NUMBERS: dict[str, Callable[[float], bool]] = {
    **dict.fromkeys(
        ("top_k", "min_p", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"),
        lambda number: number < 0,
    ),
    **dict.fromkeys(
        ("repetition_penalty", "encoder_repetition_penalty", "num_beams", "top_h"),
        lambda number: number <= 0,
    ),
    **dict.fromkeys(("typical_p", "epsilon_cutoff", "eta_cutoff"), lambda n: not 0 < n < 1),
    "top_p": lambda number: not 0 <= number <= 1,
}
"""Numbers outside a setting's range that can only mean off, such as vLLM's `top_k` of -1."""

_LOWEST = {
    **dict.fromkeys(("max_new_tokens", "max_length", "num_return_sequences"), 1),
    **dict.fromkeys(("min_new_tokens", "min_length", "bos_token_id", "forced_bos_token_id"), 0),
    "decoder_start_token_id": 0,
}
"""Below these a limit or a token id is not set, as with llama.cpp's -1 for "no limit"."""


def with_off_respelled(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with Overt's own value for each filter that is off, and no key that sets nothing."""
    respelled = {}
    for name, value in values.items():
        if isinstance(value, list) and SETTINGS[name].is_list:
            items = [item for item in value if not _is_placeholder(name, item)]
            if items or not value:
                respelled[name] = items
        elif name in _OFF_NUMBERS and _is_off(name, value, bool(values.get("do_sample"))):
            respelled[name] = SETTINGS[name].default
        elif not _is_unset(name, value):
            respelled[name] = value
    return respelled


def _is_off(name: str, value: Any, sampling: bool) -> bool:
    # In sampling, a top_p of 0 is off to some tools and greedy to others, so it stays an error.
    if name == "top_p" and value == 0 and not sampling:
        return True
    if value is False or _is_off_word(name, value):
        return True
    return type(value) in (int, float) and _OFF_NUMBERS[name](value)


def _is_unset(name: str, value: Any) -> bool:
    too_low = name in _LOWEST and type(value) is int and value < _LOWEST[name]
    return too_low or _is_off_word(name, value)


def _is_placeholder(name: str, item: Any) -> bool:
    """Whether an item of a list stands for no item, as an end token of -1 does."""
    no_token = name.endswith(("_id", "_tokens")) and type(item) is int and item < 0
    return no_token or item in ("", [], None) or _is_off_word(name, item)


def _is_off_word(name: str, value: Any) -> bool:
    return name not in _TEXTS and isinstance(value, str) and value.lower() in _OFF_WORDS
