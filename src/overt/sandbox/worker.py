"""The client side of the fork servers: start them, send them requests, and pool them."""

import marshal
import os
import pickle
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from overt.errors import MachineError
from overt.sandbox.inside import messages
from overt.sandbox.inside.messages import (
    ForkServerConfig,
    ProcessResult,
    PythonJob,
    ResourceLimits,
    RunCommand,
    RunPython,
)
from overt.sandbox.inside.process.folder import remove_tree
from overt.sandbox.interpreter import Interpreter, inherited_variables
from overt.sandbox.policy.paths import readable_by_commands

_HINT = "see `overt doctor`; the same command then scores the samples that are left"

ABANDONED: ContextVar[threading.Event | None] = ContextVar("ABANDONED", default=None)
"""An event that is set once nobody waits for the program that this thread runs."""


class Worker:
    """The client of one fork server. One thread uses it at a time, but any may `interrupt` it."""

    def __init__(self, interpreter: Interpreter, config: ForkServerConfig) -> None:
        self._interpreter, self.config = interpreter, config
        self._job, self._report, self._errors = _scratch_file(), _scratch_file(), _scratch_file()
        self._channel, theirs = socket.socketpair()
        for end in (self._channel, theirs):  # The caller may have set a default timeout.
            end.settimeout(None)
        self.inside = ""
        """The folder, as the fork server's children see it."""
        self.alive = True
        with theirs:
            self.process = self._spawn([f.fileno() for f in (theirs, self._job, self._report)])

    def _spawn(self, fds: list[int]) -> subprocess.Popen[bytes]:
        command = [*self._interpreter.command("fork_server"), *map(str, fds)]
        if self.config.private_folder:
            mode = "landlock" if self.config.landlock_abi else "partial"
            command = [*self._interpreter.command("process.namespaces"), mode, *command]
        # A fixed hash seed gives sets of strings the same order in every run.
        environment = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8", "TZ": "UTC"}
        return subprocess.Popen(
            command,
            env=environment | inherited_variables(),
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            cwd="/",
            pass_fds=fds,
            # Its own session lets the fork server survive a kill of Overt's group, and clean up.
            start_new_session=True,
        )

    def request(self, message: object, fd: int | None = None) -> Any:
        try:
            messages.send(self._channel, message, fd)
            reply, _ = messages.receive(self._channel)
        except BaseException as error:
            self.alive = False
            if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise
            words = messages.read_file(self._errors.fileno()).decode(errors="replace").strip()
            cause = words.splitlines()[-1] if words else "it was killed"
            raise MachineError(f"the sandbox's fork server ended: {cause}", _HINT) from None
        if isinstance(reply, OSError):
            raise MachineError(f"the sandbox could not run a program: {reply}", _HINT)
        return reply

    def run_job(
        self, job: PythonJob, limits: ResourceLimits, values_fd: int | None
    ) -> tuple[ProcessResult, dict[str, Any]]:
        """Run a Python job. Return how the candidate's process ended, and the examiner's report."""
        messages.replace_file(self._job.fileno(), marshal.dumps(tuple(job)))
        messages.replace_file(self._report.fileno(), b"")
        result = self.request(RunPython(limits), values_fd)
        report = messages.read_file(self._report.fileno())
        return result, marshal.loads(report) if report else {}

    def interrupt(self) -> None:
        """Tell the fork server to end its children, remove its folder and exit."""
        self.alive = False
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        if self.process.wait() < 0:
            self._clean_up_after_kill()
        for file in (self._channel, self._job, self._report, self._errors):
            file.close()

    def _clean_up_after_kill(self) -> None:
        import psutil

        for pid in psutil.pids():
            with suppress(OSError):
                if os.getsid(pid) == self.process.pid:
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
        if self.inside and not self.config.private_folder:
            remove_tree(self.inside)


class WorkerPool:
    """A pool of fork servers, each started on first use and replaced if it dies."""

    def __init__(self, interpreter: Interpreter, config: ForkServerConfig) -> None:
        self.interpreter, self.config = interpreter, config
        self._lock = threading.Lock()
        self._busy: dict[Worker, threading.Event | None] = {}
        self._idle: list[Worker] = []
        self._closing = False

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        worker = self._take()
        try:
            if not worker.inside:  # A new fork server answers its config once it is ready.
                worker.inside = worker.request(self.config)
            yield worker
        finally:
            with self._lock:
                del self._busy[worker]
                if keep := worker.alive:
                    self._idle.append(worker)
            if not keep:
                worker.close()

    def _take(self) -> Worker:
        abandoned = ABANDONED.get()
        with self._lock:
            if self._closing or (abandoned and abandoned.is_set()):
                raise MachineError("the sandbox has been closed")
            try:
                worker = self._idle.pop() if self._idle else Worker(self.interpreter, self.config)
            except OSError as error:
                hint = "pass a lower --workers, or raise the limits that `ulimit -a` shows"
                raise MachineError(
                    f"cannot start the sandbox's fork server: {error}", hint
                ) from None
            self._busy[worker] = abandoned
            return worker

    def interrupt_abandoned(self) -> None:
        """End the programs whose `ABANDONED` event is set."""
        with self._lock:
            for worker, abandoned in self._busy.items():
                if abandoned and abandoned.is_set():
                    worker.interrupt()

    def shrink(self) -> None:
        """End all idle fork servers but one."""
        with self._lock:
            spare, self._idle = self._idle[:-1], self._idle[-1:]
        for worker in spare:
            worker.close()

    def interrupt(self) -> None:
        with self._lock:
            self._closing = True
            for worker in (*self._busy, *self._idle):
                worker.interrupt()

    def close(self) -> None:
        """End all fork servers. One that is borrowed is closed when it is given back."""
        self.interrupt()
        while self._idle:
            self._idle.pop().close()


class WorkFolder:
    """An empty folder in which commands run confined. It is also their HOME and TMPDIR."""

    def __init__(self, worker: Worker, hidden: tuple[Path, ...]) -> None:
        self._worker = worker
        self._hidden = hidden
        root = f"/proc/{worker.process.pid}/root" if worker.config.private_folder else ""
        self.path = Path(root + worker.inside)
        """The path for Overt's own process. It may lead through /proc, so do not resolve it."""
        self.inside = worker.inside
        """The same folder as the commands see it."""

    def run(
        self,
        argv: Sequence[str | Path],
        limits: ResourceLimits,
        env: Mapping[str, str] | None = None,
        readable: Iterable[str | Path] = (),
        sentinels: Iterable[str] = (),
        trusted: bool = False,
    ) -> ProcessResult:
        """Run `argv[0]`, an absolute path or `./name`. Raise `MachineError` if it cannot start."""
        paths = readable_by_commands(tuple(readable), self._hidden)
        sought = tuple(map(str.encode, sentinels))
        command = RunCommand(tuple(map(str, argv)), limits, dict(env or {}), paths, sought, trusted)
        result: ProcessResult = self._worker.request(command)
        return result


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # conda-forge's builds and macOS lack it.
        return os.fdopen(os.memfd_create("overt"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)
