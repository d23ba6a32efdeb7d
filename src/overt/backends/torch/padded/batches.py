"""The general path: `generate` runs the model in padded batches, and our decoder picks each token.

So it serves any architecture, with the fast path's logits processors and random numbers.
"""

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor

from overt.backends.engine.decoder import Decoder, Row
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.protocol import Job
from overt.backends.torch.memory import limits_for
from overt.backends.torch.padded.generate import PaddedModel, forcing
from overt.records import Completion, Request

_log = logging.getLogger(__name__)


class GeneralPath:
    """One job on the general path."""

    def __init__(self, padded: PaddedModel, job: Job, decoder: Decoder) -> None:
        self._padded = padded
        self._job = job
        self._decoder = decoder
        limits = limits_for(padded.model, job.decoding.batch_size)
        self._most_tokens = limits.slots
        # A batch lasts as long as its longest row, so a very wide one wastes more than it gains.
        self._most_rows = min(limits.rows, job.decoding.batch_size or limits.enough_rows // 2)
        if job.config.guidance_scale != 1:  # transformers guides only one row at a time.
            self._most_rows = 1
        self._waiting: deque[Row] = deque()

    def run(self, lock: AbstractContextManager[Any]) -> Generator[Completion, None, None]:
        requests = iter(self._job.requests)
        settings = {"guidance_scale": self._job.config.guidance_scale}
        while True:
            yield from self._admit(requests)
            if not self._waiting:
                return
            batch = _Batch(self._take(), self._decoder)
            prompts = [row.prompt for row in batch.rows]
            try:
                with lock:
                    self._padded.generate(prompts, settings, batch.on_scores, batch.has_ended)
            except Exception as error:
                yield from batch.finished
                if not is_out_of_memory(error):
                    raise
                self._shrink(batch, error)
            else:
                yield from batch.finished

    def _admit(self, requests: Iterator[Request]) -> Iterator[Completion]:
        # Rows cannot fork here, so only greedy samples share one.
        share = self._job.decoding.share_rows and not self._job.config.do_sample
        while len(self._waiting) < self._most_rows and (request := next(requests, None)):
            started = self._decoder.start(request, share=share)
            self._waiting += started.rows
            yield from started.finished

    def _take(self) -> list[Row]:
        """The next batch: the oldest waiting row, and those that can run with it."""
        rows = [self._waiting.popleft()]
        for row in list(self._waiting):
            if len(rows) < self._most_rows and self._fit_together([*rows, row]):
                self._waiting.remove(row)
                rows.append(row)
        return rows

    def _fit_together(self, rows: Sequence[Row]) -> bool:
        lengths = {len(row.prompt.ids) for row in rows}
        room = max(row.prompt.room for row in rows)
        # Rows that have ended are still computed, and must not run past the model's positions.
        end = max(len(row.prompt.start) for row in rows) + room
        return (
            (self._padded.pads or len(lengths) == 1)
            and end <= (self._padded.context or end)
            and (max(lengths) + room) * len(rows) <= self._most_tokens
        )

    def _shrink(self, batch: "_Batch", error: Exception) -> None:
        if len(batch.rows) == 1:
            raise no_memory(error) from error
        _log.warning("out of memory; going on with a smaller batch, which changes no sample")
        self._most_rows = len(batch.rows) // 2
        self._waiting.extendleft(reversed(batch.running.values()))


class _Batch:
    """Chooses the tokens of one `generate` call.

    A row that is retried after running out of memory is first forced through the tokens it has.
    """

    def __init__(self, rows: list[Row], decoder: Decoder) -> None:
        self.rows = rows
        self.running = dict(enumerate(rows))
        self.finished: list[Completion] = []
        self._decoder = decoder
        self._step = 0

    def on_scores(self, _: Tensor, scores: Tensor) -> Tensor:
        due = [at for at, row in self.running.items() if row.generated == self._step]
        steps = self._decoder.step(scores[due], [self.rows[at] for at in due])
        for at, step in zip(due, steps, strict=True):
            self.finished += step.finished
            if not step.rows:
                del self.running[at]
        self._step += 1
        tokens = [row.tokens[: len(row.prompt.start) + self._step][-1] for row in self.rows]
        return forcing(scores, tokens)

    def has_ended(self, _: Tensor) -> list[bool]:
        return [not self.running] * len(self.rows)
