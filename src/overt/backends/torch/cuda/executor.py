"""A model with its KV cache and its graphs: runs one padded step on the device."""

import logging
from bisect import bisect_left
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from overt.backends.engine.arrays import Ints
from overt.backends.engine.runner import ModelStep
from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda.attention import TiledAttention, same_bits_as_plain, store
from overt.backends.torch.cuda.attention_check import attention_is_right
from overt.backends.torch.cuda.device import CAPTURE_LOCK, INTERPRETED, exact_products, free_bytes
from overt.backends.torch.cuda.forward import AttentionLayer, ModelForward, States
from overt.backends.torch.cuda.graphs import Graphs
from overt.backends.torch.cuda.products import choose_products

_log = logging.getLogger(__name__)

SIZES = [16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 448, *range(512, 2049, 128)]
"""A step is padded to one of these numbers of tokens, so that few graphs serve all steps."""
FEW_LOGITS = 256
"""A large step that is mostly prompts computes only this many rows of logits."""
MOST_SLOTS = 1 << 20
if INTERPRETED:
    SIZES, FEW_LOGITS, MOST_SLOTS = [4, 16], 4, 1 << 12
SPARE_SLOT = 0
"""Padding writes here. No row is given this slot."""

_CACHE_SHARE = 0.85
"""Of the memory that a step leaves free, the share that the KV cache takes."""
_SAMPLING_BYTES = 12
"""Memory for each logit of a step, for its copies and the sampler's work."""


class Speedups(NamedTuple):
    """What an executor may do with its model."""

    invariant: bool
    """Use batch-invariant products and norms."""
    graphs: bool
    fuse: bool
    """Replace the forward methods of common modules while a step runs."""
    owned: bool
    """Rearrange the weights, and spend time now on what later steps may need."""
    dense: bool
    """Leave the padding's attention unwritten. Experts and 8-bit layers must not meet a NaN."""


