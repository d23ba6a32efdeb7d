"""Patches that keep `multiprocessing` and `subprocess` working. Security does not rest on them."""

import os
import struct
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import SimpleNamespace
from typing import Any

from overt.sandbox.inside.process.libc import call

SIGNAL = struct.Struct("ii")
"""A process and a signal, for the fork server to send."""
_SEMAPHORE_BYTES = 128
_semaphores: list[Any] = []
"""Kept alive for good: freeing one calls `sem_close`, which is only for named semaphores."""


def install(signals: int | None) -> None:
    """Install the patches. With the pipe `signals`, `os.kill` asks the fork server to send signals.

    That is for kernels on which seccomp lets a program signal only itself.
    """
    sys.meta_path.insert(0, _Finder())
    for name in _AFTER_IMPORT.keys() & sys.modules.keys():  # A preloaded library imported it.
        _AFTER_IMPORT[name](sys.modules[name])
    if signals is None:
        return
    kill = os.kill

    def kill_own(pid: int, number: int, /) -> None:
        try:
            kill(pid, number)
        except PermissionError:
            if pid <= 0 or pid == os.getpgrp() or os.getpgid(pid) != os.getpgrp():
                raise
            os.write(signals, SIGNAL.pack(pid, number))

    os.kill = kill_own


def _semaphore(kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
    """An unnamed semaphore in shared memory, in place of the usual file in /dev/shm."""
    ctypes = import_module("ctypes")
    memory = import_module("mmap").mmap(-1, _SEMAPHORE_BYTES)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    call("sem_init", address, 1, value)
    semaphore = import_module("_multiprocessing").SemLock._rebuild(address, kind, most, None)
    _semaphores.append((memory, semaphore))
    return semaphore


def _start_by_forking(context: Any) -> None:
    """Make `fork` the default start method. From Python 3.14 the default needs a socket."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _use_nameless_semaphores(synchronize: Any) -> None:
    synchronize._multiprocessing = SimpleNamespace(SemLock=_semaphore)


def _share_in_own_folder(heap: Any) -> None:
    heap.Arena._dir_candidates = []


_AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "multiprocessing.context": _start_by_forking,
    "multiprocessing.synchronize": _use_nameless_semaphores,
    "multiprocessing.heap": _share_in_own_folder,
}


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]
