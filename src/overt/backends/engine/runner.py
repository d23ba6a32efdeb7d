"""What the decoding loop asks of the code that runs a model: a step in, logits out."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from overt.backends.engine.arrays import Ints, Scores, spans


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
    """Most tokens in the KV cache. A row that runs alone may exceed it, unless it is `fixed`."""
    step_cost: int
    """A step's fixed cost, in tokens. The higher, the longer the drafts; 0 means no drafts."""
    draft_rows: int = 192
    """A step with more rows than this has no drafts, since drafting runs Python for each row."""
    keys_per_token: float = math.inf
    """Reading this many keys of its row costs as much as computing a token does."""
    fixed: bool = False
    """Whether the KV cache is allocated once. A row that outgrows it is then given up."""
    asynchronous: bool = False
    """Whether the runner returns before the device is done, so that the host can work meanwhile."""
    table_rows: int | None = None
    """Rows of the slot table. Samples start only if each could fork into its own row."""
    slots_for_conversations: int = 0
    """`slots` may rise to this, so that long conversations stay in the prefix cache."""


class ModelStep(NamedTuple):
    """One forward pass, as flat arrays. Its tokens come in segments, one for each row that runs.

    The slot table says which slot of the KV cache holds each position of each row. A runner on the
    host reads `table`. One with a table of its own keeps that up to date, in this order:

        own[forks[1]] = own[forks[0]]  # Reads every source before it writes a target.
        own[shared[0], shared[1]] = shared[2]
        own[rows.repeat(counts), positions] = slots

    A token attends to its row's positions up to its own. Another segment of the same step may fill
    some of those slots, so each layer writes all keys and values before it reads any.
    """

    tokens: Ints
    """[tokens]"""
    positions: Ints
    """[tokens], consecutive within a segment."""
    slots: Ints
    """[tokens]: where each token's key and value go."""
    rows: Ints
    """[segments]: each segment's row of the slot table."""
    counts: Ints
    """[segments]: how many tokens each segment has."""
    logits: Ints
    """Which of `tokens` need logits, ascending. Empty if the step only prefills."""
    forks: Ints
    """[2, forks]: source rows and target rows. The targets need not run in this step."""
    shared: Ints
    """[3, cells]: rows, positions and slots that a fork could not copy, as they are too new."""
    table: Ints
    """[rows, positions]: the host's table, with this step in it. It grows by doubling."""
    cache_size: int
    """Every slot in use is below this number."""
    most_slots: int
    """A KV cache that grows should not reserve more slots than this."""

    @classmethod
    def of(cls, table: Ints, starts: list[int], tokens: list[list[int]]) -> "ModelStep":
        """A step for checking a runner, with logits for every token.

        Row `i` of `table` gets `tokens[i]`, from position `starts[i]` on.
        """
        rows, counts = np.arange(len(tokens)), np.array([len(row) for row in tokens])
        positions, slots = spans(np.array(starts), counts), int(table.max()) + 1
        before = rows.repeat(starts), spans(np.zeros_like(rows), np.array(starts))
        return cls(
            np.concatenate(tokens),
            positions,
            table[rows.repeat(counts), positions],
            rows,
            counts,
            logits=np.arange(len(positions)),
            forks=np.zeros((2, 0), np.int64),
            shared=np.stack([*before, table[before]]),
            table=table,
            cache_size=slots,
            most_slots=slots,
        )


class Runner(Protocol):
    """Runs a model's forward passes for one job at a time, with a KV cache of its own."""

    def run(self, step: ModelStep) -> Scores:
        """The logits that `step` asks for, in any float type. The device may still be at work.

        The loop may change them, and is done with them before the next call.
        """

    def clear(self) -> None:
        """Free what can be freed, after running out of memory. Every row then starts anew."""
