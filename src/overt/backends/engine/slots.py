"""Who uses which slot of the key-value store. A slot holds one token."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Slots: TypeAlias = NDArray[np.int32]

NO_SLOTS: Slots = np.zeros(0, np.int32)


class SlotPool:
    """Counts the rows that use each slot, so that a fork or a common prefix copies nothing."""

    def __init__(self) -> None:
        self._users = np.zeros(0, np.int32)
        self._free: list[int] = []
        self.size = 0
        """How many slots the store must have. Freed slots are used again before it grows."""

    @property
    def used(self) -> int:
        return self.size - len(self._free)

    def take(self, count: int) -> Slots:
        taken = [self._free.pop() for _ in range(min(count, len(self._free)))]
        fresh = range(self.size, self.size + count - len(taken))
        self.size += len(fresh)
        if self.size > len(self._users):
            self._users = np.pad(self._users, (0, self.size))
        return self.share(np.array([*taken, *fresh], np.int32))

    def share(self, slots: Slots) -> Slots:
        self._users[slots] += 1
        return slots

    def release(self, slots: Slots) -> None:
        self._users[slots] -= 1
        self._free += slots[self._users[slots] == 0][::-1].tolist()
