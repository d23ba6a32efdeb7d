"""Estimates pass@k without bias (Chen et al. 2021)."""

from collections.abc import Sequence
from math import comb, fsum
from typing import NamedTuple

USUAL_K = (1, 5, 10, 20, 50, 100, 200, 1000)


class Counts(NamedTuple):
    """How many samples one problem has, and how many of them passed."""

    samples: int
    passed: int


def problem_pass_at_k(counts: Counts, k: int) -> float:
    """Give the chance that `k` samples, drawn without replacement, hold a right one."""
    draws = comb(counts.samples, k)
    return (draws - comb(counts.samples - counts.passed, k)) / draws


def pass_at_k(problems: Sequence[Counts], k: int) -> float:
    """Take the mean over problems, each of which counts once however many samples it has.

    >>> pass_at_k([Counts(samples=5, passed=0), Counts(samples=10, passed=5)], 1)
    0.25
    """
    return fsum(problem_pass_at_k(counts, k) for counts in problems) / len(problems)


def why_unavailable(problems: Sequence[Counts], k: int) -> str | None:
    """Say why pass@k has no unbiased estimate, or None if it has one."""
    if not problems:
        return "no problem is scored"
    short = [counts.samples for counts in problems if counts.samples < k]
    if not short:
        return None
    need = f"it needs {k} samples of each problem"
    if len(short) == len(problems) and min(short) == max(short):
        return f"{need}, and each has {short[0]}"
    have = "has" if len(short) == 1 else "have"
    return f"{need}, and {len(short)} of {len(problems)} {have} fewer (down to {min(short)})"


def usual_ks(fewest_samples: int) -> list[int]:
    """List the values of k that papers report, up to `fewest_samples`, and that number itself."""
    return sorted({k for k in (*USUAL_K, fewest_samples) if 1 <= k <= fewest_samples})