class Executor:
    """Not safe for threads. Build it and call it inside `working_on` the model's device."""

    def __init__(self, model: Any, speedups: Speedups) -> None:
        self.device: torch.device = model.device
        self._dtype: torch.dtype = model.dtype
        self._dense = speedups.dense
        torch.cuda.empty_cache()
        # Joining can leave holes where the weights were, so it needs room to spare.
        roomy = free_bytes(self.device) > sum(weight.nbytes for weight in model.parameters())
        self._forward = ModelForward(
            model, invariant=speedups.invariant, fuse=speedups.fuse, join=speedups.owned and roomy
        )
        if speedups.graphs and self._forward.needs_host:
            _log.warning(
                "this model waits for the host in each step, so it runs without CUDA graphs"
            )
        graphs = speedups.graphs and not self._forward.needs_host
        self._graphs = Graphs(self.device) if graphs else None
        torch.cuda.empty_cache()
        vocabulary = self._forward.logits.shape[1]
        most = free_bytes(self.device) // (6 * _SAMPLING_BYTES * vocabulary)
        self.sizes = [size for size in SIZES if size <= max(most, SIZES[1])]
        with exact_products():
            for shape in self._forward.product_shapes:
                choose_products(shape, self.sizes)
        self._attention = self._fastest_attention(speedups.invariant)
        self._host = np.zeros((4, self.sizes[-1]), np.int64)
        self._inputs = torch.zeros(self._host.shape, dtype=torch.int64, device=self.device)
        self._logits = self._forward.logits.new_empty(self.sizes[-1], vocabulary)
        self._cache: dict[object, list[Tensor]] = {}
        self.slots = self._slots_that_fit()
        self._allocate(self.slots)
        self._attention.reserve(self.slots)
        if self._graphs:
            # The largest graph comes first in any case, so that the others reuse its memory.
            for size in reversed(self.sizes if speedups.owned else self.sizes[-1:]):
                for logits in dict.fromkeys((size, _logit_rows(size, 1))):
                    self._run_padding(size, logits)

    def run(self, step: ModelStep, slots: Ints, table: Tensor) -> Tensor:
        """The logits that `step` asks for, in a new tensor.

        Args:
            slots: Where its tokens' keys and values go in the cache.
            table: The slot table, with this step in it.
        """
        size = self.sizes[bisect_left(self.sizes, len(step.tokens))]
        self._upload(size, step, slots, table)
        self._launch(size, _logit_rows(size, len(step.logits)))
        return self._logits[: len(step.logits)].clone()

    def release(self) -> None:
        """Drop the cache, the graphs and the model. The executor is of no use afterwards."""
        self._cache, self._graphs = {}, None
        vars(self).pop("_forward", None)

    def attends_rightly(self) -> bool:
        """Whether each kind of layer gives float32 attention's result. It overwrites the cache."""
        with exact_products():
            return all(
                attention_is_right(self._attention, kind, self._cache[layer], self.sizes[-1])
                for layer, kind in self._kinds().items()
            )

    def _kinds(self) -> dict[object, AttentionLayer]:
        """One layer for each shape and set of options."""
        layers = self._forward.layers
        kinds = {(shape, *o[:4], o.sinks is None): layer for layer, (shape, o) in layers.items()}
        return {layer: layers[layer] for layer in kinds.values()}

    def _upload(self, size: int, step: ModelStep, slots: Ints, table: Tensor) -> None:
        """Copy the step to the graphs' inputs. The copies block, so `_host` can be reused."""
        self._host[:, :size] = [[0], [0], [SPARE_SLOT], [0]]
        for line, values in zip(
            self._host, (step.tokens, step.positions, slots, step.logits), strict=True
        ):
            line[: len(values)] = values
        self._inputs.copy_(torch.from_numpy(self._host))
        starts = step.positions[step.counts.cumsum() - step.counts]
        self._attention.plan(table, step.rows, starts, step.counts)

    def _launch(self, size: int, logits: int) -> None:
        if self._graphs:
            with CAPTURE_LOCK:
                self._graphs.run((size, logits), partial(self._compute, size, logits))
        else:
            self._compute(size, logits)

    def _compute(self, size: int, logits: int) -> None:
        tokens, positions, slots, wanted = self._inputs[:, :size]

        def attend(layer: object, states: States, options: AttentionOptions) -> Tensor:
            store(states[1], states[2], self._cache[layer], slots)
            result = self._attention(states[0], self._cache[layer], options)
            if self._dense:
                return result
            return torch.where((slots != SPARE_SLOT)[:, None, None], result, 0)

        self._logits[:logits] = self._forward(tokens, positions, wanted[:logits], attend)

    def _run_padding(self, size: int, logits: int, *, captured: bool = True) -> None:
        table = torch.full((1, 1), SPARE_SLOT, dtype=torch.int32, device=self.device)
        step = ModelStep.of(np.full((1, 1), SPARE_SLOT), [0], [[0]])
        self._upload(size, step, step.slots, table)
        (self._launch if captured else self._compute)(size, logits)

    def _fastest_attention(self, invariant: bool) -> TiledAttention:
        """Attention with wide tiles and split rows, as far as they change no bit on this card."""
        kinds = self._kinds()
        shapes, like = [shape for shape, _ in kinds.values()], self._forward.logits.to(self._dtype)

        def harmless(*, wide: bool = False, split: bool = False) -> bool:
            return not invariant or all(
                same_bits_as_plain(shapes, layer, like, wide=wide, split=split)
                for layer in kinds.values()
            )

        wide, split = harmless(wide=True), harmless(split=True)
        return TiledAttention(shapes, self.sizes[-1], self.device, wide=wide, split=split)

    def _slots_that_fit(self) -> int:
        """Run the largest step with no cache to speak of, and see what it leaves."""
        self._allocate(SPARE_SLOT + 1)
        torch.cuda.empty_cache()
        before = free_bytes(self.device)
        self._run_padding(self.sizes[-1], self.sizes[-1], captured=False)
        # A graph holds that working memory for good, and its rehearsal needs as much again.
        working = max(before - free_bytes(self.device), 0) * (2 if self._graphs else 1)
        torch.cuda.empty_cache()
        spare = before - working - self._logits.numel() * _SAMPLING_BYTES
        slot_bytes = sum(states[0].nbytes for pair in self._cache.values() for states in pair)
        slots = min(int(spare * _CACHE_SHARE) // slot_bytes, MOST_SLOTS)
        if slots < 1024:
            raise MemoryError("the weights leave too little memory for a KV cache")
        return slots

    def _allocate(self, slots: int) -> None:
        self._cache = {
            layer: shape.new_cache(slots, self._dtype, self.device)
            for layer, (shape, _) in self._forward.layers.items()
        }


def _logit_rows(size: int, wanted: int) -> int:
    return FEW_LOGITS if wanted <= FEW_LOGITS <= size // 4 else size
