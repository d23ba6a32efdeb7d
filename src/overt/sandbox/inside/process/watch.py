"""Watches a program's processes until they end or exceed a limit."""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from overt.sandbox.inside.messages import MB, Exceeded, ProcessResult, ResourceLimits
from overt.sandbox.inside.process.folder import DiskFolder, PrivateFolder
from overt.sandbox.inside.process.launcher import ProcessGroup
from overt.sandbox.inside.process.usage import Usage, members

OUTPUT_MB = 1024
THREADS = 1024
"""Threads and processes together."""
_MANY_PROCESSES = 128
"""A group with more processes gets the lowest priority, so that it cannot starve the watchdog."""
_KEPT_BYTES = 16 * 1024
_TICK = 0.025
_WALL_CLOCK_FACTOR = 100
"""The wall-clock limit, as a multiple of the CPU limit. It is high to allow for a busy machine."""


def idle_seconds(cpu_seconds: float) -> float:
    """How long a program with this CPU limit may sleep."""
    return 2 * cpu_seconds + 5


class _LimitExceeded(Exception):
    def __init__(self, exceeded: Exceeded, reason: str) -> None:
        self.exceeded, self.reason = exceeded, reason


class Watchdog:
    """Enforces the limits on one run, and collects its output."""

    def __init__(
        self, limits: ResourceLimits, folder: PrivateFolder | DiskFolder, control: int
    ) -> None:
        self._limits = limits
        self._folder = folder
        self._control = control
        self._output, self.output_end = os.pipe()
        self._tail = b""
        self._printed = 0
        self._idle = 0.0
        self._began = time.monotonic()
        self._over: _LimitExceeded | None = None

    def follow(
        self,
        groups: list[ProcessGroup],
        readers: Mapping[int, Callable[[], object]],
        ignored: int = 0,
    ) -> bool:
        """Poll until a reader returns true (return True) or a limit is exceeded (return False).

        `readers` maps file descriptors to callbacks. `groups[0]` holds the program's processes. The
        process `ignored` is left out of all counts.
        """
        poller = select.poll()
        for fd in (self._output, self._control, *readers):
            poller.register(fd, select.POLLIN)
        checked = time.monotonic()
        try:
            while True:
                for fd, _ in poller.poll(_TICK * 1000):
                    if fd == self._control:
                        raise EOFError  # Overt sends nothing during a run, so it disconnected.
                    if fd == self._output:
                        self._keep(os.read(fd, MB // 16))
                    elif readers[fd]():
                        return True
                if (passed := time.monotonic() - checked) >= _TICK:
                    # Cap the gap: time in which this server was descheduled is not idle time.
                    self._check(groups, ignored, min(passed, 2 * _TICK))
                    checked = time.monotonic()
        except _LimitExceeded as over:
            self._over = over
            return False

    def result(self, returncode: int, cpu_seconds: float) -> ProcessResult:
        """The result of a run whose processes have ended."""
        over = self._over
        if over is None and cpu_seconds > self._limits.cpu_seconds:
            over = _too_slow(self._limits.cpu_seconds)
        if over is None and returncode == -signal.SIGXFSZ:
            over = _LimitExceeded("output", f"wrote a file of more than {self._limits.file_mb} MB")
        os.set_blocking(self._output, False)
        with suppress(BlockingIOError):
            self._keep(os.read(self._output, MB // 16))
        result = ProcessResult(returncode, self._tail.decode(errors="replace"), cpu_seconds)
        if over:
            return result._replace(exceeded=over.exceeded, reason=over.reason)
        self._folder.check_room()
        return result

    def close(self) -> None:
        os.close(self._output)
        os.close(self.output_end)

    def _keep(self, data: bytes) -> None:
        self._printed += len(data)
        self._tail = (self._tail + data)[-_KEPT_BYTES:]

    def _check(self, groups: list[ProcessGroup], ignored: int, passed: float) -> None:
        if self._printed > OUTPUT_MB * MB:
            raise _LimitExceeded("output", f"printed more than {OUTPUT_MB} MB")
        found = members([group.leader for group in groups], ignored)
        usages = [self._check_group(group, found[group.leader]) for group in groups]
        room = 4 * self._limits.file_mb
        if self._folder.used_bytes(found[groups[0].leader], room * MB) > room * MB:
            raise _LimitExceeded("output", f"wrote more than {room} MB of files")
        if not any(usage.awake for usage in usages):
            self._idle += passed
        idle_limit = self._limits.idle_seconds or idle_seconds(self._limits.cpu_seconds)
        if self._idle > idle_limit:
            raise _LimitExceeded("timeout", f"slept or waited for more than {idle_limit:g} s")
        longest = idle_limit + _WALL_CLOCK_FACTOR * self._limits.cpu_seconds
        if time.monotonic() - self._began > longest:
            raise _LimitExceeded("timeout", f"had not ended after {longest:g} s")

    def _check_group(self, group: ProcessGroup, processes: list[int]) -> Usage:
        if len(processes) > _MANY_PROCESSES:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, group.leader, 19)
            group.priority_lowered = True
        if len(processes) > THREADS or (usage := Usage(processes)).threads > THREADS:
            raise _LimitExceeded("memory", f"started more than {THREADS} processes and threads")
        if usage.exceeds_memory(self._limits.memory_mb * MB):
            raise _LimitExceeded("memory", f"used more than {self._limits.memory_mb} MB of memory")
        if usage.cpu_seconds > group.cpu_limit:
            raise _too_slow(group.cpu_limit)
        return usage


def _too_slow(cpu_seconds: float) -> _LimitExceeded:
    return _LimitExceeded("timeout", f"used more than {cpu_seconds:g} s of CPU time")
