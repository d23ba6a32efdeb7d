"""Which keys each engine reads, and what it does without them.

The facts hold for transformers' `generate`, and for a chat request that sets nothing to a server
that was started without flags. Each engine's comment names the source files that they are from.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from overt.config.export import NOT_IN_TRANSFORMERS
from overt.models.shipping.files import EOS, ShippedFiles
from overt.settings.declarations import Range
from overt.settings.generation_rules import SAMPLING_SETTINGS
from overt.settings.transformers_keys import SETTINGS, UNSUPPORTED_KEYS, special_ids

FILTERS = ("temperature", "top_k", "top_p", "min_p")
"""The filters that all four engines have, in transformers' order."""

SHARED = (*FILTERS, "repetition_penalty")

_POSITIVE, _UNIT, _SHARE = Range(above=0), Range(at_least=0, at_most=1), Range(above=0, at_most=1)
_PENALTY = Range(at_least=-2, at_most=2)
_IN_TRANSFORMERS = {*SETTINGS, *UNSUPPORTED_KEYS} - {*NOT_IN_TRANSFORMERS}


@dataclass(frozen=True, eq=False)
class EngineFacts:
    """How one version of an engine treats a model's files."""

    key: str
    name: str
    version: str
    reads: Collection[str]
    """The keys that it takes from generation_config.json."""
    reads_legacy: Collection[str]
    """Those that it takes from config.json, if there is no such file."""
    defaults: Mapping[str, Any]
    """What it uses for a key that the file lacks, where that is not Overt's neutral value."""
    ranges: Mapping[str, Range]
    """It refuses a value outside these, other than its default."""
    unchecked_if_greedy: Collection[str]
    order: tuple[str, ...]
    end_tokens: Callable[[ShippedFiles], frozenset[int]]


def _own_ends(files: ShippedFiles) -> frozenset[int]:
    """Any generation_config.json hides the end tokens of config.json, even one that has none."""
    return files.config_ends if files.generation is None else files.generation_ends


# generation/utils.py and generation/configuration_utils.py
TRANSFORMERS = EngineFacts(
    "transformers",
    "transformers",
    "5.27.1",
    reads=_IN_TRANSFORMERS,
    reads_legacy=_IN_TRANSFORMERS,
    defaults={"top_k": 50, "max_new_tokens": 20},
    ranges={
        **dict.fromkeys(("temperature", "repetition_penalty", "max_new_tokens"), _POSITIVE),
        **dict.fromkeys(("top_k", "top_p"), Range(at_least=0)),
        "min_p": _UNIT,
    },
    unchecked_if_greedy=SAMPLING_SETTINGS,
    order=FILTERS,
    end_tokens=_own_ends,
)

# config/model.py, sampling_params.py and v1/sample/sampler.py
VLLM = EngineFacts(
    "vllm",
    "vLLM",
    "0.32.0",
    reads=(*SHARED, "presence_penalty", "frequency_penalty", "max_new_tokens"),
    reads_legacy=("min_p", "max_new_tokens"),  # transformers drops the others as it loads.
    defaults={},
    ranges={
        **dict.fromkeys(("repetition_penalty", "max_new_tokens"), _POSITIVE),
        **dict.fromkeys(("presence_penalty", "frequency_penalty"), _PENALTY),
        "temperature": Range(at_least=0, at_most=2),
        "top_k": Range(at_least=-1),
        "top_p": _SHARE,
        "min_p": _UNIT,
    },
    unchecked_if_greedy=(),
    order=("temperature", "min_p", "top_k", "top_p"),
    end_tokens=lambda files: _own_ends(files) | files.tokenizer_ends,
)

_SGLANG_ENDS = ("<|eom_id|>", "<|content_model_end_sampling|>", "<|ifm|im_end|>")


def _sglang_ends(files: ShippedFiles) -> frozenset[int]:
    of_config = files.config_ends if files.model_config.get(EOS) is not None else frozenset()
    return of_config | files.generation_ends | files.tokenizer_ends | _named(files, _SGLANG_ENDS)


# srt/configs/model_config.py, srt/sampling/sampling_params.py and srt/layers/sampler.py
SGLANG = EngineFacts(
    "sglang",
    "SGLang",
    "1.0.1",
    reads=SHARED,
    reads_legacy=(),
    defaults={"top_k": -1},
    ranges={
        "temperature": Range(at_least=0),
        "top_k": Range(at_least=1),
        "top_p": _SHARE,
        "min_p": _UNIT,
        "repetition_penalty": Range(above=0, at_most=2),
        "max_new_tokens": _POSITIVE,  # It does not use the value, but transformers loads the file.
    },
    unchecked_if_greedy=("top_k",),
    order=("temperature", "top_p", "top_k", "min_p"),
    end_tokens=_sglang_ends,
)

_LLAMACPP_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|ifm|im_end|>", "<|end|>", "</s>"),
    *("<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "[e~["),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<turn|>", "<|tool_response>"),
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>"),  # noqa: RUF001
    # The padding, the repository's name and the separator of files in an infilling prompt.
    *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>"),
    *("<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>", "<|plamo:file_separator|>"),
)
_NO_END_BESIDE = {
    "<|end|>": ({"<|return|>", "<|call|>"}, {"<|calls|>", "<|flush|>"}),
    "</s>": ({"<|tool_response>"}, {"<|plamo:eos|>"}),
}
"""llama.cpp goes on after these tokens in a vocabulary that has one of those sets of others."""


def _llamacpp_ends(files: ShippedFiles) -> frozenset[int]:
    """The converter stores one end token, and the server adds those that it knows by name."""
    is_single = isinstance(special_ids(dict(files.model_config)).get(EOS), int)
    stored = files.tokenizer_ends or (files.config_ends if is_single else frozenset())
    spared = [
        text
        for text, families in _NO_END_BESIDE.items()
        if any(family <= files.token_ids.keys() for family in families)
    ]
    return (stored | _named(files, _LLAMACPP_ENDS)) - _named(files, spared)


def _named(files: ShippedFiles, texts: Collection[str]) -> frozenset[int]:
    return frozenset(files.token_ids[text] for text in texts if text in files.token_ids)


# gguf-py/gguf/metadata.py, gguf-py/gguf/vocab.py, common/common.h and src/llama-vocab.cpp
LLAMACPP = EngineFacts(
    "llamacpp",
    "llama.cpp",
    "1.0.0 (f5e6915c2)",
    reads=(
        *(*SHARED, "sequence", "penalty_repeat", "penalty_last_n", "xtc_probability"),
        *("xtc_threshold", "mirostat", "mirostat_tau", "mirostat_eta"),
    ),
    reads_legacy=(),
    defaults={"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "penalty_last_n": 64},
    ranges={},
    unchecked_if_greedy=(),
    order=("top_k", "top_p", "min_p", "temperature"),
    end_tokens=_llamacpp_ends,
)

ENGINES = (TRANSFORMERS, VLLM, SGLANG, LLAMACPP)
