"""Two attention kernels. One is prepared for a block once a step, and serves every layer.

Queries are [tokens, heads, size]. Keys and values are the whole KV cache, [slots, key heads, size].
"""

import math
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from overt.backends.torch.continuous.layout import AttentionBlock
from overt.backends.torch.continuous.options import AttentionOptions


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Keep torch from choosing cuDNN's attention, which plans anew for each length of keys."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


def _weights(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """The softmax over the keys, in float32. `sinks` broadcasts to one score for each query."""
    if sinks is None:
        return scores.softmax(-1, torch.float32)
    sinks = sinks.to(scores.dtype).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, sinks], -1).softmax(-1, torch.float32)[..., :-1]


def _bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    bias = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return bias.masked_fill_(~visible, -math.inf)


class GatherKernel:
    """Gathers each group's keys and values for `scaled_dot_product_attention`. Runs anywhere."""

    def __init__(self, block: AttentionBlock, queries: Tensor, keys: Tensor) -> None:
        self._slots = torch.from_numpy(block.slots.ravel()).to(keys.device)
        self._groups, self._tokens, self._keys = block.visible.shape
        # Grouped-query heads are folded into the query length, so no key is repeated.
        visible = torch.from_numpy(block.visible).to(keys.device)
        sharing = queries.shape[1] // keys.shape[1]
        self._bias = _bias(visible.repeat_interleave(sharing, 1)[:, None], queries.dtype)

    def __call__(
        self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions
    ) -> Tensor:
        key_heads, size = keys.shape[1:]
        folded = queries.reshape(self._groups, self._tokens, key_heads, -1, size)
        folded = folded.transpose(1, 2).flatten(2, 3)
        keys, values = self._gather(keys), self._gather(values)
        if options.cap or options.sinks is not None:
            scores, sinks = folded @ keys.mT * options.scale, options.sinks
            if options.cap:
                scores = (scores / options.cap).tanh() * options.cap
            if sinks is not None:
                sinks = sinks.view(key_heads, -1).repeat(1, self._tokens)[..., None]
            output = _weights(scores + self._bias, sinks).to(values.dtype) @ values
        else:
            output = functional.scaled_dot_product_attention(
                folded, keys, values, self._bias, scale=options.scale
            )
        output = torch.unflatten(output, 2, (self._tokens, -1)).transpose(1, 2)
        return output.reshape(*queries.shape[:2], -1)

    def _gather(self, cached: Tensor) -> Tensor:
        rows = cached.index_select(0, self._slots)
        return torch.unflatten(rows, 0, (self._groups, self._keys)).transpose(1, 2)


class SparseKernel:
    """Reads the KV cache in place, with two sparse products. For float32 decoding on a CPU.

    There it takes less than half the time of `GatherKernel`, as rows that share a prefix read it
    from the processor's cache.
    """

    def __init__(self, block: AttentionBlock, queries: Tensor, keys: Tensor) -> None:
        (tokens, heads, _), (slots, key_heads, _) = queries.shape, keys.shape
        self._keys = block.slots.shape[1]
        key_head = np.arange(heads, dtype=np.int32) // (heads // key_heads)
        columns = block.slots[:, None] * key_heads + key_head[:, None]
        self._columns = torch.from_numpy(columns.ravel())
        self._starts = torch.arange(tokens * heads + 1, dtype=torch.int32) * self._keys
        bias = _bias(torch.from_numpy(block.visible), torch.float32).expand(-1, heads, -1)
        with warnings.catch_warnings(action="ignore"):  # It calls sparse tensors a beta feature.
            self._pattern = torch.sparse_csr_tensor(
                self._starts,
                self._columns,
                bias.flatten().contiguous(),
                (tokens * heads, slots * key_heads),
                check_invariants=False,
            )

    def __call__(
        self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions
    ) -> Tensor:
        scores = torch.sparse.sampled_addmm(
            self._pattern, queries.flatten(0, 1), keys.flatten(0, 1).T, alpha=options.scale
        )
        sinks = None if options.sinks is None else options.sinks[:, None]
        weights = _weights(scores.values().view(*queries.shape[:2], self._keys), sinks)
        output = functional.embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._starts,
            mode="sum",
            per_sample_weights=weights.reshape(-1),
            include_last_offset=True,
        )
        return output.view(*queries.shape[:2], -1)


Kernel: TypeAlias = GatherKernel | SparseKernel


def kernel_for(
    block: AttentionBlock, queries: Tensor, keys: Tensor, options: AttentionOptions
) -> Kernel:
    single = block.visible.shape[1] == 1
    sparse = single and keys.is_cpu and keys.dtype == torch.float32 and not options.cap
    return (SparseKernel if sparse else GatherKernel)(block, queries, keys)
