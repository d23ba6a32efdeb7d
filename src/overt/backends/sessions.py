"""A session for backends that compute in this process, and a closed job on any session."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from typing import TypeAlias

from overt.backends.interface import Backend, Job, Session, futures_for
from overt.records import Completion, Request, SampleId

Computation: TypeAlias = Generator[list[Completion], None, None]
"""Yields after each piece of work the samples that it has ended. It ends when nothing is left."""

_SAMPLES_AHEAD = 8192
"""More than any batch holds, so that a batch never depends on when its requests were sent."""


class LocalSession:
    """Follows `Session`. `compute` takes requests from a queue, which may grow while it runs."""

    def __init__(self, compute: Callable[[deque[Request]], Computation]) -> None:
        self._compute = compute
        self._waiting: deque[Request] = deque()
        self._futures: dict[SampleId, Future[Completion]] = {}
        self._running: Computation | None = None
        self._has_abandoned = False
        self._queueing = threading.Lock()

    @property
    def has_room(self) -> bool:
        return len(self._futures) < _SAMPLES_AHEAD or not self._waiting

    def submit(self, request: Request) -> list[Future[Completion]]:
        futures = futures_for(request)
        self._futures |= futures
        # A later turn goes first, while the start of its conversation is still in the KV cache.
        with self._queueing:
            (self._waiting.appendleft if request.turn > 1 else self._waiting.append)(request)
        if request.abandoned:
            request.abandoned.add_done_callback(self._note_abandoned)
        return list(futures.values())

    def advance(self) -> bool:
        if self._has_abandoned:
            self._drop_abandoned()
        if self._running is None:
            if not self._waiting:
                return False
            self._running = self._compute(self._waiting)
        ended = next(self._running, None)
        if ended is None:
            self._running = None
        for completion in ended or ():
            future = self._futures.pop(completion.id)
            if future.set_running_or_notify_cancel():  # Its caller may have cancelled it.
                future.set_result(completion)
        return True

    def abandon(self) -> None:
        if self._running:
            self._running.close()

    def _note_abandoned(self, _: object) -> None:
        """Only sets a flag, since any thread may call it."""
        self._has_abandoned = True

    def _drop_abandoned(self) -> None:
        """Cancel the samples that have not begun. The computation ends those that have."""
        self._has_abandoned = False
        with self._queueing:
            dropped = list(filter(is_abandoned, self._waiting))
            for request in dropped:
                self._waiting.remove(request)
        for request in dropped:
            for number in request.samples:
                future = self._futures.pop(SampleId(request.task, request.problem_id, number))
                future.cancel()
                future.set_running_or_notify_cancel()


def is_abandoned(request: Request) -> bool:
    return request.abandoned is not None and request.abandoned.done()


@contextmanager
def local_session(compute: Callable[[deque[Request]], Computation]) -> Iterator[Session]:
    """Leaving it finishes what was submitted, unless the cause is an error."""
    session = LocalSession(compute)
    try:
        yield session
        while session.advance():
            pass
    finally:
        session.abandon()


def take_request(waiting: deque[Request], most_samples: int | None = None) -> Request:
    """The first request in `waiting`. Its samples beyond `most_samples` stay there."""
    request = waiting.popleft()
    if most_samples and len(request.samples) > most_samples:
        waiting.appendleft(replace(request, samples=request.samples[most_samples:]))
        return replace(request, samples=request.samples[:most_samples])
    return request


def generate(
    backend: Backend, job: Job, requests: Iterable[Request]
) -> Generator[Completion, None, None]:
    """Yield each sample as it ends. After a fault, yield those that did end, and then raise."""
    ended: SimpleQueue[Future[Completion]] = SimpleQueue()
    with backend.session(job) as session:
        futures = [future for request in requests for future in session.submit(request)]
        for future in futures:
            future.add_done_callback(ended.put)
        for _ in futures:
            while ended.empty() and session.advance():
                pass
            future = ended.get()
            if not future.cancelled() and future.exception() is None:
                yield future.result()
