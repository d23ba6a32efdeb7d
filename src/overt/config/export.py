"""Writes a generation config in the terms of transformers or vLLM, with nothing left open."""

from collections.abc import Collection
from typing import Any

from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import as_json, show
from overt.settings.resolution import Fault, raise_faults
from overt.settings.transformers_keys import SETTINGS

NOT_IN_TRANSFORMERS = ("prefix", "presence_penalty", "frequency_penalty")
_IN_VLLM = (
    *("max_new_tokens", "min_new_tokens", "stop_strings", "num_return_sequences", "do_sample"),
    *("temperature", "top_k", "top_p", "min_p", "renormalize_logits", *SPECIAL_TOKEN_SETTINGS),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_MOST_VLLM_BIAS = 100


def transformers_arguments(config: GenerationSettings) -> dict[str, Any]:
    """The arguments of transformers' `GenerationConfig`. None stands for off."""
    _refuse_others(config, SETTINGS.keys() - NOT_IN_TRANSFORMERS, "transformers' generate")
    values = {name: as_json(value) for name, value in _in_force(config).items()}
    arguments = {
        # transformers refuses an empty list, other than one of suppressed tokens.
        name: None if value == [] and not name.endswith("suppress_tokens") else value
        for name, value in values.items()
        if name not in NOT_IN_TRANSFORMERS
    }
    if not config.do_sample:  # It refuses to save a greedy config that holds one of these.
        arguments |= {"top_k": None, "min_p": None}
    if config.min_length is None:
        arguments |= {"min_length": 0, "min_new_tokens": config.min_new_tokens or 0}
    if config.sequence_bias:  # In the form of a list, transformers refuses token 0.
        arguments["sequence_bias"] = dict(config.sequence_bias)
    return arguments


def vllm_arguments(config: GenerationSettings) -> dict[str, Any]:
    """The arguments of vLLM's `SamplingParams`."""
    biases = config.sequence_bias
    simple = all(len(ids) == 1 and abs(bias) <= _MOST_VLLM_BIAS for ids, bias in biases)
    _refuse_others(config, (*_IN_VLLM, *["sequence_bias"] * simple), "vLLM's SamplingParams")
    values = _in_force(config)
    return {
        "n": config.num_return_sequences,
        "max_tokens": config.max_new_tokens,
        "min_tokens": min(config.min_new_tokens or 0, config.max_new_tokens or 0),
        "temperature": config.temperature if config.do_sample else 0.0,
        "top_k": values["top_k"] or -1,
        "top_p": values["top_p"],
        "min_p": values["min_p"],
        "repetition_penalty": config.repetition_penalty,
        "presence_penalty": config.presence_penalty,
        "frequency_penalty": config.frequency_penalty,
        "logit_bias": {ids[0]: bias for ids, bias in biases} or None,
        "stop": list(config.stop_strings),
        "stop_token_ids": list(config.eos_token_id),
        # vLLM would add the end tokens of the model's files to those that are named here.
        "ignore_eos": bool(config.eos_token_id),
    }


def _in_force(config: GenerationSettings) -> dict[str, Any]:
    """Each setting's value, and the neutral one where the strategy makes no use of it."""
    entries = config.explain()
    return {n: getattr(config, n) if entries[n].active else d.default for n, d in SETTINGS.items()}


def _refuse_others(config: GenerationSettings, known: Collection[str], target: str) -> None:
    entries, faults = config.explain(), []
    for name, value in _in_force(config).items():
        off = value == SETTINGS[name].default or (name, value) == ("min_length", 0)
        if name not in known and not off:
            fix = f"switch it off first, with override({name}={SETTINGS[name].default!r})"
            if name == "max_length":
                fix = "limit the output alone, with override(max_new_tokens=...)"
            message = f"{name} is {show(value)}, which {target} cannot express"
            faults.append(Fault(message, entries[name].origin or "an argument", fix))
    raise_faults(faults)
