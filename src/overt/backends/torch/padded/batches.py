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
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.interface import Job
from overt.backends.sessions import Computation
from overt.backends.torch.memory import limits_for
from overt.backends.torch.padded.generate import PaddedModel, forcing
from overt.errors import ConfigError
from overt.records import Request


class GeneralPath:
    """One job on the general path."""

    def __init__(self, padded: PaddedModel, job: Job, decoder: Decoder) -> None:
        self._padded = padded
        self._job = job
        self._decoder = decoder
        limits = limits_for(padded.model, job.decoding.batch_size)
        self._most_tokens = limits.slots
        self._most_rows = limits.rows
        if padded.model.device.type == "cpu" and not job.decoding.batch_size:
            # A batch lasts as long as its longest row, and a CPU pays for each row that has ended.
            self._most_rows = min(limits.rows, limits.enough_rows // 2)
        if job.config.guidance_scale != 1:  # transformers guides only one row at a time.
            self._most_rows = 1
            if job.logprobs:
                raise ConfigError(
                    "logprobs come from the raw logits, which guidance_scale replaces",
                    "set guidance_scale to 1, or do without logprobs",
                )
        self._waiting: list[int] = []

    def run(self, lock: AbstractContextManager[Any], requests: deque[Request]) -> Computation:
        decoder = self._decoder
        settings = {"guidance_scale": self._job.config.guidance_scale}
        while True:
            self._admit(requests)
            if not self._waiting:
                yield decoder.take_finished()
                return
            batch = _Batch(np.array(self._take()), decoder)
            prompts = [decoder.rows.owners[row].prompt for row in batch.rows.tolist()]
            try:
                with lock:
                    self._padded.generate(prompts, settings, batch.on_scores, batch.has_ended)
            except Exception as error:
                yield decoder.take_finished()
                if not is_out_of_memory(error):
                    raise
                self._shrink(batch, error)
            else:
                yield decoder.take_finished()

    def _admit(self, requests: deque[Request]) -> None:
        # Rows cannot fork here, so only greedy samples share one.
        share = self._job.decoding.share_rows and not self._job.config.do_sample
        while len(self._waiting) < self._most_rows and requests:
            self._waiting += self._decoder.start(requests.popleft(), share=share).tolist()

    def _take(self) -> list[int]:
        """The next batch: the oldest waiting row, and those that can run with it."""
        padded, waiting, self._waiting = self._padded, self._waiting, []
        rows: list[int] = []
        most = (0, 0, 0)
        for row in waiting:
            prompt = self._decoder.rows.owners[row].prompt
            ids, start, room = map(max, most, (len(prompt.ids), len(prompt.start), prompt.room))
            fits = (
                len(rows) < self._most_rows
                and (padded.pads or len(prompt.ids) == most[0])
                # Rows that have ended are still computed, and must stay within the positions.
                and start + room <= (padded.context or start + room)
                and (ids + room) * (len(rows) + 1) <= self._most_tokens
            )
            if fits or not rows:
                rows.append(row)
                most = ids, start, room
            else:
                self._waiting.append(row)
        return rows

    def _shrink(self, batch: "_Batch", error: Exception) -> None:
        if len(batch.rows) == 1:
            raise no_memory(error) from error
        warn_of_smaller_batch(invariant=False)
        self._most_rows = len(batch.rows) // 2
        self._waiting[:0] = batch.rows[batch.running].tolist()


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

    def has_ended(self, _: Tensor) -> bool:
        return not self.running.any()
