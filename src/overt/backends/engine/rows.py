"""The state of all running samples, in arrays, so that a step runs no Python for each of them."""

import copy
import heapq
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from overt.backends.engine.arrays import Ints, grown
from overt.backends.engine.stop_filter import UNKNOWN_STATE
from overt.backends.engine.tokenizer import Encoded
from overt.records import Request

NOT_FORCED = -1
_NUMBERS = ("serial", "length", "start", "end", "due", "forced", "stop_state")


class Reader(Protocol):
    """Turns one row's tokens into text, when asked to. `copy.copy` gives an independent fork."""

    @property
    def due(self) -> int:
        """It must be read again once this many tokens are generated."""

    @property
    def forced(self) -> int | None:
        """The token that comes next, in place of a draw."""

    def read(self, generated: Ints) -> bool:
        """Catch up with all tokens so far. True if the last one completes a stop string.

        No token that may complete a stop string can be passed over without a call.
        """

    def new_piece(self, *, final: bool) -> str:
        """The answer's text since the last call, without what a later token could change."""

    def new_reasoning(self, *, final: bool) -> str:
        """The same for the reasoning."""

    def parts(self) -> tuple[str, str | None, int | None]:
        """The answer, the reasoning and the number of reasoning tokens."""


class Owner(NamedTuple):
    """What a row belongs to."""

    request: Request
    prompt: Encoded
    reader: Reader


class Rows:
    """The sequences of a batch. Samples of a request share a row until they draw differently.

    A row is a number, which indexes each array. The lowest free number is used first.
    """

    def __init__(self, *, logprobs: bool) -> None:
        self.owners: dict[int, Owner] = {}
        self.tokens = np.zeros((0, 0), np.int32)
        """`prompt.start`, then what was generated, and then any draft tokens."""
        self.logprobs = np.zeros((0, 0), np.float32) if logprobs else None
        self.serial = np.zeros(0, np.int64)
        """Above 0, and never the same for two rows."""
        self.length = np.zeros(0, np.int64)
        self.start = np.zeros(0, np.int64)
        """The length before anything was generated."""
        self.end = np.zeros(0, np.int64)
        """The length at which the row's room is used up."""
        self.due = np.zeros(0, np.int64)
        """The length from which the row must be read."""
        self.forced = np.zeros(0, np.int64)
        self.stop_state = np.zeros(0, np.int64)
        self._free: list[int] = []
        self._serials = count(1)

    def add(self, owner: Owner) -> int:
        start = len(owner.prompt.start)
        row = self._take(owner, start + 1)
        self.tokens[row, :start] = owner.prompt.start
        self.length[row] = self.start[row] = start
        self.end[row], self.stop_state[row] = start + owner.prompt.room, UNKNOWN_STATE
        self.follow_reader(row)
        return row

    def fork(self, parent: int) -> int:
        """A copy of `parent`, without its draft."""
        (request, prompt, reader), length = self.owners[parent], int(self.length[parent])
        row = self._take(Owner(request, prompt, copy.copy(reader)), length + 1)
        self.tokens[row, :length] = self.tokens[parent, :length]
        if self.logprobs is not None:
            self.logprobs[row, :length] = self.logprobs[parent, :length]
        for numbers in (self.length, self.start, self.end, self.due, self.forced, self.stop_state):
            numbers[row] = numbers[parent]
        return row

    def free(self, row: int) -> None:
        del self.owners[row]
        heapq.heappush(self._free, row)

    def reserve(self, length: int) -> None:
        """Make room for rows of this many tokens."""
        if length > self.tokens.shape[1] or len(self.length) > len(self.tokens):
            self.tokens = grown(self.tokens, len(self.length), length)
            if self.logprobs is not None:
                self.logprobs = grown(self.logprobs, len(self.length), length)

    def generated(self, row: int) -> Ints:
        return self.tokens[row, self.start[row] : self.length[row]]

    def follow_reader(self, row: int) -> None:
        """Note when the row's reader wants to be read again, and which token it forces."""
        _, prompt, reader = self.owners[row]
        self.due[row] = len(prompt.start) + min(reader.due, prompt.room)
        self.forced[row] = NOT_FORCED if reader.forced is None else reader.forced

    def _take(self, owner: Owner, length: int) -> int:
        row = heapq.heappop(self._free) if self._free else len(self.owners)
        if row == len(self.length):
            for name in _NUMBERS:
                setattr(self, name, grown(getattr(self, name), row + 1))
        self.reserve(length)
        self.owners[row], self.serial[row] = owner, next(self._serials)
        return row


class Positions(NamedTuple):
    """For each row of a step's logits, the tokens that came before it."""

    rows: Rows
    row: Ints
    length: Ints
    """Counts any draft tokens before the position too."""

    @property
    def generated(self) -> Ints:
        return self.length - self.rows.start[self.row]
