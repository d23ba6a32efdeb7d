"""Keeps a scorer open between the calls of a `Sandbox` or a `Judge`."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, Self, TypeVar

from overt.episodes.actions import Episode
from overt.errors import InputError, MachineError
from overt.runs.pipeline.driver import results_of
from overt.sandbox.policy.protections import describe_gaps, gaps
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings

log = logging.getLogger(__name__)

T = TypeVar("T")


class WarmScorer:
    """The base of `Sandbox` and `Judge`. A copy in another process starts servers of its own."""

    def __init__(self, settings: ScoreSettings, hidden: tuple[Path, ...], language: str) -> None:
        self._settings, self._hidden, self._language = settings, hidden, language
        self._closed = False
        self._open: dict[int, tuple[LocalScorer, Callable[[], object]]] = {}
        """By process id, the scorer and the function that closes it."""
        if open_gaps := gaps(self._scorer().layers):
            log.warning("%s", describe_gaps(open_gaps))

    def _scorer(self) -> LocalScorer:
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

    def _run(self, episodes: Iterable[Episode[T]]) -> list[T]:
        """What each of `episodes` returns. On any error, the programs that still run are ended."""
        scorer = self._scorer()
        try:
            with scorer.batch():
                return results_of(scorer, episodes)
        except (CancelledError, MachineError, RuntimeError):
            if self._closed:
                raise MachineError("the sandbox was closed while programs were running") from None
            raise

    def close(self) -> None:
        """End all its processes, with any programs that still run."""
        self._closed = True
        for _, close in list(self._open.values()):
            close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _describe(self) -> str:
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
