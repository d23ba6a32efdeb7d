"""Calls transformers' `generate` with our own hooks, and none of the model's own defaults."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from overt.backends.engine.arrays import Ints
from overt.backends.engine.tokenizer import Encoded
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory, quiet, summary
from overt.backends.torch.continuous.kernels import without_cudnn
from overt.backends.torch.loading.loader import hf_generation_config
from overt.backends.torch.paths import agree, positions_depend_on_length
from overt.errors import InputError

_log = logging.getLogger(__name__)

_SHORT, _LONG = (5, 6, 7), (8, 7, 6, 5, 9, 10, 11)


@dataclass(frozen=True)
class PaddedModel:
    """A model with an empty `generation_config`, and how its `generate` may be called."""

    model: Any
    context: int | None
    pad: int
    """Fills a batch under the attention mask, so its value changes nothing."""
    caches: bool = True
    pads: bool = True
    """Whether padding leaves a row's logits alone. If not, a batch has prompts of one length."""

    def generate(
        self,
        prompts: Sequence[Encoded],
        settings: dict[str, Any],
        on_scores: Callable[[Tensor, Tensor], Tensor] | None = None,
        has_ended: Callable[..., Tensor | bool] | None = None,
    ) -> Tensor:
        """The sequences that `generate` returns. A setting that `settings` does not hold is off.

        `on_scores` is a logits processor: it takes the tokens and the scores, and gives new scores.
        `has_ended` is a stopping criterion, which answers for each row, or for all at once.
        """
        model, seq2seq = self.model, self.model.config.is_encoder_decoder
        rows = [torch.tensor(prompt.ids) for prompt in prompts]
        side = "right" if seq2seq else "left"
        ids = pad_sequence(rows, batch_first=True, padding_value=self.pad, padding_side=side)
        mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True, padding_side=side)
        settings = {
            "top_k": 0,
            **settings,
            "max_new_tokens": max(prompt.room for prompt in prompts),
            "use_cache": self.caches,
            "decoder_start_token_id": prompts[0].start[0] if seq2seq else None,
        }
        # A `generate` in the model's own code could hide settings. PEFT's adds the adapter.
        method = type(model).generate if hasattr(model, "peft_type") else GenerationMixin.generate
        with (
            quiet,
            warnings.catch_warnings(action="ignore", category=UserWarning),
            without_cudnn(model.device),
        ):
            sequences: Tensor = method(
                model,
                input_ids=ids.to(model.device),
                attention_mask=mask.to(model.device),
                generation_config=hf_generation_config(**settings),
                logits_processor=LogitsProcessorList([on_scores] if on_scores else []),
                stopping_criteria=StoppingCriteriaList([has_ended] if has_ended else []),
            )
        return sequences


def forcing(scores: Tensor, tokens: Sequence[int] | Ints) -> Tensor:
    """Overwrite `scores`, so that greedy decoding takes `tokens`, one for each row."""
    chosen = torch.tensor(tokens, device=scores.device)[:, None]
    return scores.zero_().scatter_(1, chosen, 1.0)


def probe(model: Any, context: int | None, *, remote: bool) -> PaddedModel:
    """Try `model`, since its own code may predate transformers' cache or ignore the mask."""
    pad: Any = getattr(model.config.get_text_config(), "pad_token_id", None)
    known = isinstance(pad, int) and 0 <= pad < model.config.get_text_config().vocab_size
    padded = PaddedModel(model, context, pad if known else 0)
    try:
        alone = _trial(replace(padded, caches=not remote), [_SHORT])
    except Exception as error:
        if is_out_of_memory(error):
            raise no_memory(error) from error
        raise InputError(
            f"the model loads, but fails when it runs: {summary(error)}",
            "check --automodel_kwargs; a model's own code may need another version of transformers",
        ) from error
    if remote and not _matches(alone, padded, [_SHORT]):
        _log.warning("the model's code cannot use transformers' cache, so it generates slowly")
        padded = replace(padded, caches=False)
    pads = _matches(alone, padded, [_SHORT, _LONG])
    return replace(padded, pads=pads and not positions_depend_on_length(model.config))


def _matches(expected: Tensor, padded: PaddedModel, rows: Sequence[tuple[int, ...]]) -> bool:
    try:
        return agree(_trial(padded, rows), expected, padded.model.dtype)
    except Exception:  # The same prompt ran without this feature, so the feature is at fault.
        return False


def _trial(padded: PaddedModel, rows: Sequence[tuple[int, ...]]) -> Tensor:
    """The logits of the first row, over a few steps with forced tokens."""
    seen: list[Tensor] = []

    def on_scores(_: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores[0].clone())
        return forcing(scores, [_LONG[len(seen)]] * len(rows))

    prompts = [Encoded("", ids, start=(padded.pad,), room=3, limit="length") for ids in rows]
    padded.generate(prompts, {}, on_scores)
    return torch.stack(seen)
