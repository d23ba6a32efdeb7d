"""Overt's end of the fork servers."""

import marshal
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from overt.errors import MachineError
from overt.sandbox.inside import messages
from overt.sandbox.inside.messages import (
    PythonJob,
    ResourceLimits,
    Result,
    RunPython,
    ServerFault,
    Start,
)
from overt.sandbox.inside.process.folder import remove_tree

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from overt.sandbox.inside.{} import main; main(sys.argv[2:])"
)
_HINT = "see `overt doctor`; the same command then scores the samples that are left"


class Worker:
    """One thread uses it at a time, but any thread may `interrupt` it."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._job, self._report, self._errors = _scratch_file(), _scratch_file(), _scratch_file()
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(None)
        self.inside = ""
        """The folder, as the server's children see it."""
        self.alive = True
        with theirs:
            self._process = self._spawn([f.fileno() for f in (theirs, self._job, self._report)])

    def _spawn(self, fds: list[int]) -> subprocess.Popen[bytes]:
        command = [*_python("server"), *map(str, fds)]
        # A fixed hash seed gives sets of strings the same order in every run.
        environment = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8", "TZ": "UTC"}
        needed = ("LD_LIBRARY_PATH", "PYTHONHOME")
        return subprocess.Popen(
            [*_python("process.namespaces"), *command] if self._start.private_folder else command,
            env=environment | {name: os.environ[name] for name in needed if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            cwd="/",
            pass_fds=fds,
            # In a session of its own it outlives a kill of Overt's group, and can clean up.
            start_new_session=True,
        )

    def connect(self) -> None:
        """Wait until the server is ready."""
        self.inside = self.request(self._start)

    @property
    def folder(self) -> Path:
        """The folder, as Overt sees it."""
        if self._start.private_folder:
            return Path(f"/proc/{self._process.pid}/root{self.inside}")
        return Path(self.inside)

    def request(self, message: object, fd: int | None = None) -> Any:
        try:
            messages.send(self._channel, message, fd)
            reply, _ = messages.receive(self._channel)
        except BaseException as error:
            self.alive = False
            if not isinstance(error, EOFError | OSError):
                raise
            words = messages.read_file(self._errors.fileno()).decode(errors="replace").strip()
            cause = words.splitlines()[-1] if words else "it was killed"
            raise MachineError(f"the sandbox's server ended: {cause}", _HINT) from None
        if isinstance(reply, ServerFault):
            raise MachineError(f"the sandbox could not run a program: {reply.message}", _HINT)
        return reply

    def judge(
        self, job: PythonJob, limits: ResourceLimits, tape: int | None
    ) -> tuple[Result, dict[str, Any]]:
        """How the candidate's process ended, and the judge's report."""
        messages.replace_file(self._job.fileno(), marshal.dumps(tuple(job)))
        messages.replace_file(self._report.fileno(), b"")
        result = self.request(RunPython(limits), tape)
        report = messages.read_file(self._report.fileno())
        return result, marshal.loads(report) if report else {}

    def interrupt(self) -> None:
        """Tell the server to end its children, remove its folder and exit."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        if self._process.wait() < 0:
            self._clean_up_after_server()
        for file in (self._channel, self._job, self._report, self._errors):
            file.close()

    def _clean_up_after_server(self) -> None:
        import psutil

        for pid in psutil.pids():
            with suppress(OSError):
                if os.getsid(pid) == self._process.pid:
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
        if self.inside and not self._start.private_folder:
            remove_tree(self.inside)


class Workers:
    """Servers that start when they are first needed. One that has died is replaced."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._lock = threading.Lock()
        self._all: set[Worker] = set()
        self._idle: list[Worker] = []
        self._closing = False

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        worker = self._take()
        try:
            if not worker.inside:
                worker.connect()
            yield worker
        finally:
            with self._lock:
                if worker.alive:
                    self._idle.append(worker)
                else:
                    self._all.discard(worker)
            if not worker.alive:
                worker.close()

    def _take(self) -> Worker:
        with self._lock:
            if self._closing:
                raise MachineError("the sandbox has been closed")
            if self._idle:
                return self._idle.pop()
            try:
                worker = Worker(self._start)
            except OSError as error:
                hint = "pass a lower --workers, or raise the limits that `ulimit -a` shows"
                raise MachineError(f"cannot start the sandbox's server: {error}", hint) from None
            self._all.add(worker)
            return worker

    def interrupt(self) -> None:
        with self._lock:
            self._closing = True
            for worker in self._all:
                worker.interrupt()

    def close(self) -> None:
        self.interrupt()
        for worker in list(self._all):
            worker.close()


def _python(module: str) -> list[str]:
    packages = str(Path(__file__).parents[2])
    return [sys.executable, "-S", "-P", "-X", "utf8", "-c", _BOOT.format(module), packages]


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("overt"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)
