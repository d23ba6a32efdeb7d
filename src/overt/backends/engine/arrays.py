"""The few operations on logits that differ between frameworks. The rest is indexing."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Scores: TypeAlias = Any
"""Float32 logits of shape [positions, vocabulary], in the framework's own array type."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]


class Arrays(Protocol):
    """Operations on a whole batch of logits, so that none waits for the device once per row."""

    def to_device(self, values: NDArray[Any], scores: Scores) -> Any:
        """Copy `values` to the device of `scores`."""

    def where(self, condition: Any, yes: Any, no: Any) -> Any: ...

    def best(self, scores: Scores) -> tuple[Floats, Ints]:
        """Each row's highest score and its id, the lowest among equals."""

    def top(self, scores: Scores, count: int) -> tuple[Floats, Ints]:
        """Each row's `count` highest scores and their ids, in any order."""

    def total(self, scores: Scores, temperature: float) -> Floats:
        """Each row's sum of exp((score - highest score) / temperature)."""


class NumpyArrays:
    """For logits that are numpy arrays."""

    def to_device(self, values: NDArray[Any], scores: Scores) -> Any:
        return values

    def where(self, condition: Any, yes: Any, no: Any) -> Any:
        return np.where(condition, yes, no)

    def best(self, scores: Scores) -> tuple[Floats, Ints]:
        return scores.max(-1), scores.argmax(-1)

    def top(self, scores: Scores, count: int) -> tuple[Floats, Ints]:
        ids = np.argpartition(scores, -count)[:, -count:]
        return np.take_along_axis(scores, ids, -1), ids

    def total(self, scores: Scores, temperature: float) -> Floats:
        total: Floats = np.exp((scores - scores.max(-1, keepdims=True)) / temperature).sum(-1)
        return total
