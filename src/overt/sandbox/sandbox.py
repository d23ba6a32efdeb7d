"""`Sandbox`: runs programs confined, several at once, on warm fork servers."""

import os
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from overt.errors import MachineError
from overt.records import Outcome, Program
from overt.sandbox import oracles, selftest
from overt.sandbox.commands import Folder
from overt.sandbox.cores import usable_cores
from overt.sandbox.inside.messages import Clear, ResourceLimits, Start
from overt.sandbox.policy.protections import (
    Protection,
    cannot_confine,
    confined_start,
    landlock_abi,
    unconfined_start,
)
from overt.sandbox.python import run_python
from overt.sandbox.worker import Workers
from overt.settings.groups import ScoreSettings

if TYPE_CHECKING:
    from overt.sandbox.languages.toolchains import Toolchains


class Sandbox:
    """A context manager. Any thread may use it, and leaving it ends all programs at once.

    `hidden` are folders of benchmark data, which stay unreadable even inside a system folder.
    `namespaces` and `landlock` hold it below what the machine offers, as an older one would.
    """

    def __init__(
        self,
        settings: ScoreSettings | None = None,
        *,
        hidden: Iterable[Path] = (),
        namespaces: bool = True,
        landlock: int | None = None,
    ) -> None:
        self._settings = ScoreSettings() if settings is None else settings
        self._namespaces, self._landlock = namespaces, landlock
        data_dir = os.environ.get("OVERT_DATA_DIR")
        self._hidden = (*hidden, Path(data_dir).expanduser()) if data_dir else (*hidden,)
        self._lock = threading.RLock()
        self._recordings: dict[Program, Future[Path]] = {}
        self.workers = self._settings.workers or usable_cores()
        self.survey: list[Protection] = []

    def __enter__(self) -> Self:
        if not hasattr(os, "fork"):
            raise MachineError(
                f"programs cannot be run on {platform.system()}",
                "run Overt under WSL 2, or pass --generation_only and score on Linux",
            )
        self._servers = self._start_servers()
        self._threads = ThreadPoolExecutor(self.workers, "overt-sandbox")
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._servers.interrupt()
        self._threads.shutdown()
        self._servers.close()

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the active layers."""
        return tuple(layer.name for layer in self.survey if layer.active)

    def check(self, language: str) -> str:
        """The toolchain's version, once a right program has passed and a wrong one has failed."""
        if language != "python":
            return self._toolchains.check(language)
        with self._servers.borrow() as worker:
            selftest.check_python(worker)
        return f"Python {platform.python_version()}"

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        """Queue a program. A fault of the machine is a `MachineError` in the future."""
        run = partial(self._run, program, ResourceLimits(limits.timeout, limits.memory_mb))
        if program.oracle is None:
            return self._threads.submit(run)
        # No thread waits for a reference, so the samples of one problem cannot hold all the cores.
        future: Future[Outcome] = Future()
        self._recording(program.oracle).add_done_callback(partial(self._resume, run, future))
        return future

    @contextmanager
    def folder(self) -> Iterator[Folder]:
        """An empty folder in which to run commands."""
        with self._servers.borrow() as worker:
            try:
                yield Folder(worker, self._hidden)
            finally:
                if worker.alive:
                    worker.request(Clear())

    @property
    def _toolchains(self) -> "Toolchains":
        with self._lock:
            return self._toolchains_once

    @cached_property
    def _toolchains_once(self) -> "Toolchains":
        from overt.sandbox.languages.toolchains import Toolchains

        return Toolchains(self.folder)

    def _run(self, program: Program, limits: ResourceLimits, tape: Path | None = None) -> Outcome:
        if program.language != "python":
            return self._toolchains.run(program, limits)
        with self._servers.borrow() as worker, oracles.opened(tape) as fd:
            return run_python(worker, program, limits, fd)

    def _recording(self, oracle: Program) -> Future[Path]:
        with self._lock:
            if oracle not in self._recordings:
                self._recordings[oracle] = self._threads.submit(self._record, oracle)
            return self._recordings[oracle]

    def _record(self, oracle: Program) -> Path:
        path = oracles.tape_path(oracle)
        if not oracles.is_whole(path):
            with self._servers.borrow() as worker:
                oracles.record(worker, oracle, path)
        return path

    def _resume(
        self, run: Callable[[Path], Outcome], future: Future[Outcome], recording: Future[Path]
    ) -> None:
        try:
            started = self._threads.submit(lambda: run(recording.result()))
        except RuntimeError:  # The sandbox is closing.
            future.cancel()
        else:
            started.add_done_callback(partial(_pass_on, future))

    def _start_servers(self) -> Workers:
        if self._settings.sandbox == "none":
            self.survey = [Protection("none", True, "generated code runs with all your rights")]
            return _tested(unconfined_start())
        abi = min(landlock_abi(), self._landlock or 1000)
        self.survey = [
            Protection("landlock", True, f"version {abi}"),
            Protection("seccomp", True),
            Protection("limits", True),
        ]
        why_not = "not asked for"
        if self._namespaces:
            try:
                servers = _tested(confined_start(abi, True, self._hidden))
            except MachineError as error:
                why_not = error.message.rpartition("server ended: ")[2]
            else:
                self.survey.append(Protection("namespaces", True))
                return servers
        self.survey.append(Protection("namespaces", False, why_not))
        start = confined_start(abi, False, self._hidden)
        try:
            return _tested(start)
        except MachineError as error:
            if "RLIMIT" in error.message or "cannot be confined" in error.message:
                raise
            raise cannot_confine(error.message) from None


def _tested(start: Start) -> Workers:
    servers = Workers(start)
    try:
        with servers.borrow() as worker:
            if start.landlock_abi:
                selftest.check_guards(worker)
    except BaseException:
        servers.close()
        raise
    return servers


def _pass_on(target: Future[Outcome], source: Future[Outcome]) -> None:
    with suppress(InvalidStateError):
        if source.cancelled():
            target.cancel()
        elif error := source.exception():
            target.set_exception(error)
        else:
            target.set_result(source.result())


def survey() -> list[Protection]:
    """Each layer, whether it works on this machine, and why not."""
    try:
        with Sandbox() as sandbox:
            return sandbox.survey
    except MachineError as error:
        return [Protection("confinement", False, error.message)]
