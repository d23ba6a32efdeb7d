"""`LocalScorer`: runs programs confined, several at once, on warm fork servers."""

import os
import platform
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from overt.errors import MachineError
from overt.records import Outcome, Program, PythonNeeds
from overt.sandbox import oracles, selftest
from overt.sandbox.case_files import CaseFile
from overt.sandbox.cores import usable_cores
from overt.sandbox.inside.messages import ClearFolder, ResourceLimits
from overt.sandbox.interpreter import (
    NO_NEEDS,
    Interpreter,
    find_interpreter,
    inherited_variables,
)
from overt.sandbox.policy.protections import (
    Policy,
    Protection,
    cannot_confine,
    fork_server_config,
    landlock_abi,
    require_linux,
)
from overt.sandbox.program_files import check_files
from overt.sandbox.python import run_python
from overt.sandbox.worker import ABANDONED, WorkerPool, WorkFolder
from overt.settings.groups import ScoreSettings

if TYPE_CHECKING:
    from overt.sandbox.languages.toolchains import Toolchain

_RECENT_PER_WORKER = 32


class LocalScorer:
    """Runs programs confined. It is thread-safe, and leaving its `with` block kills them all.

    `settings` gives `sandbox`, `workers` and the interpreter to start with; each program comes with
    settings of its own. `hidden` are folders of benchmark data, which stay unreadable even inside a
    system folder.
    """

    def __init__(
        self, settings: ScoreSettings | None = None, *, hidden: Iterable[Path] = ()
    ) -> None:
        self._settings = ScoreSettings() if settings is None else settings
        data_dir = os.environ.get("OVERT_DATA_DIR")
        self._hidden = (*hidden, Path(data_dir).expanduser()) if data_dir else (*hidden,)
        self._lock, self._pools_lock = threading.Lock(), threading.Lock()
        self._pools: dict[tuple[str | None, PythonNeeds], WorkerPool] = {}
        self._closed = False
        self._recent: deque[WorkerPool] = deque()
        """The pools of the latest programs that need libraries."""
        self._recordings: dict[tuple[WorkerPool, Program], Future[Path]] = {}
        self._toolchains: dict[str, Toolchain] = {}
        self._toolchain_locks: dict[str, threading.Lock] = {}
        self.workers = self._settings.workers or usable_cores()
        self._case_file: Any = lru_cache(self.workers)(CaseFile)
        self.protections: list[Protection] = []

    def __enter__(self) -> Self:
        if not hasattr(os, "fork"):
            raise MachineError(
                f"programs cannot be run on {platform.system()}",
                "run Overt under WSL 2, or pass --generation_only and score on Linux",
            )
        interpreter = find_interpreter(self._settings.python)
        self._pools[self._settings.python, NO_NEEDS] = self._first_pool(interpreter)
        self._threads = ThreadPoolExecutor(self.workers, "overt-sandbox")
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._pools_lock:
            self._closed = True
        for pool in self._pools.values():
            pool.interrupt()
        self._threads.shutdown()
        for pool in self._pools.values():
            pool.close()
        self._case_file.cache_clear()

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the active protections, which `run.json` stores as `sandbox_layers`."""
        return tuple(protection.name for protection in self.protections if protection.active)

    def check(self, language: str, settings: ScoreSettings | None = None) -> str:
        """Test the toolchain on a right and a wrong program, and describe it for `run.json`.

        The description gives its version, and whatever it inherits that can change a verdict.
        """
        if language == "python":
            pool = self._pool(settings or self._settings)
            with pool.borrow() as worker:
                selftest.check_python(worker)
            facts = [f"Python {pool.interpreter.version.split()[0]}"]
            facts += map("=".join, inherited_variables().items())
        else:
            facts = [self._toolchain(language).installation.version]
        return ", ".join([*facts, *_inherited_limits()])

    def interpreters(self, settings: ScoreSettings) -> list[Interpreter]:
        """The interpreters that run Python programs with `settings`: one, except on a cluster."""
        return [self._pool(settings).interpreter]

    def refresh(self, settings: ScoreSettings) -> None:
        """Start new fork servers if the interpreter has changed, as between a worker's runs."""
        interpreter = find_interpreter(settings.python)
        if interpreter != self._pool(settings).interpreter:
            new = self._tested_pool(interpreter)
            with self._pools_lock:
                outdated = [self._pools.pop(k) for k in [*self._pools] if k[0] == settings.python]
                self._pools[settings.python, NO_NEEDS] = new
            for pool in outdated:
                pool.close()

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        """Queue a program. If the machine fails, the future raises `MachineError`."""
        check_files(program, limits.isolation)
        pool = self._pool(limits if program.language == "python" else self._settings, program.needs)
        run = partial(self._run, ABANDONED.get(), pool, program, limits)
        if program.oracle is None:
            return self._threads.submit(run)
        future: Future[Outcome] = Future()

        def start(recording: Future[Path]) -> None:
            try:
                started = self._threads.submit(lambda: run(recording.result()))
                started.add_done_callback(partial(_copy_result, future))
            except RuntimeError:  # The sandbox is closing.
                future.cancel()

        # Use a callback: samples that blocked on their reference could occupy every thread.
        self._recording(pool, program.oracle).add_done_callback(start)
        return future

    @contextmanager
    def batch(self) -> Iterator[None]:
        """If the block raises, as at Ctrl-C, end the programs that were submitted in it."""
        abandoned = threading.Event()
        token = ABANDONED.set(abandoned)
        try:
            yield
        except BaseException:
            abandoned.set()
            for pool in list(self._pools.values()):
                pool.interrupt_abandoned()
            raise
        finally:
            ABANDONED.reset(token)

    @contextmanager
    def folder(self) -> Iterator[WorkFolder]:
        """An empty folder in which to run commands."""
        with self._pool(self._settings).borrow() as worker:
            try:
                yield WorkFolder(worker, self._hidden)
            finally:
                if worker.alive:
                    worker.request(ClearFolder())

    def _pool(self, settings: ScoreSettings, needs: PythonNeeds | None = None) -> WorkerPool:
        """The fork servers for an interpreter, which are started and tested on first use."""
        key = (settings.python, needs or NO_NEEDS)
        if pool := self._pools.get(key):
            return pool
        with self._pools_lock:
            if self._closed:
                raise MachineError("the sandbox has been closed")
            if key not in self._pools:
                self._pools[key] = self._tested_pool(find_interpreter(settings.python), key[1])
            return self._pools[key]

    def _toolchain(self, language: str) -> "Toolchain":
        """The language's toolchain, which is found and checked on first use."""
        from overt.sandbox.languages.toolchains import Toolchain

        with self._toolchain_locks.setdefault(language, threading.Lock()):
            if language not in self._toolchains:
                self._toolchains[language] = Toolchain(language, self.folder)
            return self._toolchains[language]

    def _recording(self, pool: WorkerPool, oracle: Program) -> Future[Path]:
        """The file of an oracle's values, to come. It is made again after a fault or a deletion."""
        with self._lock:
            known = self._recordings.get((pool, oracle))
            if not known or (known.done() and (known.exception() or not known.result().exists())):
                known = self._threads.submit(_record, pool, oracle)
                self._recordings[pool, oracle] = known
            return known

    def _run(
        self,
        abandoned: threading.Event | None,
        pool: WorkerPool,
        program: Program,
        settings: ScoreSettings,
        values: Path | None = None,
    ) -> Outcome:
        ABANDONED.set(abandoned)
        limits = ResourceLimits(settings.timeout, settings.memory_mb)
        if program.language != "python":
            return self._toolchain(program.language).run(program, limits)
        stored = None
        if program.cases is not None:
            with self._lock:
                cases = self._case_file(program.cases)
            stored, count = cases.written()
            # Rounded up, since only programs with equal limits reuse a fork server's processes.
            program = replace(program, time_factor=2 ** (count | 7).bit_length())
        if program.needs:
            self._shrink_unused(pool)
        shared, stops = settings.isolation == "shared", settings.stop_at_failure
        with pool.borrow() as worker, oracles.opened(values) as file:
            return run_python(worker, program, limits, stored or file, shared, stops)

    def _shrink_unused(self, used: WorkerPool) -> None:
        """Shrink a pool that no recent program has used, since its libraries fill much memory."""
        with self._lock:
            self._recent.append(used)
            if len(self._recent) <= _RECENT_PER_WORKER * self.workers:
                return
            if (oldest := self._recent.popleft()) in self._recent:
                return
        oldest.shrink()

    def _first_pool(self, interpreter: Interpreter) -> WorkerPool:
        """Choose the policy for all fork servers: the strictest that is allowed and works."""
        if self._settings.sandbox == "none":
            warning = "generated code runs with all your rights"
            self.protections = [Protection("none", True, warning)]
            self._policy = Policy(confined=False)
            return self._tested_pool(interpreter)
        require_linux()
        is_partial = self._settings.sandbox == "partial"
        abi = 0 if is_partial else landlock_abi()
        self.protections = [
            Protection("landlock", bool(abi), f"version {abi}" if abi else "sandbox is partial"),
            Protection("seccomp", True),
            Protection("limits", True),
            Protection("namespaces", True),
        ]
        self._policy = Policy(True, abi, namespaces=True)
        try:
            return self._tested_pool(interpreter)
        except MachineError as error:
            if is_partial and _names_its_cause(error):
                raise
            why_not = error.message.rpartition("fork server ended: ")[2]
        if is_partial:
            why = f"the partial sandbox needs user namespaces, which fail ({why_not})"
            raise cannot_confine(why, "have them allowed, or if there is Landlock drop --sandbox")
        self.protections[-1] = Protection("namespaces", False, why_not)
        self._policy = Policy(True, abi)
        try:
            return self._tested_pool(interpreter)
        except MachineError as error:
            if _names_its_cause(error):
                raise
            raise cannot_confine(error.message) from None

    def _tested_pool(self, interpreter: Interpreter, needs: PythonNeeds = NO_NEEDS) -> WorkerPool:
        config = fork_server_config(self._policy, interpreter, needs, self._hidden)
        pool = WorkerPool(interpreter, config)
        try:
            with pool.borrow() as worker:
                if self._policy.confined:
                    selftest.check_guards(worker, config)
        except BaseException:
            pool.close()
            raise
        return pool


