"""Allocates the slots of the KV cache. A slot holds one token's keys and values."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.arrays import Ints, grown, spans

Slots: TypeAlias = NDArray[np.int32]


class SlotPool:
    """Reference-counts slots, so that forks and common prefixes share them without a copy."""

    def __init__(self) -> None:
        self.size = 0
        """How many slots the KV cache must have. Freed slots are reused before it grows."""
        self.used = 0
        self._references: Slots = np.zeros(0, np.int32)
        self._free: Slots = np.zeros(0, np.int32)
        """A stack of `size - used` slots."""

    def take(self, count: int) -> Slots:
        top = self.size - self.used
        reused = self._free[max(top - count, 0) : top][::-1]
        fresh = np.arange(self.size, self.size + count - len(reused), dtype=np.int32)
        slots = np.concatenate([reused, fresh])
        self.size, self.used = self.size + len(fresh), self.used + count
        if self.size > len(self._free):
            self._free = grown(self._free, self.size)
            self._references = grown(self._references, self.size)
        self._references[slots] = 1
        return slots

    def share(self, slots: Slots) -> None:
        self._references[slots] += 1

    def release(self, slots: Slots) -> None:
        self._references[slots] = left = self._references[slots] - 1
        freed, top = slots[left == 0], self.size - self.used
        self._free[top : top + len(freed)] = freed[::-1]
        self.used -= len(freed)


class SlotTable:
    """Maps each row's positions to slots, and keeps the changes not yet sent to the runner."""

    def __init__(self, pool: SlotPool) -> None:
        self.pool = pool
        self.slots: Slots = np.zeros((0, 0), np.int32)
        self.filled = np.zeros(0, np.int64)
        """How many of each row's positions have a slot."""
        self._sent = np.zeros(0, np.int64)
        """How many of those the runner knows, from this row or the one that it was forked from."""
        self._origins: dict[int, tuple[int, int]] = {}
        """Each row that shares slots since the last step, with their source row and their count."""

    def fit(self, rows: int, length: int) -> None:
        if rows > len(self.slots) or length > self.slots.shape[1]:
            self.slots = grown(self.slots, rows, length)
            self.filled, self._sent = grown(self.filled, rows), grown(self._sent, rows)

    def extend(self, rows: Ints, counts: Ints) -> None:
        """Give each row this many new slots."""
        positions = spans(self.filled[rows], counts)
        self.slots[rows.repeat(counts), positions] = self.pool.take(len(positions))
        self.filled[rows] += counts

    def share(self, source: int, target: int, length: int) -> None:
        """Start the empty row `target` with the first `length` slots of `source`."""
        self.slots[target, :length] = slots = self.slots[source, :length]
        self.pool.share(slots)
        self.filled[target], self._sent[target] = length, min(length, self._sent[source])
        self._origins[target] = self._origins.get(source, (source,))[0], length

    def adopt(self, target: int, slots: Slots) -> None:
        """Start the empty row `target` with slots from the prefix cache."""
        self.slots[target, : len(slots)] = slots
        self.pool.share(slots)
        self.filled[target], self._origins[target] = len(slots), (target, len(slots))

    def truncate(self, row: int, length: int) -> None:
        if length < self.filled[row]:
            self.pool.release(self.slots[row, length : self.filled[row]])
            self.filled[row], self._sent[row] = length, min(length, self._sent[row])
        if not length:
            self._origins.pop(row, None)

    def take_changes(self) -> tuple[Ints, Ints]:
        """Return a step's `forks` and `shared`, which bring a runner's table up to date."""
        if not self._origins:
            self._sent = self.filled.copy()
            return np.zeros((2, 0), np.int64), np.zeros((3, 0), np.int64)
        taken = [(row, *origin) for row, origin in self._origins.items()]
        rows, origins, lengths = np.array(taken, np.int64).reshape(-1, 3).T
        sent = self._sent[rows]
        unsent = np.minimum(lengths, self.filled[rows]) - sent
        cells = rows.repeat(unsent), spans(sent, unsent)
        self._origins, self._sent = {}, self.filled.copy()
        return np.stack([origins, rows])[:, sent > 0], np.stack([*cells, self.slots[cells]])
