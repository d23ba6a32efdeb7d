"""The general path: `generate` runs the model in padded batches, and our decoder picks each token.

So it serves any architecture, with the fast path's logits processors and random numbers.
"""

from collections import deque
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from torch import Tensor

from overt.backends.engine.arrays import Ints
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.loop import warn_of_smaller_batch
from overt.backends.engine.tokenizer import Encoded
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.interface import Job
from overt.backends.sessions import Computation
from overt.backends.torch.memory import limits_for
from overt.backends.torch.padded.generate import PaddedModel, forcing
from overt.errors import ConfigError
from overt.records import Request


def decode_padded(
    padded: PaddedModel,
    job: Job,
    decoder: Decoder,
    lock: AbstractContextManager[Any],
    requests: deque[Request],
) -> Computation:
    """Run the `requests`, one call of `generate` after another."""
    limits = limits_for(padded.model, job.decoding.batch_size)
    most_rows = limits.rows
    if padded.model.device.type == "cpu" and not job.decoding.batch_size:
        # A batch lasts as long as its longest row, and a CPU pays for each row that has ended.
        most_rows = min(limits.rows, limits.enough_rows // 2)
    if job.config.guidance_scale != 1:  # transformers guides only one row at a time.
        most_rows = 1
        if job.logprobs:
            raise ConfigError(
                "logprobs come from the raw logits, which guidance_scale replaces",
                "set guidance_scale to 1, or do without logprobs",
            )
    settings = {"guidance_scale": job.config.guidance_scale}
    waiting: dict[int, Encoded] = {}
    while True:
        while len(waiting) < most_rows and requests:
            # Rows cannot fork here, so only greedy samples share one.
            for row in decoder.start(requests.popleft(), share=decoder.one_row).tolist():
                waiting[row] = decoder.rows.owners[row].prompt
        if abandoned := decoder.end_abandoned(waiting):
            for row in abandoned:
                del waiting[row]
                decoder.rows.free(row)
            continue
        if not waiting:
            break
        prompts = _take(waiting, padded, most_rows, limits.slots)
        batch = _Batch(np.array([*prompts]), decoder)
        try:
            with lock:
                padded.generate([*prompts.values()], settings, batch.on_scores, batch.has_ended)
        except Exception as error:
            yield decoder.take_finished()
            if not is_out_of_memory(error):
                raise
            if len(prompts) == 1:
                raise no_memory(error) from error
            warn_of_smaller_batch(invariant=False)
            most_rows = len(prompts) // 2
            waiting = {row: prompts[row] for row in batch.rows[batch.running].tolist()} | waiting
        yield decoder.take_finished()
    yield decoder.take_finished()


def _take(
    waiting: dict[int, Encoded], padded: PaddedModel, most_rows: int, most_tokens: int
) -> dict[int, Encoded]:
    """Take the next batch out of `waiting`: the oldest row, and those that can run with it."""
    batch: dict[int, Encoded] = {}
    most = (0, 0, 0)
    for row, prompt in list(waiting.items()):
        ids, start, room = map(max, most, (len(prompt.ids), len(prompt.start), prompt.room))
        fits = (
            len(batch) < most_rows
            and (padded.pads or len(prompt.ids) == most[0])
            # Rows that have ended are still computed, and must stay within the positions.
            and start + room <= (padded.context or start + room)
            and (ids + room) * (len(batch) + 1) <= most_tokens
        )
        if fits or not batch:
            batch[row], most = waiting.pop(row), (ids, start, room)
    return batch


class _Batch:
    """Chooses the tokens of one `generate` call.

    A row that is retried after running out of memory is first forced through the tokens it has.
    """

    def __init__(self, rows: Ints, decoder: Decoder) -> None:
        self.rows = rows
        self.running = np.ones(len(rows), bool)
        self._decoder = decoder
        self._positions = decoder.rows.start[rows]
        self._tokens = decoder.rows.tokens[rows, self._positions - 1].astype(np.int64)

    def on_scores(self, _: Tensor, scores: Tensor) -> Tensor:
        state, rows = self._decoder.rows, self.rows
        due = np.flatnonzero(self.running & (state.length[rows] == self._positions))
        advance = self._decoder.step(scores if len(due) == len(rows) else scores[due], rows[due])
        running = self.running = self.running & ~np.isin(rows, advance.ended)
        self._tokens[running] = state.tokens[rows[running], self._positions[running]]
        self._positions += 1
        return forcing(scores, self._tokens)

    def has_ended(self, *_: Any, **__: Any) -> bool:
        return not self.running.any()
