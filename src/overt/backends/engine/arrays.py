"""The few operations on logits that differ between frameworks. The rest is indexing."""

from typing import Any, Protocol, TypeAlias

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


class Maths(Protocol):
    """The sampler's float64 arithmetic, along each row. No result depends on the other rows."""

    xp: Any
    """The module with `exp`, `log`, `where`, `isnan` and `amax`."""
    most_cells: int
    """How many candidates to work on at once, which bounds the memory."""

    def cumsum(self, values: Values) -> Values: ...

    def sum(self, values: Values) -> Values:
        """Each row's sum, as a column."""

    def argsort(self, values: Values) -> Values:
        """A stable, ascending order."""

    def take(self, values: Values, places: Values) -> Values: ...

    def search(self, ascending: Values, draws: Floats) -> Values:
        """For each draw, how many values of its row are at most the draw."""

    def to_host(self, values: Values) -> NDArray[Any]: ...


class Arrays(Protocol):
    """Operations on a whole batch of logits, so that none waits for the device once per row."""

    def maths(self, scores: Scores) -> Maths:
        """Where the results of `top` and `total` are computed with."""

    def to_device(self, values: NDArray[Any], scores: Scores) -> Any:
        """Copy `values` to the device of `scores`."""

    def zeros(self, rows: int, dtype: str, scores: Scores) -> Any:
        """An array as wide as `scores`, on its device."""

    def float32(self, scores: Scores, *, copy: bool) -> Scores: ...

    def where(self, condition: Any, yes: Any, no: Any) -> Any: ...

    def nonzero(self, values: Any) -> tuple[Any, ...]:
        """The rows and the columns of the cells that are not zero."""

    def best(self, scores: Scores) -> Ints:
        """Each row's token with the highest score, the lowest among equals, or `NO_TOKEN`."""

    def top(self, scores: Scores, count: int) -> tuple[Values, Values]:
        """Each row's top `count` scores in float64, and their ids, as `in_order` sorts them."""

    def total(self, scores: Scores, temperature: float) -> Values:
        """Each row's sum of exp((score - highest score) / temperature)."""

    def logprobs(self, scores: Scores, rows: Ints, tokens: Ints) -> Floats:
        """The log-probability of each of `tokens` in its row."""


class HostMaths:
    """Follows `Maths`, in numpy."""

    xp: Any = np
    most_cells = 1 << 21

    def cumsum(self, values: Floats) -> Floats:
        return values.cumsum(-1)

    def sum(self, values: Floats) -> Values:
        return values.sum(-1, keepdims=True)

    def argsort(self, values: Floats) -> Ints:
        return values.argsort(-1, kind="stable")

    def take(self, values: NDArray[Any], places: Ints) -> NDArray[Any]:
        return np.take_along_axis(values, places, -1)

    def search(self, ascending: Floats, draws: Floats) -> Ints:
        rows = zip(ascending, draws, strict=True)
        return np.array([row.searchsorted(some, side="right") for row, some in rows])

    def to_host(self, values: NDArray[Any]) -> NDArray[Any]:
        return values


class NumpyArrays:
    """Follows `Arrays`, for logits that are numpy arrays."""

    def maths(self, scores: Scores) -> Maths:
        return HostMaths()

    def to_device(self, values: NDArray[Any], scores: Scores) -> Any:
        return values

    def zeros(self, rows: int, dtype: str, scores: Scores) -> Any:
        return np.zeros((rows, scores.shape[1]), dtype)

    def float32(self, scores: Scores, *, copy: bool) -> Scores:
        return scores.astype(np.float32, copy=copy)

    def where(self, condition: Any, yes: Any, no: Any) -> Any:
        return np.where(condition, yes, no)

    def nonzero(self, values: Any) -> tuple[Any, ...]:
        return np.divmod(np.flatnonzero(values.astype(bool, copy=False)), values.shape[1])

    def best(self, scores: Scores) -> Ints:
        return np.where(scores.max(-1) > -np.inf, scores.argmax(-1), NO_TOKEN)

    def top(self, scores: Scores, count: int) -> tuple[Floats, Ints]:
        ids = np.argpartition(scores, -count)[:, -count:]
        return in_order(np.take_along_axis(scores, ids, -1), ids)

    def total(self, scores: Scores, temperature: float) -> Values:
        return np.exp((scores - scores.max(-1, keepdims=True)) / temperature).sum(-1)

    def logprobs(self, scores: Scores, rows: Ints, tokens: Ints) -> Floats:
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
