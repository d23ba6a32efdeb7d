"""Ends a candidate's process when one call has used up its CPU time.

The candidate could switch it off. What binds is the server's limit on all calls together.
"""

import ctypes
import signal
import struct
import sys
import time

_LONGEST = 2**31


class CallTimer:
    """A POSIX timer on the scheduler's exact clock.

    `setitimer` counts clock ticks, which a busy machine charges to the wrong process.
    """

    def __init__(self) -> None:
        self._timer: ctypes.c_void_p | None = None
        """Made at the first start, as a fork inherits no timer."""

    def start(self, seconds: float) -> None:
        """Count from now. 0 stops it."""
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


def _load() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1")


_librt = _load()
