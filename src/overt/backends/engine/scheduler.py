"""Decides which tokens each step computes. A step is `plan`, then the model, then `finish`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from overt.backends.engine.decoder import Row, Step
from overt.backends.engine.slots import NO_SLOTS, SlotPool, Slots
from overt.backends.engine.speculation import Draft, NgramDrafter, NgramTable, index_ngrams

_HEADROOM = 0.2
"""The share of the KV cache that a prefill must leave free, for running rows to grow into."""


@dataclass(frozen=True)
class BatchLimits:
    """How large a batch may be, for one model on one device."""

    rows: int
    """Most rows in a step."""
    enough_rows: int
    """With this many rows the device is busy, so no new prompt starts."""
    tokens: int
    """Most tokens in a step. A longer prompt is prefilled in chunks."""
    slots: int
    """Most tokens in the KV cache. A row that runs alone may exceed it."""
    step_cost: int
    """A step's fixed cost, in tokens. The higher, the longer the drafts; 0 means no drafts."""


class Segment(NamedTuple):
    """Consecutive tokens of one row, for the model to compute."""

    tokens: list[int]
    slots: Slots
    """The KV cache slots of the whole row so far. The last ones are for `tokens` to fill."""
    logits: int
    """How many of the last tokens need logits."""


@dataclass(eq=False)
class Lane:
    """The scheduler's state for one row: the slots of its computed or planned tokens."""

    row: Row
    ngrams: NgramTable
    slots: Slots = field(default_factory=lambda: NO_SLOTS)
    draft: Draft = field(default_factory=lambda: Draft([], []))

    @property
    def pending(self) -> int:
        """How many of the row's tokens have no slot yet."""
        return len(self.row.tokens) - len(self.slots)


class Plan(NamedTuple):
    segments: list[Segment]
    choosing: list[Lane]
    """The lanes whose segments have logits, in the same order."""


class Scheduler:
    """Continuous batching, oldest rows first.

    When the KV cache is full, the youngest rows are preempted, and recomputed later. Rows with a
    common prefix share its slots, unless `share` is false.
    """

    def __init__(self, limits: BatchLimits, *, share: bool = True) -> None:
        self.limits = limits
        self.pool = SlotPool()
        self._share = share
        self._lanes: list[Lane] = []
        self._ended: Lane | None = None
        """The last row to end keeps its slots, as the next prompt may have the same prefix."""
        self._drafter = NgramDrafter()

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def wants_more(self) -> bool:
        """Whether the next step has room for another prompt."""
        busy = len(self._lanes) >= min(self.limits.enough_rows, self.limits.rows)
        return not busy and sum(lane.pending for lane in self._lanes) < self.limits.tokens

    def add(self, rows: Sequence[Row]) -> None:
        """Queue the rows of one request."""
        ngrams: NgramTable = {}
        if rows:
            index_ngrams(ngrams, rows[0].tokens, 0)
        self._lanes += [Lane(row, ngrams) for row in rows]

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
        self._add_drafts(choosing, spare)
        return Plan([_segment(lane, start) for lane, start in starts.items()], choosing)

    def finish(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Replace each lane that chose tokens with its successors: none, one, or several forks."""
        successors: dict[Lane, list[Lane]] = {}
        for lane, step in zip(plan.choosing, steps, strict=True):
            self._drafter.update(lane.draft, step.accepted)
            known = len(lane.slots) - len(lane.draft.tokens)
            successors[lane] = []
            for row in step.rows:
                index_ngrams(lane.ngrams, row.tokens, known)
                slots = self.pool.share(lane.slots[: len(row.tokens) - 1])
                successors[lane].append(Lane(row, lane.ngrams, slots))
            if self._share and not step.rows:
                self._forget_ended()
                slots = self.pool.share(lane.slots[: len(lane.row.prompt.start)])
                self._ended = Lane(lane.row, {}, slots)
            self.pool.release(lane.slots)
        self._lanes = [new for lane in self._lanes for new in successors.get(lane, [lane])]

    def shrink(self, plan: Plan) -> bool:
        """Lower the limits after `plan` ran out of memory. False if they can go no lower.

        The KV cache counts as lost. Rows keep their tokens, and are prefilled again.
        """
        tokens = sum(len(segment.tokens) for segment in plan.segments)
        before = self.limits
        self.limits = replace(
            before,
            rows=max(min(before.rows, tokens // 2), 1),
            tokens=max(before.tokens // 2, 1),
            # At most halved: a nearly empty cache was not the cause, and must hold whole rows.
            slots=max(min(before.slots, self.pool.size) * 3 // 4, before.slots // 2),
        )
        self.pool, self._ended = SlotPool(), None
        self._lanes = [Lane(lane.row, lane.ngrams) for lane in self._lanes]
        return tokens > 1 or before.slots > len(plan.segments[0].slots)

    @property
    def _free(self) -> int:
        return self.limits.slots - self.pool.used

    def _make_room(self, lane: Lane, *, alone: bool) -> bool:
        """Whether `lane` can run now. A decoding row may preempt younger ones."""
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
        """The slots of the longest prefix of `tokens` that is already in the KV cache."""
        best = NO_SLOTS
        for other in [*self._lanes, self._ended] if self._ended else self._lanes:
            theirs, length = other.row.tokens, len(best)
            most = min(len(other.slots), len(tokens))
            if length < most and theirs[: length + 1] == tokens[: length + 1]:
                end = next((at for at in range(length, most) if theirs[at] != tokens[at]), most)
                best = other.slots[:end]
        return best

    def _add_drafts(self, lanes: Sequence[Lane], spare: int) -> None:
        """Add draft tokens where they are likely to pay.

        A rejected one wastes one token's work. An accepted one saves its row's share of a step.
        """
        chance = len(lanes) / (len(lanes) + self.limits.step_cost) if lanes else 1
        for lane in lanes:
            row = lane.row
            most = min(spare, self._free, row.prompt.room - row.generated - 1)
            lane.draft = self._drafter.propose(lane.ngrams, row.tokens, most, chance)
            spare -= self._extend(lane, len(lane.draft.tokens))

    def _extend(self, lane: Lane, count: int) -> int:
        if count:
            lane.slots = np.concatenate([lane.slots, self.pool.take(count)])
        return count

    def _forget_ended(self) -> None:
        if self._ended:
            self.pool.release(self._ended.slots)
        self._ended = None


def _segment(lane: Lane, start: int) -> Segment:
    tokens = lane.row.tokens[start : len(lane.slots)] + lane.draft.tokens
    return Segment(tokens, lane.slots, 0 if lane.pending > 0 else 1 + len(lane.draft.tokens))
