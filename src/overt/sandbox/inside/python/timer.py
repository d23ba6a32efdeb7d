"""Limits the CPU time of one call, or of the charged parts of a program."""

import ctypes
import signal
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import process_time

_LONGEST = 2**31
_librt = ctypes.CDLL(None) if sys.platform == "linux" else None
if _librt and not hasattr(_librt, "timer_create"):
    _librt = ctypes.CDLL("librt.so.1")


class CallTimer:
    """Kills the candidate's process when one call has used up its CPU time.

    It is a POSIX CPU timer, because `setitimer` counts ticks, which a busy machine charges to the
    wrong process. A candidate can disable it, but not the fork server's limit on all calls.
    """

    def __init__(self) -> None:
        self._timer: ctypes.c_void_p | None = None
        """Made at the first start, as a fork inherits no timer."""

    def start(self, seconds: float) -> None:
        """Restart the timer. 0 stops it."""
        if not _librt:
            signal.setitimer(signal.ITIMER_PROF, min(seconds, _LONGEST))
            return
        if self._timer is None:
            self._timer = ctypes.c_void_p()
            event = struct.pack("Pii", 0, signal.SIGPROF, 0).ljust(64, b"\0")
            if _librt.timer_create(time.CLOCK_PROCESS_CPUTIME_ID, event, ctypes.byref(self._timer)):
                raise OSError("timer_create failed")
        expiry = struct.pack("4l", 0, 0, *divmod(int(min(seconds, _LONGEST) * 1e9), 10**9))
        _librt.timer_settime(self._timer, 0, expiry, None)


class Budget:
    """The CPU time that a shared program has left. What runs in its `with` block is not charged.

    That is Overt's own work and the tests' imports, whose time the answer cannot change.
    """

    def __init__(self, seconds: float, report: Callable[[float], None]) -> None:
        """`report` gets the seconds that have gone uncharged in all."""
        self._timer = CallTimer()
        self._seconds = seconds
        self._report = report
        self._uncharged = self._paused_at = 0.0
        self._depth = 0
        self.restart()

    def restart(self, seconds: float = 0) -> None:
        """Begin a new call, which gets the longer of `seconds` and the time limit."""
        self._ends_at = process_time() + max(seconds, self._seconds)
        self._timer.start(max(seconds, self._seconds))

    def __enter__(self) -> None:
        self._set_depth(self._depth + 1)

    def __exit__(self, *error: object) -> None:
        self._set_depth(self._depth - 1)

    @contextmanager
    def charged(self) -> Iterator[None]:
        """Charge a part of an uncharged block, as when the tests' imports lead to the answer."""
        depth = self._depth
        self._set_depth(0)
        try:
            yield
        finally:
            self._set_depth(depth)

    def _set_depth(self, depth: int) -> None:
        before, self._depth = self._depth, depth
        if depth and not before:
            self._timer.start(0)
            self._paused_at = process_time()
        elif before and not depth:
            self._resume()

    def _resume(self) -> None:
        paused = process_time() - self._paused_at
        self._uncharged += paused
        self._ends_at += paused
        self._timer.start(max(self._ends_at - process_time(), 1e-6))
        self._report(self._uncharged)
