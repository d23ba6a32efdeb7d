"""What the processes of a group use at this moment, read from /proc."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH208

import os
from collections.abc import Iterable
from contextlib import suppress

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Positions in /proc/PID/stat, counted from the field after the command's name.
_STATE, _TIMES, _THREADS, _RESIDENT = 0, slice(11, 15), 17, 21


class Usage:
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
        self.awake = self.awake or _is_awake(fields) or (threads > 1 and _any_thread_awake(pid))

    def exceeds_memory(self, limit: int) -> bool:
        """Whether memory is above `limit`. RSS counts shared pages twice, so PSS confirms it."""
        if self.resident_bytes <= limit or len(self._processes) == 1:
            return self.resident_bytes > limit
        return sum(map(_proportional_bytes, self._processes)) > limit


def members(groups: Iterable[int], ignored: int) -> dict[int, list[int]]:
    """The processes in each group."""
    found: dict[int, list[int]] = {group: [] for group in groups}
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if pid != ignored and (group := os.getpgid(pid)) in found:
                    found[group].append(pid)
            except OSError:  # It has just ended.
                continue
    return found


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 4096)
    finally:
        os.close(fd)


def _stat(path: str) -> list[bytes]:
    return _read(path).rpartition(b")")[2].split()


def _is_awake(fields: list[bytes]) -> bool:
    return fields[_STATE] in (b"R", b"D")


def _any_thread_awake(pid: int) -> bool:
    folder = f"/proc/{pid}/task"
    return any(_is_awake(_stat(f"{folder}/{thread}/stat")) for thread in os.listdir(folder))


def _proportional_bytes(pid: int) -> int:
    try:
        words = _read(f"/proc/{pid}/smaps_rollup").split()
        return int(words[words.index(b"Pss:") + 1]) * 1024
    except (OSError, ValueError):  # It has just ended.
        return 0
