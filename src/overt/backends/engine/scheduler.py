"""Decides which tokens each step computes. A step is `plan`, then the model, then `finish`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from overt.backends.engine.arrays import Ints, spans
from overt.backends.engine.decoder import Advance
from overt.backends.engine.prefixes import PrefixCache
from overt.backends.engine.rows import Rows
from overt.backends.engine.runner import BatchLimits, ModelStep
from overt.backends.engine.slots import SlotTable
from overt.backends.engine.speculation import Speculation

_HEADROOM = 0.2
"""The share of the KV cache that a prefill must leave free, for running rows to grow into."""
_FIRST_COMPARED = 32
_KEPT_CONVERSATIONS = 16
"""A KV cache that may grow makes room for this many rows as long as the longest prompt."""


class Plan(NamedTuple):
    step: ModelStep
    choosing: Ints
    """The rows that get logits, in their order."""
    drafts: Ints
    """How many draft tokens each of those has."""


class Scheduler:
    """Continuous batching: decoding rows first, then prefills, and the oldest of each first.

    When the KV cache is full, the youngest rows are preempted, and recomputed later. Rows with a
    common prefix share its slots, unless `share` is false.

    With `keep_all`, each row that ends goes into `prefixes`, until its slots are needed. Otherwise
    only the last prompt to end does, as the next prompt may begin alike.
    """

    def __init__(
        self, rows: Rows, limits: BatchLimits, prefixes: PrefixCache, *, share: bool, keep_all: bool
    ) -> None:
        self.limits = limits
        self._rows = rows
        self._share = share
        self._keep_all = keep_all
        self._prefixes = prefixes
        self._table = SlotTable(prefixes.pool)
        self._speculation = Speculation(rows)
        self._queue: Ints = np.zeros(0, np.int64)
        """Every row that has not ended, oldest first. A fork is as old as its request."""

    def __len__(self) -> int:
        return len(self._queue)

    def wants_more(self) -> bool:
        """Whether the next step has room for another prompt."""
        busy = len(self) >= min(self.limits.enough_rows, self.limits.rows)
        return not busy and int(self._pending(self._queue).sum()) < self.limits.tokens

    def add(self, rows: Ints) -> None:
        """Queue the rows of one request."""
        self._fit()
        self._queue = np.append(self._queue, rows)
        longest = int(self._rows.length[rows].max(initial=0))
        wanted = min(_KEPT_CONVERSATIONS * longest, self.limits.slots_for_conversations)
        if self._keep_all and wanted > self.limits.slots:
            self.limits = replace(self.limits, slots=wanted)

    def outgrown(self) -> list[int]:
        """The rows that a fixed KV cache cannot hold even alone. End them before the next plan."""
        if not self.limits.fixed:
            return []
        rows: list[int] = self._queue[self._rows.length[self._queue] > self.limits.slots].tolist()
        return rows

    def plan(self) -> Plan:
        state, table = self._rows, self._table
        rows = self._decoding()
        starts = table.filled[rows]
        table.extend(rows, np.ones_like(rows))
        if len(rows) < len(self) and (prefills := self._prefill(len(rows))):
            rows, starts = np.append(rows, list(prefills)), np.append(starts, [*prefills.values()])
        whole = self._pending(rows) == 0
        choosing = rows[whole]
        drafts = self._draft(
            choosing, self.limits.tokens - int((table.filled[rows] - starts).sum())
        )
        counts = table.filled[rows] - starts
        cells = rows.repeat(counts), spans(starts, counts)
        step = ModelStep(
            state.tokens[cells].astype(np.int64),
            cells[1],
            table.slots[cells],
            rows,
            counts,
            spans(counts.cumsum()[whole] - drafts - 1, drafts + 1),
            *table.take_changes(),
            table.slots,
            table.pool.size,
            self.limits.slots,
        )
        return Plan(step, choosing, drafts)

    def finish(self, advance: Advance) -> None:
        """Give forks their slots, and free those of rejected drafts and of rows that ended."""
        state, table = self._rows, self._table
        self._fit()
        for parent, child in advance.forks:
            table.share(parent, child, int(state.length[child]) - 1)
        for row in self._speculation.settle():
            table.truncate(row, int(state.length[row]) - 1)
        if advance.ended and self._share:
            self._keep(advance.ended)
        for row in advance.ended:
            table.truncate(row, 0)
            state.free(row)
        self._queue = advance.going_on(self._queue)
        if advance.forks:
            self._queue = self._queue[state.born[self._queue].argsort(kind="stable")]

    def shrink(self, plan: Plan) -> bool:
        """Lower the limits after `plan` ran out of memory. False if they can go no lower.

        The KV cache counts as lost. Rows keep their tokens, and are prefilled again. If ended rows
        were kept, giving that up is tried first.
        """
        kept_all, self._keep_all = self._keep_all and len(self._prefixes) > 0, False
        self._prefixes.clear()
        self._speculation.discard()
        self._table = SlotTable(self._prefixes.pool)
        self._fit()
        if kept_all:
            return True
        tokens, before = len(plan.step.tokens), self.limits
        # At most halved: a nearly empty cache was not the cause, and must hold whole rows.
        slots = max(min(before.slots, plan.step.cache_size) * 3 // 4, before.slots // 2)
        self.limits = replace(
            before,
            rows=max(min(before.rows, tokens // 2), 1),
            tokens=max(before.tokens // 2, 1),
            slots=before.slots if before.fixed else slots,
        )
        return tokens > 1 or (not before.fixed and before.slots > plan.step.positions[0] + 1)

    @property
    def _free(self) -> int:
        return self.limits.slots - self._table.pool.used

    def _pending(self, rows: Ints) -> Ints:
        """How many of each row's tokens have no slot yet."""
        return self._rows.length[rows] - self._table.filled[rows]

    def _fit(self) -> None:
        self._table.fit(*self._rows.tokens.shape)

    def _decoding(self) -> Ints:
        """The rows that lack only their last token, as many as there is room for."""
        most = min(self.limits.rows, self.limits.tokens)
        places = np.flatnonzero(self._pending(self._queue) == 1)[:most]
        self._evict_for(len(places))
        kept = len(self)
        while self._free < len(places) and kept > 1:
            kept -= 1
            self._table.truncate(int(self._queue[kept]), 0)
            places = places[places < kept]
        return self._queue[places]

    def _prefill(self, running: int) -> dict[int, int]:
        """Give waiting rows slots while there is room. Returns where each one's segment starts."""
        state, table, starts = self._rows, self._table, dict[int, int]()
        spare = self.limits.tokens - running
        waiting = self._queue[self._pending(self._queue) > 0]
        for row in waiting[: self.limits.rows - running].tolist():
            if not spare or not self._make_room(row, alone=not running and not starts):
                break
            starts[row] = int(table.filled[row])
            count = min(int(state.length[row]) - starts[row], spare)
            table.extend(np.array([row]), np.array([count]))
            spare -= count
        return starts

    def _make_room(self, row: int, *, alone: bool) -> bool:
        """Whether `row` can be prefilled now. If it would run alone, it preempts all it must."""
        if self._share and not self._table.filled[row]:
            self._share_prefix(row)
        pending = int(self._rows.length[row] - self._table.filled[row])
        needed = pending + (self.limits.slots * _HEADROOM if pending > 1 and not alone else 0)
        self._evict_for(needed)
        if not alone:
            return self._free >= needed
        for other in self._queue[::-1].tolist():
            if self._free >= pending:
                break
            if other != row:
                self._table.truncate(other, 0)
        return True

    def _share_prefix(self, row: int) -> None:
        """Take over the slots of the row's longest prefix that is already in the KV cache."""
        tokens, table = self._rows.tokens, self._table
        others, most = np.flatnonzero(table.filled), int(self._rows.length[row]) - 1
        start, best = 0, (0, 0)
        while len(others) and start < most:
            end = min(max(4 * start, _FIRST_COMPARED), most)
            reach = np.minimum(table.filled[others], end)
            # Rows that share a slot have the same tokens up to it, so one stands for them all.
            last = table.slots[others, reach - 1]
            _, first, group = np.unique(last, return_index=True, return_inverse=True)
            same = tokens[others[first], start:end] == tokens[row, start:end]
            matched = np.minimum(np.where(same.all(1), end, start + same.argmin(1))[group], reach)
            best = max(best, (int(matched.max()), int(others[matched.argmax()])))
            others, start = others[matched == end], end
        if len(kept := self._prefixes.longest_prefix(tokens[row, :most])) > best[0]:
            table.adopt(row, kept)
        elif best[0]:
            table.share(best[1], row, best[0])

    def _draft(self, rows: Ints, spare: int) -> Ints:
        """Add draft tokens where they are likely to pay, and return how many each row got.

        A rejected one wastes one token's work. An accepted one saves its row's share of a step.
        """
        if not self.limits.step_cost or not 0 < len(rows) <= self.limits.draft_rows:
            return np.zeros_like(rows)
        work = 1 + self._rows.length[rows] / self.limits.keys_per_token
        chances = work / (work + self.limits.step_cost / len(rows))
        drafts = self._speculation.propose(rows, min(spare, self._free), chances)
        if drafts.any():
            self._fit()
            self._table.extend(rows, drafts)
        return drafts

    def _keep(self, ended: list[int]) -> None:
        state, table = self._rows, self._table
        if not self._keep_all:
            ended = ended[-1:]
            self._evict_for(math.inf)
        for row in ended:
            length = min(table.filled[row], (state.length if self._keep_all else state.start)[row])
            self._prefixes.add(state.tokens[row, :length], table.slots[row, :length])

    def _evict_for(self, needed: float) -> None:
        """Give up ended rows, the least recently used first, until so many slots are free."""
        while self._free < needed and self._prefixes:
            self._prefixes.evict()
