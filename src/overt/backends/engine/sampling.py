"""Samples tokens exactly over the whole vocabulary, but seldom sorts all of it.

A draw looks at its row's top candidates, and at the total weight of the row. They are enough if the
first filter drops all other tokens or, with no filter, if the random number falls among them.
Otherwise the draw is made again with more candidates, and at last with all. On a GPU all of this
runs on the device, and only the chosen tokens come back.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.arrays import NO_TOKEN, Arrays, Floats, Ints, Maths, Scores, Values
from overt.settings.generation import GenerationSettings

_UNSETTLED = -2
_FIRST_COUNT = 32
_GROWTH = 32
_TOP_H_TOKENS = 100
_BELOW_ROUNDING = 2.0**-25
"""A weight that float32 rounds away when it is added to the top token's weight of 1."""

Filter: TypeAlias = Callable[[Maths, Values], Values]
"""Takes probabilities, likeliest first in each row, and says which to keep."""


def uniforms(seeds: NDArray[np.uint64], steps: NDArray[np.uint64]) -> Floats:
    """For each seed and step, counted from 0, a uniform random number in [0, 1).

    The generator is SplitMix64. It can jump to any step, so a draw needs no state and does not
    depend on the batch, on the framework or on numpy's version.
    """
    mixed = seeds + (steps + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


class Sampler:
    """Chooses tokens under one config: greedily, or with its temperature and filters."""

    def __init__(self, config: GenerationSettings, arrays: Arrays) -> None:
        self._config = config
        self._arrays = arrays
        self._filters = _filters(config)

    def choose(self, scores: Scores, rows: Ints, draws: Floats) -> Ints:
        """A token for each of `draws`, which are in [0, 1), from its row of `scores`."""
        if not self._config.do_sample:
            return self._arrays.best(scores)[rows]
        tokens = np.full(len(rows), _UNSETTLED)
        left, count = rows.argsort(kind="stable"), self._first_count(scores.shape[1])
        while len(left):
            count = min(count, scores.shape[1])
            with np.errstate(all="ignore"):
                tokens[left] = self._attempt(scores, count, rows[left], draws[left])
            left, count = left[tokens[left] == _UNSETTLED], count * _GROWTH
        return tokens

    def _first_count(self, vocabulary: int) -> int:
        config = self._config
        if config.top_h is not None:
            return _TOP_H_TOKENS + 1
        cuts_early = config.top_k or config.top_p < 1 or config.min_p
        needs_entropy = config.typical_p < 1 or (config.eta_cutoff and not config.epsilon_cutoff)
        return vocabulary if needs_entropy and not cuts_early else config.top_k + _FIRST_COUNT

    def _attempt(self, scores: Scores, count: int, rows: Ints, draws: Floats) -> Ints:
        """Draw among `count` candidates. `rows` ascend, and may leave out some of `scores`."""
        column = np.arange(len(rows)) - rows.searchsorted(rows)
        first = column == 0
        distinct, group = rows[first], first.cumsum() - 1
        grid = np.zeros((len(distinct), column.max() + 1))
        grid[group, column] = draws
        size, sampled = max(self._arrays.maths(scores).most_cells // count, 1), []
        for at in range(0, len(distinct), size):
            part = self._rows_of(scores, distinct[at : at + size])
            sampled.append(self._sample_top(part, count, grid[at : at + size]))
        tokens: Ints = np.concatenate(sampled)[group, column]
        return tokens

    def _sample_top(self, scores: Scores, count: int, draws: Floats) -> Ints:
        """A token for each of a row's `draws`, or `_UNSETTLED` if it needs more candidates."""
        maths, complete = self._arrays.maths(scores), count == scores.shape[1]
        xp, (values, ids) = maths.xp, self._arrays.top(scores, count)
        weights = xp.exp((values - values[:, :1]) / self._config.temperature)
        total = self._total(scores, weights)
        # Tokens that tie with the last one may have equals that were left out.
        sure = (weights > weights[:, -1:]) | complete
        probs = weights / total[:, None]
        for keep in self._filters:
            probs = probs * keep(maths, probs)
            if keep is self._filters[0]:
                sure &= ~((probs > 0) & ~sure).any(-1)[:, None]
            probs /= maths.sum(probs)
        cumulative = maths.cumsum(probs)
        if complete or self._filters:
            cumulative = cumulative / cumulative[:, -1:]
        places = maths.search(cumulative, draws)
        tokens = maths.take(xp.where(sure, ids, _UNSETTLED), places.clip(max=count - 1))
        broken = xp.isnan(weights).any(-1) | xp.isnan(total)
        return maths.to_host(xp.where(broken[:, None], NO_TOKEN, tokens))

    def _total(self, scores: Scores, weights: Values) -> Values:
        """Each row's softmax denominator. At a low temperature, `weights` often add up to it."""
        temperature = self._config.temperature
        if not isinstance(weights, np.ndarray):  # Asking a device whether they do costs more.
            return self._arrays.total(scores, temperature)
        total = weights.sum(-1)
        most_left_out = weights[:, -1] * (scores.shape[1] - weights.shape[1])
        if len(rows := np.flatnonzero(most_left_out > _BELOW_ROUNDING)):
            total[rows] = self._arrays.total(self._rows_of(scores, rows), temperature)
        return total

    def _rows_of(self, scores: Scores, rows: Ints) -> Scores:
        return scores if len(rows) == len(scores) else scores[self._arrays.to_device(rows, scores)]


def _filters(config: GenerationSettings) -> list[Filter]:
    """The filters that are on, in transformers' order."""
    every: list[tuple[Any, Filter]] = [
        (config.top_h, lambda m, p: _top_h(m, p, config.top_h or 1)),
        (config.top_k, lambda m, p: p >= p[:, min(config.top_k, p.shape[1]) - 1, None]),
        (config.top_p < 1, lambda m, p: m.cumsum(p) - p < config.top_p),
        (config.min_p, lambda m, p: p >= config.min_p * p[:, :1]),
        (config.typical_p < 1, lambda m, p: _typical(m, p, config.typical_p)),
        (config.epsilon_cutoff, lambda m, p: _at_least(m, p, config.epsilon_cutoff)),
        (config.eta_cutoff, lambda m, p: _eta(m, p, config.eta_cutoff)),
    ]
    return [keep for on, keep in every if on]


def _entropy_terms(maths: Maths, probs: Values) -> Values:
    return maths.xp.where(probs > 0, -probs * maths.xp.log(probs), 0.0)


def _top_h(maths: Maths, probs: Values, part: float) -> Values:
    first = probs[:, :_TOP_H_TOKENS]
    entropy = maths.cumsum(_entropy_terms(maths, first / maths.sum(first)))
    keep = maths.xp.zeros_like(probs, dtype=bool)
    keep[:, :_TOP_H_TOKENS] = entropy <= part * entropy[:, -1:]
    keep[:, 0] = True
    return keep


def _typical(maths: Maths, probs: Values, mass: float) -> Values:
    distance = abs(-maths.xp.log(probs) - maths.sum(_entropy_terms(maths, probs)))
    order = maths.argsort(distance)
    short = maths.cumsum(maths.take(probs, order))[:, :-1] < mass
    last = maths.take(order, short.sum(-1)[:, None])
    return distance <= maths.take(distance, last)


def _at_least(maths: Maths, probs: Values, bound: Values) -> Values:
    """Keep what reaches `bound`, and in any case the likeliest."""
    return (probs >= bound) | (probs >= maths.xp.amax(probs, -1)[:, None])


def _eta(maths: Maths, probs: Values, cutoff: float) -> Values:
    entropy = maths.sum(_entropy_terms(maths, probs))
    return _at_least(maths, probs, (math.sqrt(cutoff) * maths.xp.exp(-entropy)).clip(max=cutoff))
