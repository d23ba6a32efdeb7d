"""The prefix cache: keeps the slots of rows that have ended, for later prompts that begin alike."""

from bisect import bisect_left

import numpy as np

from overt.backends.engine.arrays import Ints
from overt.backends.engine.slots import SlotPool, Slots

_MOST_SEQUENCES = 4096


class PrefixCache:
    """Sequences of tokens with their slots in `pool`. It belongs to one runner's KV cache."""

    def __init__(self) -> None:
        self.clear()

    def __len__(self) -> int:
        return len(self._sorted)

    def clear(self) -> None:
        """Start with a new pool, as when the runner has lost its KV cache."""
        self.pool = SlotPool()
        self._slots: dict[bytes, Slots] = {}
        """By the bytes of their tokens. The least recently used come first."""
        self._sorted: list[bytes] = []
        """In this order, a sequence has the most in common with one of its neighbours."""

    def add(self, tokens: Ints, slots: Slots) -> None:
        key = _key(tokens)
        if key in self._slots or not key:
            return
        self.pool.share(slots)
        at = bisect_left(self._sorted, key)
        self._sorted.insert(at, key)
        self._slots[key] = slots.copy()
        if at and key.startswith(self._sorted[at - 1]):
            self._remove(self._sorted[at - 1])
        if len(self) > _MOST_SEQUENCES:
            self.evict()

    def longest_prefix(self, tokens: Ints) -> Slots:
        """The slots of as many of the first `tokens` as one sequence has."""
        at = bisect_left(self._sorted, _key(tokens))
        neighbours = self._sorted[max(at - 1, 0) : at + 1]
        length, key = max(((_common(tokens, key), key) for key in neighbours), default=(0, b""))
        if not length:
            return np.zeros(0, np.int32)
        self._slots[key] = slots = self._slots.pop(key)
        return slots[:length]

    def evict(self) -> None:
        """Release the least recently used sequence."""
        self._remove(next(iter(self._slots)))

    def _remove(self, key: bytes) -> None:
        del self._sorted[bisect_left(self._sorted, key)]
        self.pool.release(self._slots.pop(key))


def _key(tokens: Ints) -> bytes:
    return tokens.astype(np.int32, copy=False).tobytes()


def _common(tokens: Ints, key: bytes) -> int:
    """How many first tokens the two have in common."""
    other = np.frombuffer(key, np.int32)[: len(tokens)]
    return int(np.append(other == tokens[: len(other)], False).argmin())
