"""The load-time check of the CUDA runner, on the real model and card."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from overt.backends.engine.arrays import Ints
from overt.backends.engine.runner import ModelStep
from overt.backends.torch.continuous.kernels import without_cudnn
from overt.backends.torch.cuda.attention import SPLIT
from overt.backends.torch.cuda.device import exact_products, working_on
from overt.backends.torch.cuda.rowwise import total_weight
from overt.backends.torch.cuda.runner import CudaRunner, SharedExecutor
from overt.backends.torch.paths import agree

_COMPARED = 16
"""Logits are compared at this many positions, at the prompt's end."""


def check_prompt(model: Any, context: int | None) -> list[int]:
    """Tokens that reach into a second split of the keys, if the context allows."""
    size = min(model.get_input_embeddings().num_embeddings - 3, 997)
    length = min(SPLIT + _COMPARED + 3, context or 2 * SPLIT)
    return [3 + 7 * (at % 37 + at // 100) % size for at in range(length)]


def own_logits(model: Any, prompt: list[int]) -> Tensor:
    """What transformers computes for the end of `prompt`."""
    device = model.device
    with working_on(device), exact_products(), without_cudnn(device):
        tokens = torch.tensor([prompt], device=device)
        logits: Tensor = model(input_ids=tokens, use_cache=False, logits_to_keep=_COMPARED).logits
    return logits[0, -_COMPARED:]


class RunnerCheck:
    """Computes the end of one prompt in many ways."""

    def __init__(self, shared: SharedExecutor, runner: CudaRunner, prompt: list[int]) -> None:
        self._sizes, self._runner, self._prompt = shared.executor.sizes, runner, prompt
        self._slots = np.arange(len(prompt))
        self._whole = self._prefill(self._slots, self._sizes[-1])
        self._last = self._whole[-1:]

    def agrees_with(self, own: Tensor, dtype: torch.dtype) -> bool:
        """Whether it gives transformers' logits, for a prompt and for a single token.

        A few positions may be off, since rounding alone can send a token to another expert.
        """
        close = [agree(*pair, dtype) for pair in zip(self._whole, own, strict=True)]
        alone = self._crowd(1)
        return sum(close) >= 0.75 * len(close) and (
            agree(alone, own[-1:], dtype) or agree(alone, self._last, dtype)
        )

    def sampler_agrees(self) -> bool:
        """Whether the sampler's kernel gives torch's softmax totals, for both types of logits."""
        exact = self._last.double().softmax(-1).amax(-1).reciprocal()
        totals = (total_weight(logits, 1.0).double() for logits in (self._last, self._last.float()))
        return all(torch.allclose(total, exact, rtol=1e-3, equal_nan=True) for total in totals)

    def variance(self, *, every_size: bool) -> str | None:
        """What changed the bits of the last token's logits, if anything did."""
        if not torch.equal(self._crowd(1), self._last):
            return "between a prompt and an output"
        sizes = self._sizes if every_size else self._sizes[1 :: len(self._sizes) // 2]
        for size in sizes:
            if not torch.equal(self._crowd(size), self._last.expand(size, -1)):
                return f"in a step of {size} rows"
        # A large step that needs few logits has a graph of its own.
        if not torch.equal(self._crowd(self._sizes[-1], wanted=1), self._last):
            return "in a step that is mostly prompts"
        # Other slots in the opposite order, so that nothing is shared, and chunks that end oddly.
        again = self._prefill(self._slots[::-1], min(self._sizes[-1], SPLIT // 2) - 3)
        return None if torch.equal(again, self._whole) else "when a prompt is computed again"

    def _prefill(self, slots: Ints, chunk: int) -> Tensor:
        logits, first = [], max(len(slots) - _COMPARED, 0)
        for start in range(0, len(slots), chunk):
            step = ModelStep.of(slots[None], [start], [self._prompt[start : start + chunk]])
            wanted = np.flatnonzero(step.positions >= first)
            logits.append(self._runner.run(step._replace(logits=wanted)))
        return torch.cat(logits)

    def _crowd(self, rows: int, wanted: int = 0) -> Tensor:
        """The last token's logits in each of `rows` forks, or in the last `wanted` of them.

        They all write the same keys and values to one slot.
        """
        last = len(self._slots) - 1
        step = ModelStep.of(np.tile(self._slots, (rows, 1)), [0] * rows, [self._prompt[-1:]] * rows)
        forks = np.stack([np.zeros(rows - 1, np.int64), np.arange(1, rows)])
        at, logits = np.full(rows, last), step.logits[-wanted:]
        return self._runner.run(step._replace(forks=forks, positions=at, slots=at, logits=logits))
