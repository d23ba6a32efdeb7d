"""The KV cache, and the attention function through which transformers' models use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from overt.backends.torch.continuous.kernels import Kernel, Scoring, kernel_for
from overt.backends.torch.continuous.layout import Layout

_NAME = "overt_slots"
_FEWEST_SLOTS = 2048


class KVCache:
    """Each layer's keys and values, [slots, key heads, size], growing with the tokens in use."""

    def __init__(self) -> None:
        self._layers: dict[object, tuple[Tensor, Tensor]] = {}
        self._slots = 0

    def reserve(self, needed: int, most: int) -> None:
        if needed > self._slots:
            self._slots = max(min(max(2 * needed, _FEWEST_SLOTS), most), needed + needed // 8)

    def write(
        self, layer: object, slots: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fill `slots`, and return all that the layer holds."""
        held = self._layers.get(layer) or (keys[:0], values[:0])
        if len(held[0]) < self._slots:
            held = self._layers[layer] = self._grown(held[0]), self._grown(held[1])
        return held[0].index_copy_(0, slots, keys), held[1].index_copy_(0, slots, values)

    def _grown(self, old: Tensor) -> Tensor:
        new = old.new_empty((self._slots, *old.shape[1:]))
        new[: len(old)] = old
        return new


class StepAttention:
    """Computes attention for one step. Layers of the same shape and window share kernels."""

    def __init__(self, kv_cache: KVCache, layout: Layout) -> None:
        self._kv_cache = kv_cache
        self._layout = layout
        self._slots: dict[torch.device, Tensor] = {}
        self._kernels: dict[object, list[tuple[slice, Kernel]]] = {}

    def __call__(
        self,
        layer: object,
        states: tuple[Tensor, Tensor, Tensor],
        scoring: Scoring,
        window: int | None,
    ) -> Tensor:
        """`states` are the queries, keys and values; all are [tokens, heads, size]."""
        queries, keys, values = states
        device = queries.device
        if device not in self._slots:
            self._slots[device] = torch.from_numpy(self._layout.slots).to(device, torch.int64)
        keys, values = self._kv_cache.write(layer, self._slots[device], keys, values)
        kind = device, window, scoring, queries.shape, keys.shape
        if kind not in self._kernels:
            self._kernels[kind] = [
                (block.tokens, kernel_for(block, queries[block.tokens], keys, scoring))
                for block in self._layout.blocks(window)
            ]
        parts = [kernel(queries[at], keys, values, scoring) for at, kernel in self._kernels[kind]]
        return torch.cat(parts) if len(parts) > 1 else parts[0]


_current: ContextVar[StepAttention] = ContextVar("attention")


def _attend(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    scoring = Scoring(options.get("scaling") or query.shape[-1] ** -0.5, options.get("softcap"))
    states = query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1)
    return _current.get()(module, states, scoring, options.get("sliding_window"))[None], None


AttentionInterface.register(_NAME, _attend)


@contextmanager
def attending(model: Any, attention: StepAttention) -> Iterator[None]:
    """Route the attention of `model` through `attention`. No other thread may run it meanwhile."""
    before, reset = model.config._attn_implementation, _current.set(attention)
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = before
        _current.reset(reset)
