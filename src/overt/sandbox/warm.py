"""Keeps a scorer open between the calls of a `Sandbox` or a `Judge`, and runs programs in order."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError, Future
from functools import lru_cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from overt.errors import InputError, MachineError
from overt.records import Outcome, Program
from overt.sandbox.policy.protections import describe_gaps, gaps
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUEUED_PER_WORKER = 8
_REMEMBERED_PROGRAMS = 8192


class WarmScorer:
    """A `LocalScorer` that needs no `with`. A copy in another process starts servers of its own."""

    def __init__(self, settings: ScoreSettings, hidden: tuple[Path, ...], language: str) -> None:
        self._settings, self._hidden, self._language = settings, hidden, language
        self._closed = False
        self._open: dict[int, tuple[LocalScorer, Callable[[], object]]] = {}
        """By process id, the scorer and the function that closes it."""
        if found := gaps(self.scorer().layers):
            log.warning("%s", describe_gaps(found))

    def scorer(self) -> LocalScorer:
        """This process's scorer, which has passed its self-tests."""
        if self._closed:
            raise InputError("the sandbox has been closed", "make a new one")
        pid = os.getpid()
        if pid not in self._open:
            scorer = LocalScorer(self._settings, hidden=self._hidden).__enter__()
            close = weakref.finalize(self, _close, scorer, pid)
            try:
                scorer.check(self._language)
                self._open.setdefault(pid, (scorer, close))
            finally:
                if self._open.get(pid, [None])[0] is not scorer:  # Or another thread was first.
                    close()
        return self._open[pid][0]

    def run(self, programs: Iterable[Program], *, stop_at_failure: bool = False) -> list[Outcome]:
        """Run `programs`, of which only a few are taken ahead. On any error, end the rest."""
        scorer, settings = self.scorer(), self._settings
        if stop_at_failure:
            settings = settings.model_copy(update={"stop_at_failure": True})
        outcomes: list[Any] = []
        waiting: dict[Future[Outcome], list[int]] = {}
        finished: SimpleQueue[Future[Outcome]] = SimpleQueue()

        @lru_cache(_REMEMBERED_PROGRAMS if self._settings.share_programs else 0)
        def submit(program: Program) -> Future[Outcome]:
            future = scorer.submit(program, settings)
            waiting[future] = []
            future.add_done_callback(finished.put)
            return future

        def collect(until: int) -> None:
            while len(waiting) > until:
                future = finished.get()
                for index in waiting.pop(future):
                    outcomes[index] = future.result()

        try:
            with scorer.batch():
                for program in programs:
                    if (future := submit(program)) in waiting:
                        waiting[future].append(len(outcomes))
                    outcomes.append(None if future in waiting else future.result())
                    collect(until=_QUEUED_PER_WORKER * scorer.workers)
                collect(until=0)
        except (CancelledError, MachineError, RuntimeError):
            if self._closed:
                raise MachineError("the sandbox was closed while programs were running") from None
            raise
        return outcomes

    def close(self) -> None:
        self._closed = True
        for _, close in list(self._open.values()):
            close()

    def describe(self) -> str:
        """The settings, as keyword arguments."""
        return ", ".join(f"{name}={value!r}" for name, value in vars(self._settings).items())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}


def listed(values: Iterable[T], name: str) -> list[T]:
    """The argument `name` as a list. Refuse a lone value, which text would otherwise pass for."""
    if hasattr(values, "tolist"):  # An array or a tensor, whose items are of its own types.
        values = values.tolist()
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputError(
            f"{name} is of type {type(values).__name__}, not a list",
            "pass a list, even of one item",
        )
    return list(values)


def _close(scorer: LocalScorer, pid: int) -> None:
    if os.getpid() == pid:  # A forked child must leave its parent's servers alone.
        scorer.__exit__()
