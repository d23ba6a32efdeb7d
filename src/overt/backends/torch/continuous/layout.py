"""Flattens a step's segments into one sequence, and builds its attention masks over slots."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.scheduler import Segment
from overt.backends.engine.slots import Slots

_LONG_SEGMENT = 32
"""From this many tokens on, a segment is worth a matrix product of its own."""
_MOST_PADDING = 1024
"""This many padded keys cost about as much as starting another block."""
_MOST_KEYS = 1 << 16
"""Bounds the memory that one block needs."""


class AttentionBlock(NamedTuple):
    """Consecutive tokens of the step, in groups of equal size. A group reads one row of slots."""

    tokens: slice
    slots: Slots
    """[groups, keys]. Padding repeats a filled slot, as an empty one may hold NaN."""
    visible: NDArray[np.bool_]
    """[groups, tokens of a group, keys]"""


class Layout:
    """The order of a step's tokens: short segments first, by row length, to keep padding low."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        order = sorted(range(len(segments)), key=lambda at: _rank(segments[at]))
        self._segments = [segments[at] for at in order]
        self.tokens = np.array([token for s in self._segments for token in s.tokens])
        self.positions = np.array([at for s in self._segments for at in _positions(s)])
        self.slots = np.concatenate([s.slots[-len(s.tokens) :] for s in self._segments])
        """The KV cache slot that each token's key and value are written to."""
        ends = dict(zip(order, accumulate(len(s.tokens) for s in self._segments), strict=True))
        wanted = [range(ends[at] - s.logits, ends[at]) for at, s in enumerate(segments)]
        self.logits = np.array([at for span in wanted for at in span], np.int64)
        """The tokens that need logits, in the order of the segments as given."""

    def blocks(self, window: int | None, chunk: int | None) -> Iterator[AttentionBlock]:
        """Split the tokens into blocks, in order, for layers with this `window` or `chunk`."""
        short = [s for s in self._segments if len(s.tokens) < _LONG_SEGMENT]
        firsts = _first_visible(self.positions, window, chunk)
        spans = zip(((s, at) for s in short for at in _positions(s)), firsts.tolist(), strict=False)
        views = [s.slots[first : at + 1] for (s, at), first in spans]
        for tokens in _similar_lengths([len(view) for view in views]):
            yield _single_tokens(tokens, views[tokens])
        start = len(views)
        for segment in self._segments[len(short) :]:
            yield _whole_segment(start, segment, firsts[start : start + len(segment.tokens)])
            start += len(segment.tokens)


def _first_visible(
    positions: NDArray[np.int64], window: int | None, chunk: int | None
) -> NDArray[np.int64]:
    """The position of the first key that each token sees."""
    if chunk:
        return positions - positions % chunk
    return np.maximum(positions + 1 - window, 0) if window else np.zeros_like(positions)


def _rank(segment: Segment) -> tuple[bool, int]:
    return len(segment.tokens) >= _LONG_SEGMENT, len(segment.slots)


def _positions(segment: Segment) -> range:
    return range(len(segment.slots) - len(segment.tokens), len(segment.slots))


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


def _single_tokens(tokens: slice, views: Sequence[Slots]) -> AttentionBlock:
    lengths = np.array([len(view) for view in views])
    visible = np.arange(lengths.max()) < lengths[:, None]
    slots = np.full(visible.shape, views[0][0])
    slots[visible] = np.concatenate(views)
    return AttentionBlock(tokens, slots, visible[:, None])


def _whole_segment(start: int, segment: Segment, firsts: NDArray[np.int64]) -> AttentionBlock:
    positions = _positions(segment)
    first = int(firsts[0])
    keys = np.arange(first, positions.stop)
    visible = (keys >= firsts[:, None]) & (keys <= np.array(positions)[:, None])
    return AttentionBlock(
        slice(start, start + len(positions)), segment.slots[None, first:], visible[None]
    )
