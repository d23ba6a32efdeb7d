"""Speculative decoding by n-gram lookup in the prompt and in what its other samples wrote.

Draft tokens only decide what is computed early. Each token is still drawn from the model's logits,
so no sample changes.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

NgramTable: TypeAlias = dict[tuple[int, ...], int]
"""The token that last followed each n-gram."""

_ORDERS = (24, 12, 6, 4, 3, 2, 1)
_LONGEST_DRAFT = 24
_MOST_NGRAMS = 1 << 16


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


class NgramDrafter:
    """Proposes draft tokens, and learns the acceptance rate of each n-gram length as a job runs."""

    def __init__(self) -> None:
        self._tried = dict.fromkeys(_ORDERS, 4.0)
        self._accepted = {order: 4 * order / (order + 3) for order in _ORDERS}

    def propose(self, ngrams: NgramTable, tokens: Sequence[int], most: int, chance: float) -> Draft:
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

    def update(self, draft: Draft, accepted: int) -> None:
        """Count that the first `accepted` tokens of `draft` were accepted, and the next was not."""
        for at, order in enumerate(draft.orders[: accepted + 1]):
            self._tried[order] += 1
            self._accepted[order] += at < accepted
