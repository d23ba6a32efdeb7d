"""A server's session: keeps a bounded number of requests in flight, and ends if all fail."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import NamedTuple, Self, TypeAlias

from overt.backends.interface import SamplesLeft, futures_for
from overt.backends.servers.callers import Caller
from overt.backends.servers.connection import RequestFailed
from overt.errors import ServerError
from overt.records import Completion, Request

logger = logging.getLogger(__name__)

Complete: TypeAlias = Callable[[int, Caller], Completion]
"""Gets the sample of one request that has this number from the server."""

_FAILURES_OF_A_PROBLEM = 3
_PROBLEMS_FAILING_IN_A_ROW = 10


class Failures:
    """Counts failed requests, to skip a bad prompt but end the session if all prompts fail."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.ended: Future[None] = Future()
        self._count = 0
        self._of_problem: Counter[tuple[str, str]] = Counter()
        self._in_a_row: set[tuple[str, str]] = set()

    def end(self) -> None:
        with suppress(InvalidStateError):
            self.ended.set_result(None)

    def skips(self, request: Request) -> bool:
        failed = self._of_problem[request.task, request.problem_id]
        return failed >= _FAILURES_OF_A_PROBLEM or self.ended.done()

    def note_success(self, request: Request) -> None:
        self._of_problem.pop((request.task, request.problem_id), None)
        self._in_a_row.clear()

    def note_failure(self, request: Request, error: Exception) -> None:
        if self.ended.done():
            return
        problem = request.task, request.problem_id
        self._of_problem[problem] += 1
        self._in_a_row.add(problem)
        self._count += 1
        self.error = error
        fatal = isinstance(error, RequestFailed) and error.fatal
        if fatal or not isinstance(error, ServerError):
            self.end()
            return
        if self._of_problem[problem] == 1:
            logger.warning("no answer for problem %s: %s", request.problem_id, error.message)
        if len(self._in_a_row) >= _PROBLEMS_FAILING_IN_A_ROW:
            self.end()
        several = f"{self._count} requests failed; the last: " if self._count > 1 else ""
        kind = ServerError if self.ended.done() else SamplesLeft
        self.error = kind(several + error.message, error.hint)


class _Unrelated(Failures):
    """Counts nothing, as one caller's failure says nothing of another's request."""

    def end(self) -> None:
        """What was submitted is still answered, as its callers wait for it."""

    def note_failure(self, request: Request, error: Exception) -> None:
        pass


class _Wanted(NamedTuple):
    request: Request
    complete: Complete
    sample: int
    future: Future[Completion]


class ServerSession:
    """Follows `Session`. Up to `limit` threads each ask for one sample at a time."""

    def __init__(
        self, prepare: Callable[[Request], Complete], limit: int, *, has_many_callers: bool
    ) -> None:
        self._failures = _Unrelated() if has_many_callers else Failures()
        self._prepare, self._limit = prepare, limit
        # The queue holds only numbers, so that an abandoned request is freed before its turn.
        self._waiting: dict[int, _Wanted] = {}
        self._queue: SimpleQueue[int | None] = SimpleQueue()
        self._tickets = count(1)
        self._lock = threading.Lock()
        self._threads = self._in_progress = 0

    @property
    def has_room(self) -> bool:
        return self._unanswered < 2 * self._limit and not self._failures.ended.done()

    def submit(self, request: Request) -> list[Future[Completion]]:
        complete, futures = self._prepare(request), {}
        with self._lock:
            for sample, future in futures_for(request).items():
                ticket = next(self._tickets)
                futures[ticket] = future
                self._waiting[ticket] = _Wanted(request, complete, sample.sample, future)
                self._queue.put(ticket)
            while self._threads < min(self._unanswered, self._limit):
                # Unlike a pool's threads, a daemon does not hold up the exit after Ctrl-C.
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
        if request.abandoned:
            request.abandoned.add_done_callback(lambda _: self._withdraw(futures))
        return list(futures.values())

    def advance(self) -> bool:
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """End the threads, and raise if any request got no answer."""
        self._failures.end()
        for _thread in range(self._threads):
            self._queue.put(None)
        if self._failures.error and error_type is None:
            raise self._failures.error

    @property
    def _unanswered(self) -> int:
        return len(self._waiting) + self._in_progress

    def _withdraw(self, futures: dict[int, Future[Completion]]) -> None:
        for ticket, future in futures.items():
            with self._lock:
                self._waiting.pop(ticket, None)
            future.cancel()

    def _work(self) -> None:
        while ticket := self._queue.get():
            self._answer(ticket)

    def _answer(self, ticket: int) -> None:
        with self._lock:
            if (wanted := self._waiting.pop(ticket, None)) is None:
                return
            self._in_progress += 1
        answer = self._ask(wanted)
        with self._lock:
            self._in_progress -= 1
        with suppress(InvalidStateError):  # It has been withdrawn.
            if answer is None:
                wanted.future.cancel()
            elif isinstance(answer, Exception):
                wanted.future.set_exception(answer)
            else:
                wanted.future.set_result(answer)

    def _ask(self, wanted: _Wanted) -> Completion | Exception | None:
        request = wanted.request
        caller = Caller(request.abandoned, self._failures.ended)
        if caller.has_left or self._failures.skips(request):
            return None
        try:
            completion = wanted.complete(wanted.sample, caller)
        except Exception as error:
            if caller.has_left:
                return None
            with self._lock:
                self._failures.note_failure(request, error)
            return error
        with self._lock:
            self._failures.note_success(request)
        return completion
