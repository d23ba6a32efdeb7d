"""Calls into the C library that Python does not wrap."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_fork = ctypes.PyDLL(None, use_errno=True).fork


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a libc function. Integers go as `long`, as variadic `syscall` and `prctl` need."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def bare_fork() -> int:
    """Call libc's fork, skipping Python's at-fork work, which a single thread does not need."""
    child: int = _fork()
    if child < 0:
        raise OSError(f"fork: {os.strerror(ctypes.get_errno())}")
    return child
