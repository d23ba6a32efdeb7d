"""The few operations on logits that differ between frameworks. The rest is indexing."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Scores: TypeAlias = Any
"""Logits of shape [positions, vocabulary], in the framework's own array type."""
Values: TypeAlias = Any
"""An array that a `Maths` computes with: numpy's on the host, or the framework's on a device."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

NO_TOKEN = -1
"""Chosen from a row of logits that holds NaN, or in which every token is banned."""


class Maths:
    """The sampler's float64 arithmetic, along each row. No result depends on the other rows.

    This is numpy's, for the host. A subclass does the same on a device.
    """

    xp: Any = np
    """The module with `exp`, `log`, `where`, `isnan` and `amax`."""
    most_cells = 1 << 21
    """How many candidates to work on at once, which bounds the memory."""

    def cumsum(self, values: Values) -> Values:
        return values.cumsum(-1)

    def sum(self, values: Values) -> Values:
        """Each row's sum, as a column."""
        return values.sum(-1, keepdims=True)

    def argsort(self, values: Values) -> Values:
        """A stable, ascending order."""
        return values.argsort(-1, kind="stable")

    def take(self, values: Values, places: Values) -> Values:
        return np.take_along_axis(values, places, -1)

    def search(self, ascending: Values, draws: Floats) -> Values:
        """For each draw, how many values of its row are at most the draw."""
        rows = zip(ascending, draws, strict=True)
        return np.array([row.searchsorted(some, side="right") for row, some in rows])

    def to_host(self, values: Values) -> NDArray[Any]:
        return np.asarray(values)


class Arrays:
    """Operations on a whole batch of logits, so that none waits for the device once per row.

    These are for numpy's arrays. A subclass does the same for a framework's.
    """

    xp: Any = np
    """The module with `where` and `nan_to_num`."""

    def maths(self, scores: Scores) -> Maths:
        """Where the results of `top` and `total` are computed with."""
        return Maths()

    def to_device(self, values: NDArray[Any], scores: Scores) -> Any:
        """Copy `values` to the device of `scores`."""
        return values

    def zeros(self, rows: int, dtype: str, scores: Scores) -> Any:
        """An array as wide as `scores`, on its device."""
        return np.zeros((rows, scores.shape[1]), dtype)

    def float32(self, scores: Scores, *, copy: bool) -> Scores:
        return scores.astype(np.float32, copy=copy)

    def nonzero(self, values: Any) -> tuple[Any, ...]:
        """The rows and the columns of the cells that are not zero."""
        return np.divmod(np.flatnonzero(values.astype(bool, copy=False)), values.shape[1])

    def best(self, scores: Scores) -> Ints:
        """Each row's token with the highest score, the lowest among equals, or `NO_TOKEN`."""
        return np.where(scores.max(-1) > -np.inf, scores.argmax(-1), NO_TOKEN)

    def top(self, scores: Scores, count: int) -> tuple[Values, Values]:
        """Each row's top `count` scores in float64, and their ids, as `in_order` sorts them."""
        ids = np.argpartition(scores, -count)[:, -count:]
        return in_order(np.take_along_axis(scores, ids, -1), ids)

    def total(self, scores: Scores, temperature: float) -> Values:
        """Each row's sum of exp((score - highest score) / temperature)."""
        return np.exp((scores - scores.max(-1, keepdims=True)) / temperature).sum(-1)

    def logprobs(self, scores: Scores, rows: Ints, tokens: Ints) -> Floats:
        """The log-probability of each of `tokens` in its row."""
        shifted = scores[rows, tokens] - scores.max(-1)[rows]
        logprobs: Floats = shifted - np.log(self.total(scores, 1.0))[rows]
        return logprobs


def in_order(values: Floats, ids: Ints) -> tuple[Floats, Ints]:
    """Sort each row, highest first. A tie goes to the higher id, as in transformers' top_p."""
    order = np.lexsort((ids, values))[:, ::-1]
    values = np.take_along_axis(values, order, -1).astype(np.float64)
    return values, np.take_along_axis(ids, order, -1)


def spans(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each start and count, joined."""
    ends = counts.cumsum()
    joined: Ints = np.arange(ends[-1] if len(ends) else 0) + (starts - ends + counts).repeat(counts)
    return joined


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """`array`, or a larger copy that has at least this shape, with zeros in the new cells."""
    sizes = zip(array.shape, shape, strict=True)
    wanted = tuple(old if new <= old else 1 << (new - 1).bit_length() for old, new in sizes)
    if wanted == array.shape:
        return array
    larger = np.zeros(wanted, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
