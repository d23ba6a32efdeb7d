"""Decodes batches whose rows all stand at the same position, as KerasHub's cache demands."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from overt.backends.engine.decoder import Decoder, Row
from overt.backends.protocol import Job
from overt.records import Completion, Request

if TYPE_CHECKING:
    from overt.backends.keras.network import Network


def decode(network: "Network", decoder: Decoder, job: Job, most_rows: int) -> Iterator[Completion]:
    """All completions of `job`, computing at most `most_rows` rows at once."""
    share = job.decoding.share_rows
    # Greedy samples that share a row never fork.
    one_row = share and not job.config.do_sample
    batch: list[Row] = []
    reserved = 0
    for request in job.requests if one_row else _in_pieces(job.requests, most_rows):
        started = decoder.start(request, share=share)
        rows = started.rows
        yield from started.finished
        needed = len(rows) if one_row else sum(len(row.seeds) for row in rows)
        if reserved + needed > most_rows:
            yield from _decode_batch(network, decoder, batch)
            batch, reserved = [], 0
        batch += rows
        reserved += needed
        if reserved == most_rows:
            yield from _decode_batch(network, decoder, batch)
            batch, reserved = [], 0
    if batch:
        yield from _decode_batch(network, decoder, batch)


def _in_pieces(requests: Iterable[Request], most_samples: int) -> Iterator[Request]:
    for request in requests:
        for start in range(0, len(request.samples), most_samples):
            yield replace(request, samples=request.samples[start : start + most_samples])


def _decode_batch(
    network: "Network", decoder: Decoder, rows: Sequence[Row]
) -> Iterator[Completion]:
    """Prefill to the shortest prompt's length. Longer prompts are then fed a token per step."""
    position = min(len(row.tokens) for row in rows) - 1
    starts = [tuple(row.tokens[:position]) for row in rows]
    distinct = list(dict.fromkeys(starts))
    cache = network.join([network.prefill(start) for start in distinct])
    parents = [distinct.index(start) for start in starts]
    while rows:
        tokens = [row.tokens[position] for row in rows]
        logits, cache = network.step(tokens, network.select(cache, parents), position)
        position += 1
        due = [at for at, row in enumerate(rows) if len(row.tokens) == position]
        steps = decoder.step(logits[due], [rows[at] for at in due]) if due else []
        children = {at: step.rows for at, step in zip(due, steps, strict=True)}
        going_on = [(at, child) for at, row in enumerate(rows) for child in children.get(at, [row])]
        parents, rows = [at for at, _ in going_on], [child for _, child in going_on]
        for step in steps:
            yield from step.finished
