"""Runs short trials to find whether a model works with the KV cache and with padding."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from overt.backends.engine.tokenizer import Encoded
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory, summary
from overt.backends.torch.padded.generate import GenerateCall, forcing, generate
from overt.backends.torch.paths import agree, positions_depend_on_length
from overt.errors import InputError

_log = logging.getLogger(__name__)

_SHORT, _LONG = (5, 6, 7), (8, 7, 6, 5, 9, 10, 11)


@dataclass(frozen=True)
class Capabilities:
    """How `generate` may be called for one model."""

    encoder_decoder: bool
    context: int | None
    pad: int
    """Fills a batch under the attention mask, so its value changes nothing."""
    caches: bool = True
    pads: bool = True
    """Whether padding leaves a row's logits alone. If not, a batch has prompts of one length."""

    def settings(self, prompt: Encoded | None = None) -> dict[str, Any]:
        """The arguments of `generate` that depend on the model."""
        start = (prompt.start[0] if prompt else self.pad) if self.encoder_decoder else None
        return {"use_cache": self.caches, "decoder_start_token_id": start}


def probe_capabilities(model: Any, context: int | None, *, remote: bool) -> Capabilities:
    """Try `model`, since its own code may predate transformers' cache or ignore the mask."""
    pad: Any = getattr(model.config.get_text_config(), "pad_token_id", None)
    known = isinstance(pad, int) and 0 <= pad < model.config.get_text_config().vocab_size
    capabilities = Capabilities(model.config.is_encoder_decoder, context, pad if known else 0)
    try:
        alone = _logits(model, replace(capabilities, caches=not remote), [_SHORT])
    except Exception as error:
        if is_out_of_memory(error):
            raise no_memory(error) from error
        raise InputError(
            f"the model loads, but fails when it runs: {summary(error)}",
            "check --automodel_kwargs; a model's own code may need another version of transformers",
        ) from error
    if remote and not _matches(alone, model, capabilities, [_SHORT]):
        _log.warning("the model's code cannot use transformers' cache, so it generates slowly")
        capabilities = replace(capabilities, caches=False)
    pads = _matches(alone, model, capabilities, [_SHORT, _LONG])
    return replace(capabilities, pads=pads and not positions_depend_on_length(model.config))


def _matches(
    expected: Tensor, model: Any, capabilities: Capabilities, prompts: Sequence[Sequence[int]]
) -> bool:
    try:
        return agree(_logits(model, capabilities, prompts), expected, model.dtype)
    except Exception:  # The same prompt ran without this feature, so the feature is at fault.
        return False


def _logits(model: Any, capabilities: Capabilities, prompts: Sequence[Sequence[int]]) -> Tensor:
    """The logits of the first prompt, over a few steps with forced tokens."""
    seen: list[Tensor] = []

    def on_scores(_: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores[0])
        return forcing(scores, [_LONG[len(seen)]] * len(prompts))

    settings = {"max_new_tokens": 3, **capabilities.settings()}
    generate(model, GenerateCall(prompts, settings, on_scores, pad=capabilities.pad))
    return torch.stack(seen)
