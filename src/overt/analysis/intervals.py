"""Gives 95% intervals for a mean over problems, and for a paired difference, with its p-value.

One method serves throughout: the score interval, which holds each mean that a z-test does not
reject when the variance is the likeliest one *under that mean*. For scores of 0 and 1 it is
Wilson's interval, and for paired ones Tango's. Unlike mean ± 1.96 standard errors, or a
bootstrap, it does not shrink to nothing when few problems pass.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb, erfc, fsum, hypot, sqrt
from typing import NamedTuple

_Z_SQUARED = 1.959963984540054**2
_POISSON_LOWER = {1: 0.05129329438755, 2: 0.35536151069866, 3: 0.81769144716395}
"""The mean of a Poisson count that reaches 1, 2 or 3 in 5% of trials."""
_LEVEL = 0.05
_GRID = 10**12
_MOST_STEPS = 300_000


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    value: float
    low: float
    high: float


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


def estimate(scores: Sequence[float]) -> Estimate:
    """Find the mean and its interval, from one score from 0 to 1 for each problem."""
    low = _lower_bound(scores)
    high = 1 - _lower_bound([1 - score for score in scores])
    return Estimate(fsum(scores) / len(scores), low, high)


def estimate_difference(differences: Sequence[float]) -> Estimate:
    """Find the mean and its interval, from one difference from -1 to 1 for each problem."""
    largest = max(map(abs, differences))
    low = -_upper_bound(Counter(-difference for difference in differences), largest, 1)
    high = _upper_bound(Counter(differences), largest, 1)
    return Estimate(fsum(differences) / len(differences), low, high)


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
    """Give a paired permutation test's p-value: how often random signs sum this far from 0.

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


def _lower_bound(scores: Sequence[float]) -> float:
    if not (best := max(scores)):
        return 0.0
    bound = -_upper_bound(Counter(-score for score in scores), -min(scores), 0)
    # The effective number of solved problems. With scores of 0 and 1, it is those that passed.
    shares = [score / best for score in scores]
    solved = round(fsum(shares) ** 2 / fsum(share**2 for share in shares))
    if solved in _POISSON_LOWER:
        # With so few solved, coverage can fall to 84% (Brown, Cai and DasGupta 2001).
        mean = fsum(scores) / len(scores)
        return min(bound, mean * _POISSON_LOWER[solved] / solved)
    return bound


def _upper_bound(values: Mapping[float, int], largest: float, limit: float) -> float:
    """Find the interval's upper end. `values` maps each value, at most `limit`, to its frequency.

    The likeliest distribution with a higher mean weights each value by 1 / (pole - value), so
    the bound is the mean after adding z² problems at the pole. The test rejects at the pole whose
    harmonic and arithmetic mean distances from the values are in the ratio n / (n + z²).
    """
    n = sum(values.values())
    mean = fsum(value * count for value, count in values.items()) / n

    def rejected(pole: float) -> bool:
        inverse = sum(count / (pole - value) for value, count in values.items())
        return inverse * (pole - mean) > n + _Z_SQUARED

    # Allow for unseen values above `largest`: the less the sample varies, the nearer to `limit`.
    varied = n - max(values.values())
    near = largest + (limit - largest) * _Z_SQUARED / max(varied, _Z_SQUARED) + 1e-12
    far = near + n + 2
    for _ in range(50):
        middle = (near + far) / 2
        near, far = (middle, far) if rejected(middle) else (near, middle)
    return min(limit, (n * mean + _Z_SQUARED * near) / (n + _Z_SQUARED))
