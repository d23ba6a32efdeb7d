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
from overt.sandbox.inside.python.spawning import SEMAPHORE_BYTES, SharedPage, send_modules

SIGNAL = struct.Struct("ii")
"""A process and a signal, for the fork server to send."""
_semaphores: list[Any] = []
"""Kept alive for good: freeing one calls `sem_close`, which is only for named semaphores."""
_memory_files: dict[int, int] = {}
"""By address, the file behind each semaphore that a process started by `spawn` may use."""


def install(confined: bool, signals: int | None) -> None:
    """Install the patches. With the pipe `signals`, `os.kill` asks the fork server to send signals.

    That is for kernels on which seccomp lets a program signal only itself.
    """
    if confined:
        _AFTER_IMPORT.update(_WHEN_CONFINED)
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
    fd = -1
    if not unlink:  # So it is not only for forks.
        os.ftruncate(fd := os.memfd_create(name), SEMAPHORE_BYTES)
    memory = import_module("mmap").mmap(fd, SEMAPHORE_BYTES)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    _memory_files[address] = fd
    call("sem_init", address, 1, value)
    semaphore = import_module("_multiprocessing").SemLock._rebuild(address, kind, most, None)
    _semaphores.append((memory, semaphore))
    return semaphore


def _start_by_forking(context: Any) -> None:
    """Make `fork` the default start method. From Python 3.14 the default needs a socket."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _use_nameless_semaphores(synchronize: Any) -> None:
    synchronize._multiprocessing = SimpleNamespace(SemLock=_semaphore)
    original = synchronize.SemLock.__getstate__

    def state_for_child(lock: Any) -> tuple[Any, ...]:
        address, *rest = original(lock)
        if (fd := _memory_files[address]) < 0:
            raise RuntimeError("a lock of the fork context cannot be shared with a spawned process")
        return SharedPage(synchronize.context.get_spawning_popen().duplicate_for_child(fd)), *rest

    synchronize.SemLock.__getstate__ = state_for_child


def _share_in_own_folder(heap: Any) -> None:
    heap.Arena._dir_candidates = []


_AFTER_IMPORT: dict[str, Callable[[Any], None]] = {"multiprocessing.spawn": send_modules}
_WHEN_CONFINED = {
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