def _record(pool: WorkerPool, oracle: Program) -> Path:
    ABANDONED.set(None)  # Other callers may wait for the same values.
    return oracles.cached_values(pool, oracle)


def _names_its_cause(error: MachineError) -> bool:
    return "RLIMIT" in error.message or "cannot be confined" in error.message


def _inherited_limits() -> Iterator[str]:
    """The shell's limits that bind programs too: the largest stack, and the address space."""
    import resource  # Windows has no such module.

    stack, space = map(resource.getrlimit, (resource.RLIMIT_STACK, resource.RLIMIT_AS))
    for flag, limit in (("-Hs", stack[1]), ("-v", space[0])):
        if limit != resource.RLIM_INFINITY:
            yield f"ulimit {flag} {limit // 1024}"


def _copy_result(target: Future[Outcome], source: Future[Outcome]) -> None:
    with suppress(InvalidStateError):
        if source.cancelled():
            target.cancel()
        elif error := source.exception():
            target.set_exception(error)
        else:
            target.set_result(source.result())


def survey(settings: ScoreSettings | None = None) -> list[Protection]:
    """Start a sandbox, and report which protections work here and why the others do not."""
    try:
        with LocalScorer(settings) as scorer:
            return scorer.protections
    except MachineError as error:
        return [Protection("confinement", False, error.message)]
