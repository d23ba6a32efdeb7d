"""`GenerationSettings`: every setting that decides what `generate` writes."""

from functools import partial
from typing import Literal

from overt.settings.base import Settings
from overt.settings.declarations import Range, setting
from overt.settings.generation_rules import reconcile
from overt.settings.resolution import Resolution

REASONING_BUDGET = 32_768
ROOM_TO_REASON = "room to reason"
"""The origin of `REASONING_BUDGET`, where it replaces a default or a task's `max_new_tokens`."""

_COUNT = Range(at_least=0)
_POSITIVE_COUNT = Range(at_least=1)
_POSITIVE = Range(above=0)
_SHARE = Range(above=0, at_most=1)
_CUTOFF = Range(at_least=0, below=1)
_PENALTY = Range(at_least=-2, at_most=2)
_IDS = "a token id or a list of them"

_filter = partial(setting, topic="filters")
_penalty = partial(setting, topic="penalties")
_beams = partial(setting, topic="beams")
_tokens = partial(setting, topic="tokens")


class GenerationSettings(Settings, topic="generation"):
    """The generation settings alone. The public `GenerationConfig` adds loading and saving."""

    max_new_tokens: int | None = setting(
        256,
        "Most tokens to generate; unset, a task's own, or 32768 in a chat that may reason",
        _POSITIVE_COUNT,
    )
    max_length: int | None = setting(
        None, "Most tokens, counting the prompt", _POSITIVE_COUNT, example=512
    )
    min_new_tokens: int | None = setting(
        None, "Fewest tokens to generate before an end token", _COUNT, example=1
    )
    min_length: int | None = setting(
        None, "Fewest tokens before an end token, counting the prompt", _COUNT, example=1
    )
    stop_strings: tuple[str, ...] = setting(
        (),
        "Literal texts that end the output, which is cut before them",
        example=["\ndef"],
        shape="a text or a list of texts",
    )
    prefix: str = setting("", "Text put before every prompt")

    do_sample: bool = setting(False, "Draw each token at random, instead of taking the likeliest")
    temperature: float = setting(1.0, "Divides the logits; 0 means greedy", _COUNT, example=0.2)
    top_k: int = _filter(0, "Keep the k likeliest tokens; 0 is off", _COUNT)
    top_p: float = _filter(
        1.0, "Keep the likeliest tokens that hold this much probability", _SHARE, example=0.95
    )
    top_h: float | None = _filter(
        None, "Keep the likeliest tokens within this share of the entropy", _SHARE, example=0.4
    )
    min_p: float = _filter(
        0.0,
        "Drop tokens below this share of the likeliest one's probability",
        Range(at_least=0, at_most=1),
        example=0.05,
    )
    typical_p: float = _filter(
        1.0, "Keep the most typical tokens that hold this much probability", _SHARE, example=0.95
    )
    epsilon_cutoff: float = _filter(0.0, "Drop tokens below this probability", _CUTOFF)
    eta_cutoff: float = _filter(0.0, "Drop tokens below a bound that follows the entropy", _CUTOFF)

    repetition_penalty: float = _penalty(
        1.0, "Above 1, discourages tokens of the prompt and the output", _POSITIVE, example=1.1
    )
    presence_penalty: float = _penalty(
        0.0, "Subtracted from the logit of each token that was generated", _PENALTY, example=1.5
    )
    frequency_penalty: float = _penalty(
        0.0, "Subtracted from a token's logit for each time that it was generated", _PENALTY
    )
    encoder_repetition_penalty: float = _penalty(
        1.0, "Above 1, favours tokens of the prompt", _POSITIVE
    )
    no_repeat_ngram_size: int = _penalty(0, "Never repeat an n-gram of this size; 0 is off", _COUNT)
    encoder_no_repeat_ngram_size: int = _penalty(
        0, "Never copy an n-gram of this size from the prompt; 0 is off", _COUNT
    )
    bad_words_ids: tuple[tuple[int, ...], ...] = _tokens(
        (),
        "Token sequences that never appear",
        _COUNT,
        example=[[5], [6, 7]],
        shape="a list of lists of token ids",
    )
    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = _penalty(
        (),
        "Added to the logit of the token that would complete each sequence",
        example=[[[5], -2.0]],
        shape="a list of [token ids, bias] pairs",
    )
    suppress_tokens: tuple[int, ...] = _tokens((), "Tokens that never appear", _COUNT, shape=_IDS)
    begin_suppress_tokens: tuple[int, ...] = _tokens(
        (), "Tokens that never come first", _COUNT, shape=_IDS
    )
    forced_bos_token_id: int | None = _tokens(
        None, "The token forced after the start token", _COUNT, example=0
    )
    forced_eos_token_id: tuple[int, ...] = _tokens(
        (), "The token forced at the length limit", _COUNT, shape=_IDS
    )
    exponential_decay_length_penalty: tuple[int, float] | None = _penalty(
        None,
        "Favours the end token more and more after a start",
        _COUNT,
        example=[15, 1.6],
        shape="a [start, factor] pair",
    )
    guidance_scale: float = _filter(1.0, "Classifier-free guidance; 1 is off")
    remove_invalid_values: bool = _filter(False, "Replace NaN and infinite logits")
    renormalize_logits: bool = _filter(False, "Normalise the scores after all rules have run")

    num_beams: int = _beams(1, "Beams of a beam search; 1 is no search", _POSITIVE_COUNT)
    length_penalty: float = _beams(1.0, "A beam's score is divided by its length to this power")
    early_stopping: Literal[False, True, "never"] = _beams(
        False, "When a beam search ends", shape="true, false or never"
    )
    num_return_sequences: int = setting(
        1, "Completions that `generate` returns for each prompt", _POSITIVE_COUNT
    )

    eos_token_id: tuple[int, ...] = _tokens(
        (), "Tokens that end the output", _COUNT, shape=_IDS, scopes=("model",)
    )
    bos_token_id: int | None = _tokens(
        None, "The token that starts an empty prompt", _COUNT, example=0, scopes=("model",)
    )
    pad_token_id: int | None = _tokens(
        None, "The token that pads a batch", Range(at_least=-1), example=0, scopes=("model",)
    )
    decoder_start_token_id: int | None = _tokens(
        None,
        "The token that starts the decoder of an encoder-decoder model",
        _COUNT,
        example=0,
        scopes=("model",),
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        reconcile(resolution)
