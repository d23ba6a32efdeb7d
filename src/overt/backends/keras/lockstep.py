"""Decodes batches whose rows all stand at the same position, as KerasHub's cache demands."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from overt.backends.engine.decoder import Advance, Decoder
from overt.backends.interface import Job
from overt.backends.sessions import Computation, take_request
from overt.records import Request

if TYPE_CHECKING:
    from overt.backends.keras.network import Network


def decode(
    network: "Network", decoder: Decoder, job: Job, waiting: deque[Request], most_rows: int
) -> Computation:
    """Run the `waiting` requests, computing at most `most_rows` rows at once."""
    batch: list[int] = []
    reserved = 0
    while waiting:
        request = take_request(waiting, None if decoder.one_row else most_rows)
        rows = decoder.start(request, share=job.decoding.share_rows).tolist()
        yield decoder.take_finished()
        needed = len(request.samples) if rows and not decoder.one_row else len(rows)
        if reserved + needed > most_rows:
            yield from _decode_batch(network, decoder, batch)
            batch, reserved = [], 0
        batch += rows
        reserved += needed
    if batch:
        yield from _decode_batch(network, decoder, batch)


def _decode_batch(network: "Network", decoder: Decoder, batch: list[int]) -> Computation:
    """Prefill to the shortest prompt's length. Longer prompts are then fed a token per step."""
    state, rows = decoder.rows, np.array(batch)
    position = int(state.length[rows].min()) - 1
    starts = [tuple(start) for start in state.tokens[rows, :position].tolist()]
    distinct = list(dict.fromkeys(starts))
    cache = network.join([network.prefill(start) for start in distinct])
    parents = [distinct.index(start) for start in starts]
    while len(rows):
        tokens = state.tokens[rows, position].tolist()
        logits, cache = network.step(tokens, network.select(cache, parents), position)
        position += 1
        due = np.flatnonzero(state.length[rows] == position)
        advance = decoder.step(logits[due], rows[due]) if len(due) else Advance([], [])
        places = {row: at for at, row in enumerate(rows.tolist())}
        places |= {child: places[parent] for parent, child in advance.forks}
        rows = advance.going_on(rows)
        for row in decoder.end_abandoned(rows):
            state.free(row)
            rows = rows[rows != row]
        parents = [places[row] for row in rows.tolist()]
        yield decoder.take_finished()
