"""Watches a program's processes until they end or exceed a limit."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH208

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from overt.sandbox.inside.messages import MB, Exceeded, ProcessResult, ResourceLimits, idle_seconds
from overt.sandbox.inside.process.folder import DiskFolder, PrivateFolder
from overt.sandbox.inside.process.launcher import ProcessGroup

OUTPUT_MB = 1024
THREADS = 1024
"""Threads and processes together."""
_MANY_PROCESSES = 128
"""A group with more processes gets the lowest priority, so that it cannot starve the watchdog."""
_KEPT_BYTES = 16 * 1024
_READ_BYTES = 64 * 1024
_LARGEST_PIPE = MB
_TICK = 0.025
_WALL_CLOCK_FACTOR = 100
"""The wall-clock limit, as a multiple of the CPU limit. It is high to allow for a busy machine."""
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Positions in /proc/PID/stat, counted from the field after the command's name.
_STATE, _TIMES, _THREADS, _RESIDENT = 0, slice(11, 15), 17, 21
_AWAKE = (b"R", b"D")


class _LimitExceeded(Exception):
    def __init__(self, exceeded: Exceeded, reason: str) -> None:
        self.exceeded, self.reason = exceeded, reason


class _Usage:
    """Totals for one process group. Without /proc, as on macOS, it reads as empty and asleep."""

    def __init__(self, processes: list[int]) -> None:
        self._processes = processes
        self.threads = 0
        self.cpu_seconds = 0.0
        self.resident_bytes = 0
        self.awake = False
        """Whether some thread runs, or waits for a core or the disk."""
        for pid in processes:
            with suppress(OSError):  # It has just ended.
                self._add(pid)

    def _add(self, pid: int) -> None:
        fields = _stat(f"/proc/{pid}/stat")
        threads = int(fields[_THREADS])
        self.threads += threads
        self.cpu_seconds += sum(map(int, fields[_TIMES])) / _TICKS_PER_SECOND
        self.resident_bytes += int(fields[_RESIDENT]) * _PAGE_BYTES
        self.awake |= fields[_STATE] in _AWAKE
        self.awake = self.awake or (threads > 1 and _any_thread_awake(pid))

    def exceeds_memory(self, limit: int) -> bool:
        """Whether memory is above `limit`. RSS counts shared pages twice, so PSS confirms it."""
        if self.resident_bytes <= limit or len(self._processes) == 1:
            return self.resident_bytes > limit
        return sum(map(_proportional_bytes, self._processes)) > limit


class Watchdog:
    """Enforces the limits on one run, and collects its output."""

    def __init__(
        self,
        limits: ResourceLimits,
        folder: PrivateFolder | DiskFolder,
        control: socket.socket,
        sentinels: tuple[bytes, ...] = (),
    ) -> None:
        self._limits = limits
        self._folder = folder
        self._control = control.fileno()
        self._output, self.output_end = os.pipe()
        self._tail = b""
        self._sentinels, self._saw_sentinel = sentinels, False
        self._printed = self._printed_at_check = 0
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
                        self._keep(os.read(fd, _READ_BYTES))
                    elif readers[fd]():
                        return True
                if (passed := time.monotonic() - checked) >= _TICK:
                    # Cap the gap: time in which this fork server was descheduled is not idle time.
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
            for _ in range(_LARGEST_PIPE // _READ_BYTES):
                self._keep(os.read(self._output, _READ_BYTES))
        if over is None and self._printed > OUTPUT_MB * MB:
            over = _too_much_output()
        output = self._tail.decode(errors="replace")
        result = ProcessResult(returncode, output, cpu_seconds, saw_sentinel=self._saw_sentinel)
        if over:
            return result._replace(exceeded=over.exceeded, reason=over.reason)
        self._folder.check_room()
        return result

    def close(self) -> None:
        os.close(self._output)
        os.close(self.output_end)

    def _keep(self, data: bytes) -> None:
        self._printed += len(data)
        text = self._tail + data
        self._saw_sentinel = self._saw_sentinel or any(mark in text for mark in self._sentinels)
        self._tail = text[-_KEPT_BYTES:]

    def _check(self, groups: list[ProcessGroup], ignored: int, passed: float) -> None:
        if self._printed > OUTPUT_MB * MB:
            raise _too_much_output()
        members = _members([group.leader for group in groups], ignored)
        usages = [self._check_group(group, members[group.leader]) for group in groups]
        room = 4 * self._limits.file_mb
        if self._folder.used_bytes(members[groups[0].leader], room * MB) > room * MB:
            raise _LimitExceeded("output", f"wrote more than {room} MB of files")
        # A program that fills the pipe sleeps only because this fork server has yet to empty it.
        flooding = self._printed - self._printed_at_check >= _READ_BYTES // 2
        self._printed_at_check = self._printed
        if not flooding and not any(usage.awake for usage in usages):
            self._idle += passed
        idle_limit = self._limits.idle_seconds or idle_seconds(self._limits.cpu_seconds)
        if self._idle > idle_limit:
            raise _LimitExceeded("timeout", f"slept or waited for more than {idle_limit:g} s")
        longest = idle_limit + _WALL_CLOCK_FACTOR * self._limits.cpu_seconds
        if time.monotonic() - self._began > longest:
            raise _LimitExceeded("timeout", f"had not ended after {longest:g} s")

    def _check_group(self, group: ProcessGroup, processes: list[int]) -> _Usage:
        if len(processes) > _MANY_PROCESSES:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, group.leader, 19)
            group.priority_lowered = True
        if len(processes) > THREADS or (usage := _Usage(processes)).threads > THREADS:
            raise _LimitExceeded("memory", f"started more than {THREADS} processes and threads")
        if usage.exceeds_memory(self._limits.memory_mb * MB):
            raise _LimitExceeded("memory", f"used more than {self._limits.memory_mb} MB of memory")
        if usage.cpu_seconds > group.cpu_limit:
            raise _too_slow(group.cpu_limit)
        return usage


def _too_slow(cpu_seconds: float) -> _LimitExceeded:
    return _LimitExceeded("timeout", f"used more than {cpu_seconds:g} s of CPU time")


def _too_much_output() -> _LimitExceeded:
    return _LimitExceeded("output", f"printed more than {OUTPUT_MB} MB")


def _members(groups: Iterable[int], ignored: int) -> dict[int, list[int]]:
    """The processes in each group."""
    members: dict[int, list[int]] = {group: [] for group in groups}
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if pid != ignored and (group := os.getpgid(pid)) in members:
                    members[group].append(pid)
            except OSError:  # It has just ended.
                continue
    return members


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 4096)
    finally:
        os.close(fd)


def _stat(path: str) -> list[bytes]:
    return _read(path).rpartition(b")")[2].split()


def _any_thread_awake(pid: int) -> bool:
    folder = f"/proc/{pid}/task"
    return any(_stat(f"{folder}/{thread}/stat")[_STATE] in _AWAKE for thread in os.listdir(folder))


def _proportional_bytes(pid: int) -> int:
    try:
        words = _read(f"/proc/{pid}/smaps_rollup").split()
        return int(words[words.index(b"Pss:") + 1]) * 1024
    except (OSError, ValueError):  # It has just ended.
        return 0
