"""Allocates the slots of the KV cache. A slot holds one token's keys and values."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Slots: TypeAlias = NDArray[np.int32]

NO_SLOTS: Slots = np.zeros(0, np.int32)


class SlotPool:
    """Reference-counts slots, so that forks and common prefixes share them without a copy."""

    def __init__(self) -> None:
        self._references = np.zeros(0, np.int32)
        self._free: list[int] = []
        self.size = 0
        """How many slots the KV cache must have. Freed slots are reused before it grows."""

    @property
    def used(self) -> int:
        return self.size - len(self._free)

    def take(self, count: int) -> Slots:
        taken = [self._free.pop() for _ in range(min(count, len(self._free)))]
        fresh = range(self.size, self.size + count - len(taken))
        self.size += len(fresh)
        if self.size > len(self._references):
            self._references = np.pad(self._references, (0, self.size))
        return self.share(np.array([*taken, *fresh], np.int32))

    def share(self, slots: Slots) -> Slots:
        self._references[slots] += 1
        return slots

    def release(self, slots: Slots) -> None:
        self._references[slots] -= 1
        self._free += slots[self._references[slots] == 0][::-1].tolist()
