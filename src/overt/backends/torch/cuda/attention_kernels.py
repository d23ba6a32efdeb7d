"""Triton attention that reads the KV cache in place, through slot tables.

A token's result depends on nothing else in the step, because its sums have one order. Keys are
summed in blocks of N, blocks within splits of SPLIT, and splits from left to right. Blocks and
splits start at fixed positions of the row, and one that a token cannot see adds an exact zero.
"""

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)
_LOWEST = tl.constexpr(-1e30)
"""The maximum of no scores. It is finite, so that no infinity is subtracted from another."""


@triton.jit
def _copy_to_slot(
    Source, Cache, Slots, token_stride, head_stride,
    HEADS: tl.constexpr, SIZE: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    head = (tl.program_id(1) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK))[:, None]
    d = tl.arange(0, BLOCK)[None, :]
    inside = (head < HEADS) & (d < SIZE)
    states = tl.load(Source + token * token_stride + head * head_stride + d, inside)
    slot = tl.load(Slots + token).to(tl.int64)
    tl.store(Cache + (slot * HEADS + head) * SIZE + d, states, inside)


@triton.jit
def store(
    K, V, Keys, Values, Slots, k_token, k_head, v_token, v_head,
    HEADS: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr, KEY_BLOCK: tl.constexpr, VALUE_BLOCK: tl.constexpr,
):  # fmt: skip
    """Copy each token's keys and values to its slot."""
    _copy_to_slot(K, Keys, Slots, k_token, k_head, HEADS, KEY, HEAD_BLOCK, KEY_BLOCK)
    _copy_to_slot(V, Values, Slots, v_token, v_head, HEADS, VALUE, HEAD_BLOCK, VALUE_BLOCK)


@triton.jit
def _fold(best, total, mixed, split_best, split_total, split_mixed):
    """Add a split's softmax state to that of the splits before it."""
    new = tl.maximum(best, split_best)
    before, own = tl.exp2(best - new), tl.exp2(split_best - new)
    total = total * before + split_total * own
    return new, total, mixed * before[:, None] + split_mixed * own[:, None]


@triton.jit
def _finish(
    Out, Sinks, best, total, mixed, token, head, live,
    HEADS: tl.constexpr, VALUE: tl.constexpr, VALUE_BLOCK: tl.constexpr, SINKS: tl.constexpr,
):  # fmt: skip
    if SINKS:
        total += tl.exp2(tl.load(Sinks + head).to(tl.float32) * _LOG2_E - best)
    e = tl.arange(0, VALUE_BLOCK)[None, :]
    result = mixed * (1.0 / tl.where(live, total, 1.0))[:, None]
    at = Out + (token.to(tl.int64) * HEADS + head)[:, None] * VALUE + e
    tl.store(at, result.to(Out.dtype.element_ty), live[:, None] & (e < VALUE))


