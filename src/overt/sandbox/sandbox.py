"""`Sandbox`: runs programs confined, several at once, on warm fork servers."""

import os
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from overt.errors import MachineError
from overt.records import Outcome, Program
from overt.sandbox import oracles, selftest
from overt.sandbox.cores import usable_cores
from overt.sandbox.inside.messages import ClearFolder, ResourceLimits, ServerConfig
from overt.sandbox.policy.protections import (
    Protection,
    cannot_confine,
    confined_config,
    landlock_abi,
    unconfined_config,
)
from overt.sandbox.python import run_python
from overt.sandbox.worker import WorkerPool, WorkFolder, inherited_variables
from overt.settings.groups import ScoreSettings

if TYPE_CHECKING:
    from overt.sandbox.languages.toolchains import Toolchain


class Sandbox:
    """Runs programs confined. It is thread-safe, and leaving its `with` block kills them all.

    `hidden` are folders of benchmark data, which stay unreadable even inside a system folder.
    For tests, `namespaces=False` and a cap on the `landlock` version imitate an older kernel.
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
        self._lock = threading.Lock()
        self._recordings: dict[Program, Future[Path]] = {}
        self._toolchains: dict[str, Toolchain] = {}
        self._toolchain_locks: dict[str, threading.Lock] = {}
        self.workers = self._settings.workers or usable_cores()
        self.protections: list[Protection] = []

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
        """The names of the active protections, which `run.json` stores as `sandbox_layers`."""
        return tuple(protection.name for protection in self.protections if protection.active)

    def check(self, language: str) -> str:
        """Test the toolchain on a right and a wrong program, and describe it for `run.json`.

        The description gives its version, and whatever it inherits that can change a verdict.
        """
        if language == "python":
            with self._servers.borrow() as worker:
                selftest.check_python(worker)
            facts = [f"Python {platform.python_version()}"]
            facts += map("=".join, inherited_variables().items())
        else:
            facts = [self._toolchain(language).installation.version]
        return ", ".join([*facts, *_inherited_limits()])

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        """Queue a program. If the machine fails, the future raises `MachineError`."""
        run = partial(self._run, program, ResourceLimits(limits.timeout, limits.memory_mb))
        if (oracle := program.oracle) is None:
            return self._threads.submit(run)
        # Use a callback: samples that blocked on their reference could occupy every thread.
        future: Future[Outcome] = Future()
        with self._lock:
            if oracle not in self._recordings:
                recording = self._threads.submit(oracles.cached_values, self._servers, oracle)
                self._recordings[oracle] = recording
        self._recordings[oracle].add_done_callback(partial(self._resume, run, future))
        return future

    @contextmanager
    def folder(self) -> Iterator[WorkFolder]:
        """An empty folder in which to run commands."""
        with self._servers.borrow() as worker:
            try:
                yield WorkFolder(worker, self._hidden)
            finally:
                if worker.alive:
                    worker.request(ClearFolder())

    def _toolchain(self, language: str) -> "Toolchain":
        """The language's toolchain, which is found and checked on first use."""
        from overt.sandbox.languages.toolchains import Toolchain

        with self._toolchain_locks.setdefault(language, threading.Lock()):
            if language not in self._toolchains:
                self._toolchains[language] = Toolchain(language, self.folder)
            return self._toolchains[language]

    def _run(self, program: Program, limits: ResourceLimits, values: Path | None = None) -> Outcome:
        if program.language != "python":
            return self._toolchain(program.language).run(program, limits)
        with self._servers.borrow() as worker, oracles.opened(values) as file:
            return run_python(worker, program, limits, file)

    def _resume(
        self, run: Callable[[Path], Outcome], future: Future[Outcome], recording: Future[Path]
    ) -> None:
        try:
            started = self._threads.submit(lambda: run(recording.result()))
        except RuntimeError:  # The sandbox is closing.
            future.cancel()
        else:
            started.add_done_callback(partial(_copy_result, future))

    def _start_servers(self) -> WorkerPool:
        if self._settings.sandbox == "none":
            warning = "generated code runs with all your rights"
            self.protections = [Protection("none", True, warning)]
            return _tested_pool(unconfined_config())
        abi = min(landlock_abi(), self._landlock or 1000)
        self.protections = [
            Protection("landlock", True, f"version {abi}"),
            Protection("seccomp", True),
            Protection("limits", True),
        ]
        why_not = "not asked for"
        if self._namespaces:
            try:
                servers = _tested_pool(confined_config(abi, True, self._hidden))
            except MachineError as error:
                why_not = error.message.rpartition("server ended: ")[2]
            else:
                self.protections.append(Protection("namespaces", True))
                return servers
        self.protections.append(Protection("namespaces", False, why_not))
        config = confined_config(abi, False, self._hidden)
        try:
            return _tested_pool(config)
        except MachineError as error:
            if "RLIMIT" in error.message or "cannot be confined" in error.message:
                raise
            raise cannot_confine(error.message) from None


def _inherited_limits() -> Iterator[str]:
    """The shell's limits that bind programs too: the largest stack, and the address space."""
    import resource  # Windows has no such module.

    stack, space = map(resource.getrlimit, (resource.RLIMIT_STACK, resource.RLIMIT_AS))
    for flag, limit in (("-Hs", stack[1]), ("-v", space[0])):
        if limit != resource.RLIM_INFINITY:
            yield f"ulimit {flag} {limit // 1024}"


def _tested_pool(config: ServerConfig) -> WorkerPool:
    servers = WorkerPool(config)
    try:
        with servers.borrow() as worker:
            if config.landlock_abi:
                selftest.check_guards(worker)
    except BaseException:
        servers.close()
        raise
    return servers


def _copy_result(target: Future[Outcome], source: Future[Outcome]) -> None:
    with suppress(InvalidStateError):
        if source.cancelled():
            target.cancel()
        elif error := source.exception():
            target.set_exception(error)
        else:
            target.set_result(source.result())


def survey() -> list[Protection]:
    """Start a sandbox, and report which protections work here and why the others do not."""
    try:
        with Sandbox() as sandbox:
            return sandbox.protections
    except MachineError as error:
        return [Protection("confinement", False, error.message)]
