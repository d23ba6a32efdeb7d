"""Keeps a backend's sessions open for the endpoint, one for each set of settings in use."""

import logging
import threading
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue

from overt.backends.interface import Backend, Job, Session
from overt.errors import MachineError
from overt.records import Completion, Request

log = logging.getLogger(__name__)

_IDLE_SESSIONS_OF_A_SERVER = 16


@dataclass
class _OpenSession:
    session: Session
    closing: ExitStack
    answers: set[Future[Completion]] = field(default_factory=set)


class Batches:
    """Takes requests from any thread. A thread of its own does a local backend's computing."""

    def __init__(self, backend: Backend, *, is_served: bool) -> None:
        self._backend, self._is_served = backend, is_served
        self._open: dict[Hashable, _OpenSession] = {}
        self._arrivals: SimpleQueue[tuple[Hashable, Job, Request, Future[Completion]] | None]
        self._arrivals = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, key: Hashable, job: Job, request: Request) -> Future[Completion]:
        """Ask for the request's one sample. It joins the open session of `key`, if there is one."""
        answer: Future[Completion] = Future()
        answer.set_running_or_notify_cancel()
        self._arrivals.put((key, job, request, answer))
        return answer

    def close(self) -> None:
        self._arrivals.put(None)
        self._thread.join()

    def _work(self) -> None:
        is_busy = False
        while True:
            while not is_busy or not self._arrivals.empty():
                if (arrival := self._arrivals.get()) is None:
                    for key in list(self._open):
                        self._abort(key, MachineError("the endpoint was stopped"))
                    return
                self._admit(*arrival)
                is_busy = True
            is_busy = sum(map(self._advance, list(self._open))) > 0

    def _admit(self, key: Hashable, job: Job, request: Request, answer: Future[Completion]) -> None:
        try:
            if not self._is_served:  # An error inside the batch would end all of its requests.
                self._backend.render(request.prompt, job.config, job.decoding, request.tools)
            batch = self._open.get(key) or self._begin(key, job)
            [sample] = batch.session.submit(request)
        except Exception as error:
            answer.set_exception(error)
            return
        batch.answers.add(answer)
        sample.add_done_callback(partial(_pass_on, batch, answer))

    def _begin(self, key: Hashable, job: Job) -> _OpenSession:
        """Open a session. A local one that is idle gives way, since it holds a KV cache."""
        idle = [other for other, batch in self._open.items() if not batch.answers]
        for other in idle[:-_IDLE_SESSIONS_OF_A_SERVER] if self._is_served else idle:
            self._open.pop(other).closing.close()
        closing = ExitStack()
        self._open[key] = _OpenSession(closing.enter_context(self._backend.session(job)), closing)
        return self._open[key]

    def _advance(self, key: Hashable) -> bool:
        try:
            return self._open[key].session.advance()
        except Exception as error:
            # No request may be waiting to hear why a started server has ended.
            log.warning("%s", self._abort(key, error))
            return False

    def _abort(self, key: Hashable, error: Exception) -> Exception:
        """Fail the session's requests, and return the error that they get."""
        batch = self._open.pop(key)
        try:
            with batch.closing:
                raise error
        except Exception as explained:  # A started server adds its own last error.
            error = explained
        for answer in list(batch.answers):
            _settle(batch, answer, error)
        return error


def _pass_on(batch: _OpenSession, answer: Future[Completion], sample: Future[Completion]) -> None:
    dropped = sample.cancelled() and MachineError("the request was given up")
    _settle(batch, answer, dropped or sample.exception() or sample.result())


def _settle(
    batch: _OpenSession, answer: Future[Completion], end: Completion | BaseException
) -> None:
    try:
        batch.answers.remove(answer)
    except KeyError:  # Another thread came first.
        return
    if isinstance(end, Completion):
        answer.set_result(end)
    else:
        answer.set_exception(end)
