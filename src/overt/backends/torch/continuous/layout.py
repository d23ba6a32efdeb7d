"""Flattens a step's segments into one sequence, and builds its attention masks over slots."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.arrays import Ints, spans
from overt.backends.engine.runner import ModelStep

_LONG_SEGMENT = 32
"""From this many tokens on, a segment is worth a matrix product of its own."""
_MOST_PADDING = 1024
"""This many padded keys cost about as much as starting another block."""
_MOST_KEYS = 1 << 16
"""Bounds the memory that one block needs."""


class AttentionBlock(NamedTuple):
    """Consecutive tokens of the step, in groups of equal size. A group reads one row of slots."""

    tokens: slice
    slots: Ints
    """[groups, keys]. Padding repeats a filled slot, as an empty one may hold NaN."""
    visible: NDArray[np.bool_]
    """[groups, tokens of a group, keys]"""


class _Segment(NamedTuple):
    slots: Ints
    """The row of the slot table."""
    positions: range


class Layout:
    """The order of a step's tokens: short segments first, by row length, to keep padding low."""

    def __init__(self, step: ModelStep) -> None:
        ends = step.counts.cumsum()
        lengths = step.positions[ends - 1] + 1
        order = np.lexsort((lengths, step.counts >= _LONG_SEGMENT))
        rows = np.stack([step.rows, lengths - step.counts, lengths], 1)[order].tolist()
        self._segments = [_Segment(step.table[row], range(start, end)) for row, start, end in rows]
        places = spans((ends - step.counts)[order], step.counts[order])
        self.tokens = step.tokens[places]
        self.positions = step.positions[places]
        self.slots = step.slots[places]
        """The KV cache slot that each token's key and value are written to."""
        self.logits = places.argsort()[step.logits]
        """The tokens that need logits, in the order that the step asks for."""

    def blocks(self, window: int | None, chunk: int | None) -> Iterator[AttentionBlock]:
        """Split the tokens into blocks, in order, for layers with this `window` or `chunk`."""
        short = [s for s in self._segments if len(s.positions) < _LONG_SEGMENT]
        firsts = _first_visible(self.positions, window, chunk)
        pairs = zip(((s, at) for s in short for at in s.positions), firsts.tolist(), strict=False)
        views = [s.slots[first : at + 1] for (s, at), first in pairs]
        for tokens in _similar_lengths([len(view) for view in views]):
            yield _single_tokens(tokens, views[tokens])
        start = len(views)
        for segment in self._segments[len(short) :]:
            yield _whole_segment(start, segment, firsts[start : start + len(segment.positions)])
            start += len(segment.positions)


def _first_visible(positions: Ints, window: int | None, chunk: int | None) -> Ints:
    """The position of the first key that each token sees."""
    if chunk:
        return positions - positions % chunk
    return np.maximum(positions + 1 - window, 0) if window else np.zeros_like(positions)


def _similar_lengths(lengths: Sequence[int]) -> Iterator[slice]:
    start = longest = filled = 0
    for at, length in enumerate(lengths):
        longest, filled = max(longest, length), filled + length
        padded = longest * (at + 1 - start)
        if at > start and (padded - filled > _MOST_PADDING or padded > _MOST_KEYS):
            yield slice(start, at)
            start, longest, filled = at, length, length
    if lengths:
        yield slice(start, len(lengths))


def _single_tokens(tokens: slice, views: Sequence[Ints]) -> AttentionBlock:
    lengths = np.array([len(view) for view in views])
    visible = np.arange(lengths.max()) < lengths[:, None]
    slots = np.full(visible.shape, views[0][0])
    slots[visible] = np.concatenate(views)
    return AttentionBlock(tokens, slots, visible[:, None])


def _whole_segment(start: int, segment: _Segment, firsts: Ints) -> AttentionBlock:
    slots, positions = segment
    first = int(firsts[0])
    keys = np.arange(first, positions.stop)
    visible = (keys >= firsts[:, None]) & (keys <= np.array(positions)[:, None])
    tokens = slice(start, start + len(positions))
    return AttentionBlock(tokens, slots[None, first : positions.stop], visible[None])
