"""95% intervals for a mean over problems.

One method serves throughout: the score interval, which holds each mean that a z-test does not
reject when the variance is the likeliest one *under that mean*. For scores of 0 and 1 it is
Wilson's interval, and for paired ones Tango's. Unlike mean ± 1.96 standard errors, or a
bootstrap, it does not shrink to nothing when few problems pass.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum
from typing import NamedTuple

_Z_SQUARED = 1.959963984540054**2
_POISSON_LOWER = {1: 0.05129329438755, 2: 0.35536151069866, 3: 0.81769144716395}
"""The mean of a Poisson count that reaches 1, 2 or 3 in 5% of trials."""


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    value: float
    low: float
    high: float


def estimate(scores: Sequence[float]) -> Estimate:
    """The mean and its interval, given one score from 0 to 1 for each problem."""
    low = _lower_bound(scores)
    high = 1 - _lower_bound([1 - score for score in scores])
    return Estimate(fsum(scores) / len(scores), low, high)


def estimate_difference(differences: Sequence[float]) -> Estimate:
    """The mean and its interval, given one difference from -1 to 1 for each problem."""
    largest = max(map(abs, differences))
    low = -_upper_bound(Counter(-difference for difference in differences), largest, 1)
    high = _upper_bound(Counter(differences), largest, 1)
    return Estimate(fsum(differences) / len(differences), low, high)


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
    """The interval's upper end. `values` maps each value, at most `limit`, to its frequency.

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
