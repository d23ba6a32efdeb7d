"""A set of samples' ids that takes about a bit for each."""

from collections import Counter
from collections.abc import Iterable, Iterator, MutableSet

from overt.records import SampleId

_BLOCK = 1024


class SampleSet(MutableSet[SampleId]):
    def __init__(self, samples: Iterable[SampleId] = ()) -> None:
        self._bits: Counter[tuple[str, str, int]] = Counter()
        for sample in samples:
            self.add(sample)

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, tuple):
            return False
        block, bit = _place(value)
        return bool(self._bits[block] & bit)

    def __iter__(self) -> Iterator[SampleId]:
        for (task, problem_id, first), bits in self._bits.items():
            for offset in range(bits.bit_length()):
                if bits >> offset & 1:
                    yield SampleId(task, problem_id, first + offset)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._bits.values())

    def copy(self) -> "SampleSet":
        twin = SampleSet()
        twin._bits = self._bits.copy()
        return twin

    def add(self, value: SampleId) -> None:
        block, bit = _place(value)
        self._bits[block] |= bit

    def discard(self, value: SampleId) -> None:
        block, bit = _place(value)
        self._bits[block] &= ~bit


def _place(sample: tuple[str, str, int]) -> tuple[tuple[str, str, int], int]:
    task, problem_id, number = sample
    offset = number % _BLOCK
    return (task, problem_id, number - offset), 1 << offset
