"""Samples tokens exactly over the whole vocabulary, but seldom sorts all of it.

Only a row's top candidates are copied to the host, with the total weight of the row. They are
enough if the first filter drops all other tokens or, with no filter, if the random number falls
among them. Otherwise the row is fetched again with more candidates, and at last with all.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.arrays import Arrays, Floats, Ints, Scores
from overt.settings.generation import GenerationSettings

NO_TOKEN = -1
"""Chosen from a row of logits that holds NaN, or in which every token is banned."""

_FIRST_COUNT = 32
_GROWTH = 32
_TOP_H_TOKENS = 100
_MOST_HOST_CELLS = 1 << 21
_BELOW_ROUNDING = 2.0**-25
"""A weight that float32 rounds away when it is added to the top token's weight of 1."""

Mask: TypeAlias = NDArray[np.bool_]
Filter: TypeAlias = Callable[[Floats], Mask]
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

    def choose(self, scores: Scores, draws: Sequence[Floats]) -> list[list[int]]:
        """For each row of `scores`, a token for each of its `draws`, which are in [0, 1)."""
        if not self._config.do_sample:
            values, ids = self._arrays.best(scores)
            best = np.where(values > -math.inf, ids, NO_TOKEN).tolist()
            return [[token] * len(row) for token, row in zip(best, draws, strict=True)]
        chosen: dict[int, list[int]] = {}
        count = self._first_count(scores.shape[1])
        while rows := [row for row in range(len(draws)) if row not in chosen]:
            count = min(count, scores.shape[1])
            size = max(_MOST_HOST_CELLS // count, 1)
            for some in (rows[at : at + size] for at in range(0, len(rows), size)):
                part = scores if len(some) == len(draws) else scores[some]
                with np.errstate(all="ignore"):
                    found = self._sample_top(part, count, [draws[row] for row in some])
                chosen |= {row: tokens for row, tokens in zip(some, found, strict=True) if tokens}
            count *= _GROWTH
        return [chosen[row] for row in range(len(draws))]

    def _first_count(self, vocabulary: int) -> int:
        config = self._config
        if config.top_h is not None:
            return _TOP_H_TOKENS + 1
        cuts_early = config.top_k or config.top_p < 1 or config.min_p
        needs_entropy = config.typical_p < 1 or (config.eta_cutoff and not config.epsilon_cutoff)
        return vocabulary if needs_entropy and not cuts_early else config.top_k + _FIRST_COUNT

    def _sample_top(self, scores: Scores, count: int, draws: Sequence[Floats]) -> list[list[int]]:
        """Sample from each row's top `count` candidates. A row that needs more of them gets []."""
        weights, ids = self._top(scores, count)
        complete = count == scores.shape[1]
        total = self._total(scores, weights)
        # Tokens that tie with the last one may have equals that were left out.
        sure = (weights > weights[:, -1:]) | complete
        probs = weights / total[:, None]
        for keep in self._filters:
            probs = probs * keep(probs)
            if keep is self._filters[0]:
                sure &= ((probs > 0) <= sure).all(-1, keepdims=True)
            probs /= probs.sum(-1, keepdims=True)
        cumulative = probs.cumsum(-1)
        if complete or self._filters:
            cumulative /= cumulative[:, -1:]
        broken = np.isnan(weights).any(-1) | np.isnan(total)
        rows = zip(cumulative, sure, ids, draws, strict=True)
        return [
            [NO_TOKEN] * len(row[-1]) if bad else _draw(*row)
            for bad, row in zip(broken.tolist(), rows, strict=True)
        ]

    def _total(self, scores: Scores, weights: Floats) -> Floats:
        """Each row's softmax denominator. At a low temperature, `weights` often add up to it."""
        total: Floats = weights.sum(-1)
        most_left_out = weights[:, -1] * (scores.shape[1] - weights.shape[1])
        if rows := np.flatnonzero(most_left_out > _BELOW_ROUNDING).tolist():
            part = scores if len(rows) == len(total) else scores[rows]
            total[rows] = self._arrays.total(part, self._config.temperature)
        return total

    def _top(self, scores: Scores, count: int) -> tuple[Floats, Ints]:
        """Top weights and ids, sorted. A tie goes to the higher id, as in transformers' top_p."""
        values, ids = self._arrays.top(scores, count)
        order = np.lexsort((ids, values))[:, ::-1]
        values = np.take_along_axis(values, order, -1).astype(np.float64)
        weights = np.exp((values - values[:, :1]) / self._config.temperature)
        return weights, np.take_along_axis(ids, order, -1)


def _draw(cumulative: Floats, sure: Mask, ids: Ints, draws: Floats) -> list[int]:
    places = cumulative.searchsorted(draws, side="right")
    furthest = places.max()
    return list(ids[places].tolist()) if furthest < len(ids) and sure[furthest] else []


def _filters(config: GenerationSettings) -> list[Filter]:
    """The filters that are on, in transformers' order."""
    every: list[tuple[Any, Filter]] = [
        (config.top_h, lambda p: _top_h(p, config.top_h or 1)),
        (config.top_k, lambda p: p >= p[:, min(config.top_k, p.shape[1]) - 1, None]),
        (config.top_p < 1, lambda p: p.cumsum(-1) - p < config.top_p),
        (config.min_p, lambda p: p >= config.min_p * p[:, :1]),
        (config.typical_p < 1, lambda p: _typical(p, config.typical_p)),
        (config.epsilon_cutoff, lambda p: _at_least(p, config.epsilon_cutoff)),
        (config.eta_cutoff, lambda p: _eta(p, config.eta_cutoff)),
    ]
    return [keep for on, keep in every if on]


def _entropy_terms(probs: Floats) -> Floats:
    return np.where(probs > 0, -probs * np.log(probs), 0.0)


def _top_h(probs: Floats, part: float) -> Mask:
    first = probs[:, :_TOP_H_TOKENS]
    entropy = _entropy_terms(first / first.sum(-1, keepdims=True)).cumsum(-1)
    keep = np.zeros(probs.shape, bool)
    keep[:, :_TOP_H_TOKENS] = entropy <= part * entropy[:, -1:]
    keep[:, 0] = True
    return keep


def _typical(probs: Floats, mass: float) -> Mask:
    distance = np.abs(-np.log(probs) - _entropy_terms(probs).sum(-1, keepdims=True))
    order = distance.argsort(-1, kind="stable")
    short = np.take_along_axis(probs, order, -1).cumsum(-1)[:, :-1] < mass
    last = np.take_along_axis(order, short.sum(-1, keepdims=True), -1)
    keep: Mask = distance <= np.take_along_axis(distance, last, -1)
    return keep


def _at_least(probs: Floats, bound: float | Floats) -> Mask:
    keep: Mask = probs >= np.minimum(bound, probs.max(-1, keepdims=True))
    return keep


def _eta(probs: Floats, cutoff: float) -> Mask:
    entropy = _entropy_terms(probs).sum(-1, keepdims=True)
    return _at_least(probs, np.minimum(cutoff, math.sqrt(cutoff) * np.exp(-entropy)))
