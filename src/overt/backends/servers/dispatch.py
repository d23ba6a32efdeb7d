"""Keeps a bounded number of requests in flight, and decides when failures end a job."""

import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias

from overt.backends.interface import SamplesLeft
from overt.backends.servers.connection import RequestFailed
from overt.errors import ServerError
from overt.records import Completion, Request

logger = logging.getLogger(__name__)

Complete: TypeAlias = Callable[[Request, int, threading.Event], Completion]
"""Gets one sample of a request from the server. The event says that the job is over."""

_FAILURES_OF_A_PROBLEM = 3
_PROBLEMS_FAILING_IN_A_ROW = 10


class Failures:
    """Counts failed requests, to skip a bad prompt but end the job if all prompts fail."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.ended = threading.Event()
        self._count = 0
        self._of_problem: Counter[tuple[str, str]] = Counter()
        self._in_a_row: set[tuple[str, str]] = set()

    def skips(self, request: Request) -> bool:
        return self._of_problem[request.task, request.problem_id] >= _FAILURES_OF_A_PROBLEM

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


def dispatch(
    requests: Iterable[Request], complete: Complete, limit: int
) -> Generator[Completion, None, None]:
    """Yield each sample that the server gave, and then raise if any is missing."""
    results: queue.SimpleQueue[tuple[Request, Completion | Exception]] = queue.SimpleQueue()
    waiting: queue.SimpleQueue[tuple[Request, int] | None] = queue.SimpleQueue()
    failures = Failures()

    def work() -> None:
        while one := waiting.get():
            try:
                results.put((one[0], complete(*one, failures.ended)))
            except Exception as error:
                results.put((one[0], error))

    wanted = ((r, sample) for r in requests for sample in r.samples if not failures.skips(r))
    in_flight = workers = 0
    try:
        while True:
            while in_flight < limit and not failures.ended.is_set() and (one := next(wanted, None)):
                waiting.put(one)
                in_flight += 1
                if workers < in_flight:
                    # Unlike a pool's threads, a daemon does not hold up the exit after Ctrl-C.
                    threading.Thread(target=work, daemon=True).start()
                    workers += 1
            if not in_flight:
                break
            request, result = results.get()
            in_flight -= 1
            if isinstance(result, Exception):
                failures.note_failure(request, result)
            else:
                failures.note_success(request)
                yield result
    finally:
        failures.ended.set()
        for _ in range(workers):
            waiting.put(None)
    if failures.error:
        raise failures.error
