"""The paired difference of two scores over the same problems."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, erfc, fsum, hypot, sqrt

from overt.analysis.intervals import Estimate, estimate_difference

_LEVEL = 0.05
_GRID = 10**12
_MOST_STEPS = 300_000


@dataclass(frozen=True)
class PairedScore:
    """A score in two runs, and B minus A with its 95% interval, all as shares of 1."""

    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float
    significant: bool
    """Whether the interval excludes 0, so that the difference is more than noise."""

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.low, self.high)


def paired_score(a: Sequence[float], b: Sequence[float]) -> PairedScore:
    """Compare the scores that two runs have on each problem."""
    differences = [after - before for before, after in zip(a, b, strict=True)]
    difference, low, high = estimate_difference(differences)
    difference = difference if round(difference * _GRID) else 0.0
    p_value = sign_flip_test(differences)
    if p_value >= _LEVEL:
        # The interval's z-test rejects too readily when few problems differ, such as 4 to 0.
        low, high = min(low, 0.0), max(high, 0.0)
    means = fsum(a) / len(a), fsum(b) / len(b)
    return PairedScore(*means, difference, low, high, p_value, low > 0 or high < 0)


def sign_flip_test(differences: Sequence[float]) -> float:
    """The p-value of a paired permutation test: how often random signs sum this far from 0.

    With one sample for each problem this is McNemar's exact test. Where there are too many
    possible sums to count, the normal approximation is used.
    """
    steps = [step for difference in differences if (step := round(difference * _GRID))]
    observed = abs(sum(steps))
    chances = {0: 1.0}
    for size, count in Counter(map(abs, steps)).items():
        if len(chances) * count > _MOST_STEPS:
            return erfc(observed / hypot(*steps) / sqrt(2))
        chances = _add_random_signs(chances, size, count)
    # Rounding to the grid may move a sum by one for each term, which must not break a tie.
    return min(1.0, fsum(p for total, p in chances.items() if abs(total) >= observed - len(steps)))


def _add_random_signs(chances: dict[int, float], size: int, count: int) -> dict[int, float]:
    added: defaultdict[int, float] = defaultdict(float)
    for ups in range(count + 1):
        shift, weight = size * (2 * ups - count), comb(count, ups) / 2**count
        for total, chance in chances.items():
            added[total + shift] += chance * weight
    return added
