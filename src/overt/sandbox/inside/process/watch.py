"""Watches a program's processes until they end or exceed a limit."""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from overt.sandbox.inside.messages import MB, Exceeded, ResourceLimits, Result
from overt.sandbox.inside.process.folder import DiskFolder, PrivateFolder
from overt.sandbox.inside.process.launcher import Group
from overt.sandbox.inside.process.usage import Usage, members

OUTPUT_MB = 1024
THREADS = 1024
"""Threads and processes together."""
_CROWD = 128
"""So many processes get the lowest priority, or they would starve the watch that must end them."""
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
    """One run, with the pipe that it prints to."""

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
        self._over: _Over | None = None

    def follow(
        self, groups: list[Group], readers: Mapping[int, Callable[[], object]], ignored: int = 0
    ) -> bool:
        """Call each file's reader when it has news, until one returns true, or a limit is passed.

        Says whether the groups stayed within the limits. The first is the program's own, but for
        the process `ignored`.
        """
        poller = select.poll()
        for fd in (self._output, self._control, *readers):
            poller.register(fd, select.POLLIN)
        checked = time.monotonic()
        try:
            while True:
                for fd, _ in poller.poll(_TICK * 1000):
                    if fd == self._control:
                        raise EOFError  # Overt says nothing during a run, so it has gone.
                    if fd == self._output:
                        self._keep(os.read(fd, MB // 16))
                    elif readers[fd]():
                        return True
                if (passed := time.monotonic() - checked) >= _TICK:
                    # A longer gap means that this server was not running, which is not their sleep.
                    self._check(groups, ignored, min(passed, 2 * _TICK))
                    checked = time.monotonic()
        except _Over as over:
            self._over = over
            return False

    def result(self, returncode: int, cpu_seconds: float) -> Result:
        """The result of a run whose processes have ended."""
        over = self._over
        if over is None and cpu_seconds > self._limits.cpu_seconds:
            over = _too_slow(self._limits.cpu_seconds)
        if over is None and returncode == -signal.SIGXFSZ:
            over = _Over("output", f"wrote a file of more than {self._limits.file_mb} MB")
        os.set_blocking(self._output, False)
        with suppress(BlockingIOError):
            self._keep(os.read(self._output, MB // 16))
        result = Result(returncode, self._tail.decode(errors="replace"), cpu_seconds)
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

    def _check(self, groups: list[Group], ignored: int, passed: float) -> None:
        if self._printed > OUTPUT_MB * MB:
            raise _Over("output", f"printed more than {OUTPUT_MB} MB")
        found = members([group.leader for group in groups], ignored)
        usages = [self._check_group(group, found[group.leader]) for group in groups]
        room = 4 * self._limits.file_mb
        if self._folder.used_bytes(found[groups[0].leader], room * MB) > room * MB:
            raise _Over("output", f"wrote more than {room} MB of files")
        if not any(usage.awake for usage in usages):
            self._idle += passed
        patience = self._limits.idle_seconds or idle_seconds(self._limits.cpu_seconds)
        if self._idle > patience:
            raise _Over("timeout", f"slept or waited for more than {patience:g} s")
        longest = patience + _SLOWEST_MACHINE * self._limits.cpu_seconds
        if time.monotonic() - self._began > longest:
            raise _Over("timeout", f"had not ended after {longest:g} s")

    def _check_group(self, group: Group, processes: list[int]) -> Usage:
        if len(processes) > _CROWD:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, group.leader, 19)
            group.slowed = True
        if len(processes) > THREADS or (usage := Usage(processes)).threads > THREADS:
            raise _Over("memory", f"started more than {THREADS} processes and threads")
        if usage.exceeds_memory(self._limits.memory_mb * MB):
            raise _Over("memory", f"used more than {self._limits.memory_mb} MB of memory")
        if usage.cpu_seconds > group.cpu_seconds:
            raise _too_slow(group.cpu_seconds)
        return usage


def _too_slow(cpu_seconds: float) -> _Over:
    return _Over("timeout", f"used more than {cpu_seconds:g} s of CPU time")
