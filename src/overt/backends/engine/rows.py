"""The state of all running samples, in arrays, so that a step runs no Python for each of them."""

import copy
import heapq
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from overt.backends.engine.arrays import Ints, grown
from overt.backends.engine.detokenizer import Detokenizer
from overt.backends.engine.stop_filter import UNKNOWN_STATE
from overt.backends.engine.tokenizer import Encoded
from overt.records import Request

NOT_FORCED = -1
_INHERITED = ("born", "length", "start", "end", "due", "forced", "stop_state", "indexed")

NgramTable: TypeAlias = dict[tuple[int, ...], int]
"""The token that last followed each n-gram."""


class Owner(NamedTuple):
    """What a row belongs to."""

    request: Request
    prompt: Encoded
    reader: Detokenizer
    ngrams: NgramTable
    """The source of draft tokens, which all rows of the request share."""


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
        self.born = np.zeros(0, np.int64)
        """The serial of its request's first row."""
        self.length = np.zeros(0, np.int64)
        self.start = np.zeros(0, np.int64)
        """The length before anything was generated."""
        self.end = np.zeros(0, np.int64)
        """The length at which the row's room is used up."""
        self.due = np.zeros(0, np.int64)
        """The length from which the row must be read."""
        self.forced = np.zeros(0, np.int64)
        self.stop_state = np.zeros(0, np.int64)
        self.indexed = np.zeros(0, np.int64)
        """The length up to which what was generated is in the owner's `ngrams`."""
        self._free: list[int] = []
        self._serials = count(1)

    def add(self, owner: Owner) -> int:
        start = len(owner.prompt.start)
        row = self._take(owner, start + 1)
        self.tokens[row, :start] = owner.prompt.start
        self.length[row] = self.start[row] = self.indexed[row] = start
        self.born[row] = self.serial[row]
        self.end[row], self.stop_state[row] = start + owner.prompt.room, UNKNOWN_STATE
        self.follow_reader(row)
        return row

    def fork(self, parent: int) -> int:
        """A copy of `parent`, without its draft."""
        owner, length = self.owners[parent], int(self.length[parent])
        row = self._take(owner._replace(reader=copy.copy(owner.reader)), length + 1)
        self.tokens[row, :length] = self.tokens[parent, :length]
        if self.logprobs is not None:
            self.logprobs[row, :length] = self.logprobs[parent, :length]
        for numbers in (getattr(self, name) for name in _INHERITED):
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
        _, prompt, reader, _ = self.owners[row]
        self.due[row] = len(prompt.start) + min(reader.due, prompt.room)
        self.forced[row] = reader.forced[0] if reader.forced else NOT_FORCED

    def _take(self, owner: Owner, length: int) -> int:
        row = heapq.heappop(self._free) if self._free else len(self.owners)
        if row == len(self.length):
            for name in ("serial", *_INHERITED):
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