@triton.jit(do_not_specialize=["window", "chunk"])
def attend(
    Q, Keys, Values, Sinks, Out, Stats, Mixed, Tiles, Table, q_token, q_head,
    scale, cap, window, chunk,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
    KEY_BLOCK: tl.constexpr, VALUE_BLOCK: tl.constexpr, M: tl.constexpr, N: tl.constexpr,
    SPLIT: tl.constexpr, CAPPED: tl.constexpr, SINKS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    """Attend for each tile of `Tiles`, whose format `tiles.py` describes, and one key head.

    The M lines of a tile are its tokens, each with the GROUP query heads of this key head.
    `Table` holds the address and the width of the slot table, so that one graph serves any table.
    """
    table, width = tl.load(Table).to(tl.pointer_type(tl.int32)), tl.load(Table + 1)
    # Triton gives warps columns only if every product is wider than high. Short tiles need that.
    ONES: tl.constexpr = 2 * M if M < 64 else 16
    key_head = tl.program_id(1)
    line = tl.arange(0, M)
    offset, head = line // GROUP, key_head * GROUP + line % GROUP
    d, e = tl.arange(0, KEY_BLOCK)[None, :], tl.arange(0, VALUE_BLOCK)[None, :]
    for number in range(tl.program_id(0), tl.load(Tiles), tl.num_programs(0)):
        tile = Tiles + 8 * (number + 1)
        token, count = tl.load(tile) + offset, tl.load(tile + 1)
        live = offset < count
        slots, first = table + tl.load(tile + 2) * width, tl.load(tile + 3)
        start = tl.maximum(tl.load(tile + 4), tl.maximum(first + 1 - window, first - first % chunk))
        start, end = start // N * N, tl.load(tile + 5)
        position = first + offset
        earliest = tl.maximum(position + 1 - window, position - position % chunk)
        q_at = Q + token.to(tl.int64)[:, None] * q_token + head[:, None] * q_head + d
        q = tl.load(q_at, live[:, None] & (d < KEY), 0.0)
        best, total = tl.full([M], _LOWEST, tl.float32), tl.zeros([M], tl.float32)
        mixed = tl.zeros([M, VALUE_BLOCK], tl.float32)
        for split in range(start // SPLIT * SPLIT, end, SPLIT):
            split_best = tl.full([M], _LOWEST, tl.float32)
            totals = tl.zeros([M, ONES], tl.float32)
            split_mixed = tl.zeros([M, VALUE_BLOCK], tl.float32)
            for block in range(tl.maximum(split, start), tl.minimum(split + SPLIT, end), N):
                at = block + tl.arange(0, N)
                slot = tl.load(slots + at, at < end, 0).to(tl.int64)
                cell, filled = (slot * KEY_HEADS + key_head)[:, None], (at < end)[:, None]
                k = tl.load(Keys + cell * KEY + d, filled & (d < KEY), 0.0)
                v = tl.load(Values + cell * VALUE + e, filled & (e < VALUE), 0.0)
                score = tl.dot(q, tl.trans(k), input_precision="ieee")
                if CAPPED:  # cap * tanh(score * scale / cap), in units of log 2
                    growth = tl.exp2(score * (2 * _LOG2_E * scale / cap))
                    score = (1.0 - 2.0 / (growth + 1.0)) * (cap * _LOG2_E)
                else:
                    score = score * (scale * _LOG2_E)
                seen = (at[None, :] <= position[:, None]) & (at[None, :] >= earliest[:, None])
                score = tl.where(seen, score, -float("inf"))
                new = tl.maximum(split_best, tl.max(score, 1))
                weight = tl.exp2(score - new[:, None]).to(v.dtype)
                fade = tl.exp2(split_best - new)[:, None]
                split_mixed = tl.dot(weight, v, split_mixed * fade, input_precision="ieee")
                # A product sums the weights: the order of tl.sum would depend on M.
                ones = tl.full([N, ONES], 1.0, tl.float32).to(v.dtype)
                totals = tl.dot(weight, ones, totals * fade, input_precision="ieee")
                split_best = new
            best, total, mixed = _fold(
                best, total, mixed, split_best, tl.max(totals, 1), split_mixed
            )
        whole = live
        if PARTS:
            part = tl.load(tile + 6)
            whole = offset < tl.where(part < 0, count, 0)
            kept = offset < tl.where(part < 0, 0, count)
            place = (part * KEY_HEADS + key_head) * M + line
            tl.store(Stats + 2 * place, best, kept)
            tl.store(Stats + 2 * place + 1, total, kept)
            tl.store(Mixed + place[:, None] * VALUE_BLOCK + e, mixed, kept[:, None])
        _finish(
            Out, Sinks, best, total, mixed, token, head, whole,
            KEY_HEADS * GROUP, VALUE, VALUE_BLOCK, SINKS,
        )  # fmt: skip


@triton.jit
def merge(
    Sinks, Out, Stats, Mixed, Merges,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, VALUE: tl.constexpr, VALUE_BLOCK: tl.constexpr,
    M: tl.constexpr, SINKS: tl.constexpr,
):  # fmt: skip
    """Fold the splits that `attend` computed apart, in the order in which it folds its own."""
    key_head = tl.program_id(1)
    line, e = tl.arange(0, M), tl.arange(0, VALUE_BLOCK)[None, :]
    offset, head = line // GROUP, key_head * GROUP + line % GROUP
    for number in range(tl.program_id(0), tl.load(Merges), tl.num_programs(0)):
        tile = Merges + 8 * (number + 1)
        token, live = tl.load(tile) + offset, offset < tl.load(tile + 1)
        best, total = tl.full([M], _LOWEST, tl.float32), tl.zeros([M], tl.float32)
        mixed = tl.zeros([M, VALUE_BLOCK], tl.float32)
        for part in range(tl.load(tile + 2), tl.load(tile + 3)):
            place = (part * KEY_HEADS + key_head) * M + line
            split_best = tl.load(Stats + 2 * place, live, 0.0)
            split_total = tl.load(Stats + 2 * place + 1, live, 0.0)
            split_mixed = tl.load(Mixed + place[:, None] * VALUE_BLOCK + e, live[:, None], 0.0)
            best, total, mixed = _fold(best, total, mixed, split_best, split_total, split_mixed)
        _finish(
            Out, Sinks, best, total, mixed, token, head, live,
            KEY_HEADS * GROUP, VALUE, VALUE_BLOCK, SINKS,
        )  # fmt: skip
