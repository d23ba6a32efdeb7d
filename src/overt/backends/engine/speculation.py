"""Speculative decoding by n-gram lookup in the prompt and in what its other samples wrote.

Draft tokens only decide what is computed early. Each token is still drawn from the model's logits,
so no sample changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from overt.backends.engine.arrays import Floats, Ints
from overt.backends.engine.rows import NgramTable, Rows

_ORDERS = (24, 12, 6, 4, 3, 2, 1)
_LONGEST_DRAFT = 24
_MOST_NGRAMS = 1 << 16
_MOST_INDEXED = 2048
"""A row that has not drafted for long indexes only this many of its last tokens."""


class Draft(NamedTuple):
    tokens: list[int]
    orders: list[int]
    """For each token, the length of the n-gram that proposed it."""


def index_ngrams(ngrams: NgramTable, tokens: Sequence[int], start: int) -> None:
    """Record the n-grams before each of `tokens[start:]`. A full table is emptied first."""
    for at in range(start, len(tokens)):
        if len(ngrams) > _MOST_NGRAMS:
            ngrams.clear()
        for order in _ORDERS:
            if order <= at:
                ngrams[tuple(tokens[at - order : at])] = tokens[at]


class Speculation:
    """Writes draft tokens after each row's own, and learns how often each n-gram length holds."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._tried = dict.fromkeys(_ORDERS, 4.0)
        self._accepted = {order: 4 * order / (order + 3) for order in _ORDERS}
        self._drafts: list[tuple[int, int, Draft]] = []
        """The last step's drafts, each after its row and the length that the row had."""

    def propose(self, rows: Ints, spare: int, chances: Floats) -> Ints:
        """Draft up to `spare` tokens in all, and return how many each row got."""
        state, counts = self._rows, np.zeros_like(rows)
        lengths = state.length[rows].tolist()
        state.reserve(max(lengths) + _LONGEST_DRAFT + 1)
        recent = list(map(self._index, rows.tolist(), lengths))
        for at, (row, length) in enumerate(zip(rows.tolist(), lengths, strict=True)):
            most = min(spare, int(state.end[row]) - length - 1)
            draft = self._draft(state.owners[row].ngrams, recent[at], most, chances.item(at))
            if count := len(draft.tokens):
                state.tokens[row, length : length + count] = draft.tokens
                counts[at], spare = count, spare - count
                self._drafts.append((row, length, draft))
        return counts

    def settle(self) -> list[int]:
        """Learn from how far each draft was followed, and return the rows that had one."""
        drafts, self._drafts = self._drafts, []
        for row, length, draft in drafts:
            accepted = max(int(self._rows.length[row]) - length - 1, 0)
            for at, order in enumerate(draft.orders[: accepted + 1]):
                self._tried[order] += 1
                self._accepted[order] += at < accepted
        return [row for row, _, _ in drafts]

    def discard(self) -> None:
        """Forget the drafts of a step that failed."""
        self._drafts = []

    def _draft(self, ngrams: NgramTable, tokens: Sequence[int], most: int, chance: float) -> Draft:
        """Draft up to `most` tokens, which all pass with a probability of `chance` or more."""
        draft, likelihood, recent = Draft([], []), 1.0, tuple(tokens[-_ORDERS[0] :])
        while len(draft.tokens) < min(most, _LONGEST_DRAFT):
            order = next((n for n in _ORDERS if recent[-n:] in ngrams and n <= len(recent)), 0)
            likelihood *= self._accepted[order] / self._tried[order] if order else 0
            if likelihood < chance:
                break
            draft.tokens.append(ngrams[recent[-order:]])
            draft.orders.append(order)
            recent += (draft.tokens[-1],)
        return draft

    def _index(self, row: int, length: int) -> list[int]:
        """Index the row's new tokens, and its prompt if no row has. Returns its last tokens."""
        state, ngrams = self._rows, self._rows.owners[row].ngrams
        start = max(int(state.indexed[row]) if ngrams else 0, length - _MOST_INDEXED)
        first = max(start - _ORDERS[0], 0)
        tokens: list[int] = state.tokens[row, first:length].tolist()
        index_ngrams(ngrams, tokens, start - first)
        state.indexed[row] = length
        return tokens
