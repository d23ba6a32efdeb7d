"""Compares the attention kernels with float32 attention, on a layer's real KV cache.

A model's logits hide too much: in 16 bits, they pass with a block of keys left out.
"""

import numpy as np
import torch
from torch import Tensor

from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda.attention import SPLIT, LayerShape, TiledAttention, store

_LONGEST_REACH = 16384
_SCORE_SPREAD = 1.5
"""At this standard deviation of the scores, every key has weight and the scale matters too."""


def attention_is_right(
    attention: TiledAttention,
    layer: tuple[LayerShape, AttentionOptions],
    cache: list[Tensor],
    most_tokens: int,
) -> bool:
    """Whether a step of three rows is right to the rounding of the cache's type.

    One long row decodes, a short one has a draft, and another long one reads a prompt. The long
    ones reach past the window and over several splits. All lie shuffled in the highest slots.
    """
    (shape, options), (slots, *_), device = layer, cache[0].shape, cache[0].device
    reach = min(max(options.window or 0, options.chunk or 0, SPLIT), _LONGEST_REACH)
    longest = min(reach + 2 * SPLIT + 5, slots // 2 - 4)
    lengths = [longest, 5, longest - 9]
    counts = np.array([1, 3, min(most_tokens - 4, lengths[2], SPLIT)])
    generator = torch.Generator(device).manual_seed(0)

    def random(tokens: int, heads: int, size: int, spread: float = 1) -> Tensor:
        states = torch.randn(tokens, heads, size, generator=generator, device=device)
        return (states * spread).to(cache[0].dtype)

    keys, values = (random(sum(lengths), shape.key_heads, n) for n in (shape.key, shape.value))
    spread = _SCORE_SPREAD / (options.scale * shape.key**0.5)
    queries = random(int(counts.sum()), shape.heads, shape.key, spread)
    places = slots - 1 - torch.randperm(sum(lengths), generator=generator, device=device)
    store(keys, values, cache, places)
    table = torch.nn.utils.rnn.pad_sequence(
        list(torch.split(places.int(), lengths)), batch_first=True
    )
    attention.plan(table, np.arange(len(lengths)), np.array(lengths) - counts, counts)
    tiled = attention(queries, cache, options).float()
    parts = map(torch.split, (queries, keys, values), (counts.tolist(), lengths, lengths))
    rows = zip(*parts, strict=True)
    exact = torch.cat([exact_attention(q, k, v, options) for q, k, v in rows])
    tolerance = max(2 * torch.finfo(queries.dtype).eps, 4e-3)
    usual = exact.norm(dim=-1).mean(-1, keepdim=True)
    return bool(((tiled - exact).norm(dim=-1) <= tolerance * usual).all())


def exact_attention(
    queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions
) -> Tensor:
    """Attention in float32 for the last tokens of one row. All are [tokens, heads, size]."""
    at = torch.arange(len(keys), device=keys.device)
    own = at[-len(queries) :, None]
    seen = at <= own
    if options.window:
        seen &= at > own - options.window
    if options.chunk:
        seen &= at // options.chunk == own // options.chunk
    heads, group = [], queries.shape[1] // keys.shape[1]
    for head in range(queries.shape[1]):  # One at a time, as the cache has taken most memory.
        scores = queries[:, head].float() @ keys[:, head // group].float().T * options.scale
        if options.cap:
            scores = options.cap * torch.tanh(scores / options.cap)
        scores = scores.masked_fill(~seen, -torch.inf)
        total = scores.logsumexp(-1, keepdim=True)
        if options.sinks is not None:
            total = total.logaddexp(options.sinks[head].float())
        heads.append((scores - total).exp() @ values[:, head // group].float())
    return torch.stack(heads, 1)
