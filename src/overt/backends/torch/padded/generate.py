"""Calls transformers' `generate` with our own hooks, and none of the model's own defaults."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from overt.backends.engine.transformers_calls import quiet
from overt.backends.torch.loading.loader import hf_generation_config


@dataclass(frozen=True)
class GenerateCall:
    """One call of `generate`. A setting that `settings` does not hold is off."""

    prompts: Sequence[Sequence[int]]
    settings: dict[str, Any]
    on_scores: Callable[[Tensor, Tensor], Tensor] | None = None
    """A logits processor: takes the tokens so far and the scores, and gives new scores."""
    has_ended: Callable[[Tensor], Sequence[bool]] | None = None
    pad: int = field(default=0, kw_only=True)


def generate(model: Any, call: GenerateCall) -> Tensor:
    """The sequences that `generate` returns. The model's `generation_config` must be empty."""
    ids, mask = _padded(call, left=not model.config.is_encoder_decoder)
    has_ended = call.has_ended

    def stop(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor(has_ended(tokens) if has_ended else False, device=tokens.device)

    # A `generate` in the model's own code could hide settings. PEFT's adds the adapter.
    method = type(model).generate if hasattr(model, "peft_type") else GenerationMixin.generate
    with quiet, warnings.catch_warnings(action="ignore", category=UserWarning):
        sequences: Tensor = method(
            model,
            input_ids=ids.to(model.device),
            attention_mask=mask.to(model.device),
            generation_config=hf_generation_config(**{"top_k": 0, **call.settings}),
            logits_processor=LogitsProcessorList([call.on_scores] if call.on_scores else []),
            stopping_criteria=StoppingCriteriaList([stop] if has_ended else []),
        )
    return sequences


def _padded(call: GenerateCall, *, left: bool) -> tuple[Tensor, Tensor]:
    width = max(map(len, call.prompts))
    ids = torch.full((len(call.prompts), width), call.pad)
    mask = torch.zeros_like(ids)
    for row, prompt in enumerate(call.prompts):
        span = slice(width - len(prompt), width) if left else slice(len(prompt))
        ids[row, span], mask[row, span] = torch.tensor(prompt), 1
    return ids, mask


def forcing(scores: Tensor, tokens: Sequence[int]) -> Tensor:
    """Scores from which greedy decoding takes `tokens`, one for each row."""
    chosen = torch.tensor(tokens, device=scores.device)[:, None]
    return torch.zeros_like(scores).scatter_(1, chosen, 1.0)
