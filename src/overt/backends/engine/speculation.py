"""Guesses a row's next tokens from its prompt and from what other samples wrote.

A guess only decides what is computed early. Each token is still drawn from the model's logits.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Memory: TypeAlias = dict[tuple[int, ...], int]
"""The token that last followed each n-gram."""

_ORDERS = (24, 12, 6, 4, 3, 2, 1)
_LONGEST_GUESS = 24
_MOST_NGRAMS = 1 << 16


class Guess(NamedTuple):
    tokens: list[int]
    orders: list[int]
    """For each token, the length of the n-gram that suggested it."""


def remember(memory: Memory, tokens: Sequence[int], start: int) -> None:
    """Note what each of `tokens[start:]` followed. A full memory starts again."""
    for at in range(start, len(tokens)):
        if len(memory) > _MOST_NGRAMS:
            memory.clear()
        for order in _ORDERS:
            if order <= at:
                memory[tuple(tokens[at - order : at])] = tokens[at]


class Guesser:
    """Learns, as a job runs, how often a match of each length is right."""

    def __init__(self) -> None:
        self._tried = dict.fromkeys(_ORDERS, 4.0)
        self._right = {order: 4 * order / (order + 3) for order in _ORDERS}

    def guess(self, memory: Memory, tokens: Sequence[int], most: int, chance: float) -> Guess:
        """Up to `most` tokens, for as long as all of them are right with at least this `chance`."""
        guess, likelihood, recent = Guess([], []), 1.0, tuple(tokens[-_ORDERS[0] :])
        while len(guess.tokens) < min(most, _LONGEST_GUESS):
            order = next((n for n in _ORDERS if recent[-n:] in memory and n <= len(recent)), 0)
            likelihood *= self._right[order] / self._tried[order] if order else 0
            if likelihood < chance:
                break
            guess.tokens.append(memory[recent[-order:]])
            guess.orders.append(order)
            recent += (guess.tokens[-1],)
        return guess

    def judge(self, guess: Guess, followed: int) -> None:
        """The first `followed` tokens of `guess` were right, and the next one was not."""
        for at, order in enumerate(guess.orders[: followed + 1]):
            self._tried[order] += 1
            self._right[order] += at < followed
