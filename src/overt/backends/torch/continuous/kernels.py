"""Two attention kernels. One is prepared for a block once a step, and serves every layer.

Queries are [tokens, heads, size]. Keys and values are the whole KV cache, [slots, key heads, size].
"""

import math
import warnings
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from overt.backends.torch.continuous.layout import AttentionBlock


class Scoring(NamedTuple):
    """How a layer turns the product of a query and a key into a score."""

    scale: float
    cap: float | None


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

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        key_heads, size = keys.shape[1:]
        folded = queries.reshape(self._groups, self._tokens, key_heads, -1, size)
        folded = folded.transpose(1, 2).flatten(2, 3)
        keys, values = self._gather(keys), self._gather(values)
        if scoring.cap:
            scores = (folded @ keys.mT * (scoring.scale / scoring.cap)).tanh() * scoring.cap
            output = (scores + self._bias).softmax(-1, torch.float32).to(values.dtype) @ values
        else:
            output = functional.scaled_dot_product_attention(
                folded, keys, values, self._bias, scale=scoring.scale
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

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        scores = torch.sparse.sampled_addmm(
            self._pattern, queries.flatten(0, 1), keys.flatten(0, 1).T, alpha=scoring.scale
        )
        output = functional.embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._starts,
            mode="sum",
            per_sample_weights=scores.values().view(-1, self._keys).softmax(-1).view(-1),
            include_last_offset=True,
        )
        return output.view(*queries.shape[:2], -1)


Kernel: TypeAlias = GatherKernel | SparseKernel


def kernel_for(block: AttentionBlock, queries: Tensor, keys: Tensor, scoring: Scoring) -> Kernel:
    single = block.visible.shape[1] == 1
    sparse = single and keys.is_cpu and keys.dtype == torch.float32 and not scoring.cap
    return (SparseKernel if sparse else GatherKernel)(block, queries, keys)
