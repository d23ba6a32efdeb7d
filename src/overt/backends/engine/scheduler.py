"""Decides which tokens each step computes. A step is `plan`, then the model, then `finish`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from overt.backends.engine.decoder import Row, Step
from overt.backends.engine.slots import NO_SLOTS, SlotPool, Slots
from overt.backends.engine.speculation import Guess, Guesser, Memory, remember

_HEADROOM = 0.2
"""The share of the store that a prompt must leave free, for the running rows to grow into."""


@dataclass(frozen=True)
class BatchLimits:
    """What a model on a device has room for."""

    rows: int
    """Most rows in a step."""
    enough_rows: int
    """With this many rows the device is busy, so no new prompt starts."""
    tokens: int
    """Most tokens in a step. A longer prompt takes several."""
    slots: int
    """Most tokens in the store. One row alone may pass it."""
    step_cost: int
    """What a step costs by itself, counted in tokens. It sets how boldly to guess; 0 is never."""


class Segment(NamedTuple):
    """Consecutive tokens of one row, for the model to compute."""

    tokens: list[int]
    slots: Slots
    """Of the whole row so far, ending with those that `tokens` are to fill."""
    logits: int
    """How many of the last tokens need logits."""


@dataclass(eq=False)
class Lane:
    """A row, and the slots of those of its tokens that are computed or planned."""

    row: Row
    memory: Memory
    slots: Slots = field(default_factory=lambda: NO_SLOTS)
    guess: Guess = field(default_factory=lambda: Guess([], []))

    @property
    def pending(self) -> int:
        return len(self.row.tokens) - len(self.slots)


class Plan(NamedTuple):
    segments: list[Segment]
    choosing: list[Lane]
    """The lanes whose segments have logits, in the same order."""


class Scheduler:
    """Serves the oldest rows first. When the store is full, the youngest are computed again later.

    Rows share the slots of any tokens that they begin with, unless `share` is false.
    """

    def __init__(self, limits: BatchLimits, *, share: bool = True) -> None:
        self.limits = limits
        self.pool = SlotPool()
        self._share = share
        self._lanes: list[Lane] = []
        self._ended: Lane | None = None
        """The last row to end keeps its slots, as the next prompt may begin in the same way."""
        self._guesser = Guesser()

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def wants_more(self) -> bool:
        """Whether the next step has room for another prompt."""
        busy = len(self._lanes) >= min(self.limits.enough_rows, self.limits.rows)
        return not busy and sum(lane.pending for lane in self._lanes) < self.limits.tokens

    def add(self, rows: Sequence[Row]) -> None:
        """Queue the rows of one request."""
        memory: Memory = {}
        if rows:
            remember(memory, rows[0].tokens, 0)
        self._lanes += [Lane(row, memory) for row in rows]

    def plan(self) -> Plan:
        starts: dict[Lane, int] = {}
        spare = self.limits.tokens
        for lane in self._lanes:
            if not spare or len(starts) == self.limits.rows:
                break
            if self._make_room(lane, alone=not starts):
                starts[lane] = len(lane.slots)
                spare -= self._extend(lane, min(lane.pending, spare))
        choosing = [lane for lane in starts if not lane.pending]
        self._guess(choosing, spare)
        return Plan([_segment(lane, start) for lane, start in starts.items()], choosing)

    def finish(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Replace each choosing lane with the rows that it became."""
        successors: dict[Lane, list[Lane]] = {}
        for lane, step in zip(plan.choosing, steps, strict=True):
            self._guesser.judge(lane.guess, step.followed)
            known = len(lane.slots) - len(lane.guess.tokens)
            successors[lane] = []
            for row in step.rows:
                remember(lane.memory, row.tokens, known)
                slots = self.pool.share(lane.slots[: len(row.tokens) - 1])
                successors[lane].append(Lane(row, lane.memory, slots))
            if self._share and not step.rows:
                self._forget_ended()
                slots = self.pool.share(lane.slots[: len(lane.row.prompt.start)])
                self._ended = Lane(lane.row, {}, slots)
            self.pool.release(lane.slots)
        self._lanes = [new for lane in self._lanes for new in successors.get(lane, [lane])]

    def shrink(self, plan: Plan) -> bool:
        """After `plan` ran out of memory, start again with less. False if there is no less.

        The store is taken as lost. Rows keep their tokens, so each is only computed again.
        """
        tokens = sum(len(segment.tokens) for segment in plan.segments)
        before = self.limits
        self.limits = replace(
            before,
            rows=max(min(before.rows, tokens // 2), 1),
            tokens=max(before.tokens // 2, 1),
            # A store that is far from full was hardly the cause, and must still hold whole rows.
            slots=max(min(before.slots, self.pool.size) * 3 // 4, before.slots // 2),
        )
        self.pool, self._ended = SlotPool(), None
        self._lanes = [Lane(lane.row, lane.memory) for lane in self._lanes]
        return tokens > 1 or before.slots > len(plan.segments[0].slots)

    @property
    def _free(self) -> int:
        return self.limits.slots - self.pool.used

    def _make_room(self, lane: Lane, *, alone: bool) -> bool:
        """Whether `lane` can run now. A running row may take the slots of younger ones."""
        if self._share and not len(lane.slots):
            lane.slots = self.pool.share(self._computed_prefix(lane.row.tokens[:-1]))
        if lane.pending > 1 and not alone:
            return self._free - lane.pending >= self.limits.slots * _HEADROOM
        if self._free < lane.pending:
            self._forget_ended()
        for younger in reversed(self._lanes):
            if self._free >= lane.pending or younger is lane:
                break
            self.pool.release(younger.slots)
            younger.slots = NO_SLOTS
        return alone or self._free >= lane.pending

    def _computed_prefix(self, tokens: list[int]) -> Slots:
        """The slots of the longest start of `tokens` that any row has."""
        best = NO_SLOTS
        for other in [*self._lanes, self._ended] if self._ended else self._lanes:
            theirs, length = other.row.tokens, len(best)
            most = min(len(other.slots), len(tokens))
            if length < most and theirs[: length + 1] == tokens[: length + 1]:
                end = next((at for at in range(length, most) if theirs[at] != tokens[at]), most)
                best = other.slots[:end]
        return best

    def _guess(self, lanes: Sequence[Lane], spare: int) -> None:
        """A wrong token costs one token's work. A right one saves its row's share of a step."""
        chance = len(lanes) / (len(lanes) + self.limits.step_cost) if lanes else 1
        for lane in lanes:
            row = lane.row
            most = min(spare, self._free, row.prompt.room - row.generated - 1)
            lane.guess = self._guesser.guess(lane.memory, row.tokens, most, chance)
            spare -= self._extend(lane, len(lane.guess.tokens))

    def _extend(self, lane: Lane, count: int) -> int:
        if count:
            lane.slots = np.concatenate([lane.slots, self.pool.take(count)])
        return count

    def _forget_ended(self) -> None:
        if self._ended:
            self.pool.release(self._ended.slots)
        self._ended = None


def _segment(lane: Lane, start: int) -> Segment:
    tokens = lane.row.tokens[start : len(lane.slots)] + lane.guess.tokens
    return Segment(tokens, lane.slots, 0 if lane.pending > 0 else 1 + len(lane.guess.tokens))
