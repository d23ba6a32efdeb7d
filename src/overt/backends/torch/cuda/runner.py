"""Runs jobs on an executor. Each has a slot table of its own, and pages of the one KV cache."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from overt.backends.engine.arrays import Ints
from overt.backends.engine.runner import BatchLimits, ModelStep
from overt.backends.torch.cuda.arrays import TritonArrays
from overt.backends.torch.cuda.device import working_on
from overt.backends.torch.cuda.executor import SPARE_SLOT, Executor

_PAGE = 64
"""Slots that a job takes at a time. The first page holds the spare slot, and no job gets it."""


class SharedExecutor:
    """An executor for any number of jobs and threads, which take turns at steps under `lock`."""

    def __init__(self, executor: Executor, lock: AbstractContextManager[Any]) -> None:
        self.executor = executor
        self.arrays = TritonArrays()
        self.free_pages: Ints = np.arange(1, executor.slots // _PAGE)
        self.runners: list[CudaRunner] = []
        self.slots = len(self.free_pages) * _PAGE
        self._lock = lock
        self._closing = False
        self._stream = self._current_stream()

    def limits(self, batch_size: int | None) -> BatchLimits:
        tokens = self.executor.sizes[-1]
        rows = min(batch_size or tokens, tokens)
        # Up to about 200 tokens, a step only waits for the weights. Past that, drafts cost in full.
        return BatchLimits(
            *(rows, rows, tokens, self.slots),
            step_cost=128,
            draft_rows=32,
            keys_per_token=2048,
            fixed=True,
            asynchronous=True,
            table_rows=2 * tokens,
        )

    @contextmanager
    def runner(self) -> Iterator["CudaRunner"]:
        """A runner for one job. Its pages go back when the job ends."""
        runner = CudaRunner(self)
        with self._lock:
            self.runners.append(runner)
        try:
            yield runner
        finally:
            with self._lock:
                runner.clear()
                self.runners.remove(runner)
                if self._closing:
                    self.close()

    def close(self) -> None:
        """Free the executor's memory after the last job, even if a traceback still holds it."""
        with self._lock:
            self._closing = True
            if not self.runners:
                self.executor.release()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the executor. A thread with another stream first waits for the last step."""
        with self._lock, working_on(self.executor.device):
            if (stream := self._current_stream()) != self._stream:
                stream.wait_stream(self._stream)
                self._stream = stream
            yield

    def _current_stream(self) -> Any:
        device = self.executor.device
        return torch.cuda.current_stream(device) if device.type == "cuda" else None


class CudaRunner:
    """Follows `overt.backends.engine.runner.Runner`.

    The job numbers its slots from 0, and those numbers map to the pages that it holds.
    """

    def __init__(self, shared: SharedExecutor) -> None:
        self._shared = shared
        self._pages: Ints = np.zeros(0, np.int64)
        self._table: Tensor | None = None
        self._evicted = False

    def run(self, step: ModelStep) -> Tensor:
        with self._shared.turn():
            self._reserve(step)
            slots = self._in_cache(step.slots)
            return self._shared.executor.run(step, slots, self._updated_table(step, slots))

    def clear(self) -> None:
        with self._shared.turn():
            self._give_back()
            self._table, self._evicted = None, False

    def _give_back(self) -> None:
        self._shared.free_pages = np.concatenate([self._pages, self._shared.free_pages])
        self._pages = self._pages[:0]

    def _reserve(self, step: ModelStep) -> None:
        """Take the pages that `step` needs. If there are none, the job with the most starts anew.

        That job loses no sample: the loop computes its rows again, in a smaller batch.
        """
        shared, needed = self._shared, -(-step.cache_size // _PAGE) - len(self._pages)
        while not self._evicted and needed > len(shared.free_pages):
            # A row that runs alone cannot make do with less.
            rivals = [r for r in shared.runners if r is not self or len(step.rows) > 1]
            holders = (rival for rival in rivals if len(rival._pages))
            loser = max(holders, key=lambda holder: len(holder._pages), default=self)
            loser._give_back()
            loser._evicted = True
        if self._evicted:
            raise MemoryError("the jobs that run on this model do not fit its KV cache together")
        if needed > 0:
            self._pages = np.concatenate([self._pages, shared.free_pages[:needed]])
            shared.free_pages = shared.free_pages[needed:]

    def _in_cache(self, slots: Ints) -> Ints:
        mapped: Ints = self._pages[slots // _PAGE] * _PAGE + slots % _PAGE
        return mapped

    def _updated_table(self, step: ModelStep, slots: Ints) -> Tensor:
        table = self._table_of(*step.table.shape)
        rows = np.concatenate([step.shared[0], step.rows.repeat(step.counts)]).astype(np.int64)
        cells = rows * table.shape[1] + np.concatenate([step.shared[1], step.positions])
        parts = (*step.forks, cells, np.concatenate([self._in_cache(step.shared[2]), slots]))
        uploaded = torch.from_numpy(np.concatenate(parts, dtype=np.int64)).to(table.device)
        sources, targets, at, values = uploaded.split_with_sizes([len(part) for part in parts])
        if len(sources):
            table.index_copy_(0, targets, table.index_select(0, sources))
        table.view(-1).index_copy_(0, at, values.int())
        return table

    def _table_of(self, rows: int, width: int) -> Tensor:
        """The table, grown to this shape at least."""
        old = self._table
        if old is not None and len(old) >= rows and old.shape[1] >= width:
            return old
        had = (0, 0) if old is None else old.shape
        shape, device = (max(rows, had[0]), max(width, had[1])), self._shared.executor.device
        self._table = torch.full(shape, SPARE_SLOT, dtype=torch.int32, device=device)
        if old is not None:
            self._table[: had[0], : had[1]] = old
        return self._table
