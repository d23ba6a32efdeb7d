"""Calls into the C library that Python does not wrap."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_libc_with_gil = ctypes.PyDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a libc function. Integers go as `long`, as variadic `syscall` and `prctl` need."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise last_error(function)
    return result


def prepared(function: str, *arguments: int) -> Callable[..., int]:
    """A libc function with its first arguments, which returns a negative number if it fails.

    It runs no Python code, and so writes to few of the pages that a fork shares.
    """
    words: list[Any] = [ctypes.c_long(value) for value in arguments]
    return partial(getattr(_libc_with_gil, function), *words)


def last_error(function: str) -> OSError:
    number = ctypes.get_errno()
    return OSError(number, f"{function}: {os.strerror(number)}")
