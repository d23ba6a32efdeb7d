"""A server's session: keeps a bounded number of requests in flight, and ends if all fail."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Self, TypeAlias

from overt.backends.interface import SamplesLeft, futures_for
from overt.backends.servers.connection import RequestFailed
from overt.errors import ServerError
from overt.records import Completion, Request

logger = logging.getLogger(__name__)

Complete: TypeAlias = Callable[[Request, int, threading.Event], Completion]
"""Gets one sample of a request from the server. The event says that the session is over."""

_FAILURES_OF_A_PROBLEM = 3
_PROBLEMS_FAILING_IN_A_ROW = 10


class Failures:
    """Counts failed requests, to skip a bad prompt but end the session if all prompts fail."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.ended = threading.Event()
        self._count = 0
        self._of_problem: Counter[tuple[str, str]] = Counter()
        self._in_a_row: set[tuple[str, str]] = set()

    def skips(self, request: Request) -> bool:
        failed = self._of_problem[request.task, request.problem_id]
        return failed >= _FAILURES_OF_A_PROBLEM or self.ended.is_set()

    def note_success(self, request: Request) -> None:
        self._of_problem.pop((request.task, request.problem_id), None)
        self._in_a_row.clear()

    def note_failure(self, request: Request, error: Exception) -> None:
        if self.ended.is_set():
            return
        problem = request.task, request.problem_id
        self._of_problem[problem] += 1
        self._in_a_row.add(problem)
        self._count += 1
        self.error = error
        fatal = isinstance(error, RequestFailed) and error.fatal
        if fatal or not isinstance(error, ServerError):
            self.ended.set()
            return
        if self._of_problem[problem] == 1:
            logger.warning("no answer for problem %s: %s", request.problem_id, error.message)
        if len(self._in_a_row) >= _PROBLEMS_FAILING_IN_A_ROW:
            self.ended.set()
        count = f"{self._count} requests failed; the last: " if self._count > 1 else ""
        kind = ServerError if self.ended.is_set() else SamplesLeft
        self.error = kind(count + error.message, error.hint)


class ServerSession:
    """Follows `Session`. Up to `limit` threads each ask for one sample at a time."""

    def __init__(self, complete: Complete, limit: int) -> None:
        self.failures = Failures()
        self._complete, self._limit = complete, limit
        self._waiting: SimpleQueue[tuple[Request, int, Future[Completion]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unanswered = 0

    @property
    def has_room(self) -> bool:
        return self._unanswered < 2 * self._limit and not self.failures.ended.is_set()

    def submit(self, request: Request) -> list[Future[Completion]]:
        futures = futures_for(request)
        with self._lock:
            self._unanswered += len(futures)
            for sample, future in futures.items():
                self._waiting.put((request, sample.sample, future))
            while self._threads < min(self._unanswered, self._limit):
                # Unlike a pool's threads, a daemon does not hold up the exit after Ctrl-C.
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
        return list(futures.values())

    def advance(self) -> bool:
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """End the threads, and raise if any request got no answer."""
        self.failures.ended.set()
        for _thread in range(self._threads):
            self._waiting.put(None)
        if self.failures.error and error_type is None:
            raise self.failures.error

    def _work(self) -> None:
        while wanted := self._waiting.get():
            request, sample, future = wanted
            answer = None if self.failures.skips(request) else self._ask(request, sample)
            with self._lock:
                self._unanswered -= 1
            if answer is None:
                future.cancel()
            elif isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)

    def _ask(self, request: Request, sample: int) -> Completion | Exception:
        try:
            completion = self._complete(request, sample, self.failures.ended)
        except Exception as error:
            with self._lock:
                self.failures.note_failure(request, error)
            return error
        with self._lock:
            self.failures.note_success(request)
        return completion
