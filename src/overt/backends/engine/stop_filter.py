"""Finds the tokens that may complete a stop string, so that only their rows are detokenized."""

from collections.abc import Sequence

import numpy as np

from overt.backends.engine.arrays import Ints, Mask
from overt.backends.engine.detokenizer import Pieces

UNKNOWN_STATE = 0
"""A row is in this state when it is new, and after a token that has no text of its own."""

_TOKEN_BITS = 32
_MOST_MOVES = 1 << 20


class StopFilter(dict[int, int]):
    """Says which tokens may complete a stop string. It names too many, but never misses one.

    It is an automaton over tokens, whose moves are computed on first use. A state stands for the
    beginnings of stop strings with which a row's text may end.
    """

    def __init__(self, stops: Sequence[str], pieces: Pieces) -> None:
        self._stops = stops
        self._pieces = pieces
        self._beginnings = frozenset(stop[:end] for stop in stops for end in range(1, len(stop)))
        self._longest = max(map(len, stops), default=0)
        self._states: list[frozenset[str]] = [frozenset()]
        self._numbers: dict[frozenset[str], int] = {}

    def advance(self, states: Ints, tokens: Ints) -> tuple[Ints, Mask]:
        """Each row's state after its token, and whether the token may complete a stop string."""
        if not self._stops:
            return states, np.zeros(len(states), bool)
        keys = (states << _TOKEN_BITS | tokens).tolist()
        moves = np.fromiter(map(self.__getitem__, keys), np.int64, len(keys))
        return moves >> 1, (moves & 1).astype(bool)

    def __missing__(self, key: int) -> int:
        """Map a state and a token to the next state, with `may_stop` in the lowest bit."""
        if len(self) > _MOST_MOVES:
            self.clear()
        state, may_stop = self._move(*divmod(key, 1 << _TOKEN_BITS))
        move = self[key] = state << 1 | may_stop
        return move

    def _move(self, state: int, token: int) -> tuple[int, bool]:
        piece = self._pieces[token]
        if not piece:
            return UNKNOWN_STATE, True
        if state == UNKNOWN_STATE:  # As the first token of a text, it may lose its spaces.
            return self._number(self._beginnings), True
        texts = [begun + piece for begun in ("", *self._states[state])]
        ends = (
            text[-size:] for text in texts for size in range(1, min(len(text), self._longest) + 1)
        )
        may_stop = any(stop in text for text in texts for stop in self._stops)
        return self._number(self._beginnings.intersection(ends)), may_stop

    def _number(self, begun: frozenset[str]) -> int:
        if begun not in self._numbers:
            self._numbers[begun] = len(self._states)
            self._states.append(begun)
        return self._numbers[begun]
