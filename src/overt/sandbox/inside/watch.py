"""Watches a program's processes until they end or exceed a limit, and leaves none alive."""

import os
import select
import signal
import time
from contextlib import suppress

from overt.sandbox.inside.folder import DiskFolder, PrivateFolder
from overt.sandbox.inside.messages import MB, Exceeded, Limits, Result
from overt.sandbox.inside.usage import Usage, measure

OUTPUT_MB = 64
THREADS = 1024
"""Threads and processes together."""
_KEPT_BYTES = 16 * 1024
_TICK = 0.025
_SLOWEST_MACHINE = 100
"""How many times its CPU limit a program may last on the clock, however loaded the machine."""


def idle_seconds(cpu_seconds: float) -> float:
    """How long a program with this CPU limit may sleep."""
    return 2 * cpu_seconds + 5


class _Over(Exception):
    def __init__(self, exceeded: Exceeded, reason: str) -> None:
        self.exceeded, self.reason = exceeded, reason


class Watch:
    """One run. Each child leads a process group, which seccomp keeps its descendants from leaving."""

    def __init__(
        self, limits: Limits, folder: PrivateFolder | DiskFolder, control: int, child_ended: int
    ) -> None:
        self._limits = limits
        self._folder = folder
        self._control = control
        self._child_ended = child_ended
        self._cpu_limits: dict[int, float] = {}
        self._used: dict[int, float] = {}
        self._output, self.output_end = os.pipe()
        self._tail = b""
        self._printed = 0
        self._idle = 0.0
        self._began = time.monotonic()
        self.returncodes: dict[int, int] = {}

    def add(self, child: int, cpu_seconds: float) -> None:
        self._cpu_limits[child] = cpu_seconds
        self._used[child] = 0.0
        # The child does the same; whichever is first, the group exists before it is killed.
        with suppress(OSError):
            os.setpgid(child, child)

    def wait(self, last: int, subject: int) -> Result:
        """Wait for the child `last`, end all the others, and say how the child `subject` did."""
        over = None
        try:
            self._follow(last)
        except _Over as error:
            over = error
        self._end_all()
        cpu_seconds = self._used[subject]
        if over is None and cpu_seconds > self._limits.cpu_seconds:
            over = _too_slow(self._limits.cpu_seconds)
        if over is None and self.returncodes[subject] == -signal.SIGXFSZ:
            over = _Over("output", f"wrote a file of more than {self._limits.file_mb} MB")
        os.set_blocking(self._output, False)
        with suppress(BlockingIOError):
            self._keep(os.read(self._output, MB))
        result = Result(self.returncodes[subject], self._tail.decode(errors="replace"), cpu_seconds)
        return result._replace(exceeded=over.exceeded, reason=over.reason) if over else result

    def _end_all(self) -> None:
        groups, self._cpu_limits = self._cpu_limits, {}
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        for group in groups:
            with suppress(ChildProcessError):
                while self._collect(-group, 0):
                    continue
            if group not in self.returncodes:  # Unconfined, it may have left its group.
                os.kill(group, signal.SIGKILL)
                self._collect(group, 0)

    def _collect(self, which: int, options: int) -> bool:
        pid, status, use = os.wait4(which, options)
        if pid:
            self.returncodes[pid] = os.waitstatus_to_exitcode(status)
            self._used[abs(which)] += use.ru_utime + use.ru_stime
        return bool(pid)

    def close(self) -> None:
        self._end_all()
        os.close(self._output)
        os.close(self.output_end)

    def _follow(self, last: int) -> None:
        poller = select.poll()
        for fd in (self._output, self._control, self._child_ended):
            poller.register(fd, select.POLLIN)
        checked = time.monotonic()
        while True:
            for fd, _ in poller.poll(_TICK * 1000):
                if fd == self._control:
                    raise EOFError  # Overt says nothing during a run, so it has gone.
                data = os.read(fd, MB // 16)
                if fd == self._output:
                    self._keep(data)
                elif self._collect(last, os.WNOHANG):
                    return
            if self._printed > OUTPUT_MB * MB:
                raise _Over("output", f"printed more than {OUTPUT_MB} MB")
            if (passed := time.monotonic() - checked) >= _TICK:
                # A longer gap means that this server was not running, which is not their sleep.
                self._check(min(passed, 2 * _TICK))
                checked = time.monotonic()

    def _keep(self, data: bytes) -> None:
        self._printed += len(data)
        self._tail = (self._tail + data)[-_KEPT_BYTES:]

    def _check(self, passed: float) -> None:
        usages = measure(self._cpu_limits)
        for group, usage in usages.items():
            self._check_group(usage, self._cpu_limits[group])
        room = 4 * self._limits.file_mb
        processes = [pid for usage in usages.values() for pid in usage.processes]
        if self._folder.used_bytes(processes, room * MB) > room * MB:
            raise _Over("output", f"wrote more than {room} MB of files")
        if not any(usage.awake for usage in usages.values()):
            self._idle += passed
        patience = self._limits.idle_seconds or idle_seconds(self._limits.cpu_seconds)
        if self._idle > patience:
            raise _Over("timeout", f"slept or waited for more than {patience:g} s")
        longest = patience + _SLOWEST_MACHINE * self._limits.cpu_seconds
        if time.monotonic() - self._began > longest:
            raise _Over("timeout", f"had not ended after {longest:g} s")

    def _check_group(self, usage: Usage, cpu_seconds: float) -> None:
        if usage.threads > THREADS:
            raise _Over("memory", f"started more than {THREADS} processes and threads")
        if usage.exceeds_memory(self._limits.memory_mb * MB):
            raise _Over("memory", f"used more than {self._limits.memory_mb} MB of memory")
        if usage.cpu_seconds > cpu_seconds:
            raise _too_slow(cpu_seconds)


def _too_slow(cpu_seconds: float) -> _Over:
    return _Over("timeout", f"used more than {cpu_seconds:g} s of CPU time")
