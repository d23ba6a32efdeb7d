"""Gives a process that `multiprocessing` starts by `spawn` the program's code and semaphores.

Such a process is a new interpreter that cannot import Overt, so all it gets is plain Python.
"""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH103, PTH123

import marshal
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import CodeType
from typing import Any

SEMAPHORE_BYTES = 128
_MAP_IN_CHILD = """
(c := __import__("ctypes")).CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_size_t, *[c.c_int] * 3, c.c_long)(
    ("mmap", c.CDLL(None))
)(None, {size}, {protection}, {flags}, {fd}, 0)
"""

modules: dict[str, Callable[[], list[CodeType]]] = {}
"""By name, the modules that exist only in memory, each as the parts that a new process runs."""


def send_modules(spawn: Any) -> None:
    """Patch `multiprocessing.spawn`, so that its children find `modules` as files."""
    original, temporary = spawn.get_preparation_data, os.environ.get("TMPDIR", ".")

    @cache
    def written() -> str:
        os.makedirs(folder := f"{temporary}/.spawn-{os.getpid()}", exist_ok=True)
        for name, parts in modules.items():
            with open(f"{folder}/{name}.py", "w") as file:
                packed = marshal.dumps(parts())
                file.write(f"for _part in __import__('marshal').loads({packed!r}): exec(_part)")
        return folder

    def get_preparation_data(name: str) -> dict[str, Any]:
        data: dict[str, Any] = original(name)
        data["sys_path"].append(written())
        if "__main__" in modules:
            data["init_main_from_path"] = f"{written()}/__main__.py"
        return data

    spawn.get_preparation_data = get_preparation_data


class SharedPage:
    """A semaphore's memory. Unpickled in a child that inherits `fd`, it is its address there."""

    def __init__(self, fd: int) -> None:
        mmap = import_module("mmap")
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        self._source = _MAP_IN_CHILD.format(
            size=SEMAPHORE_BYTES, protection=protection, flags=mmap.MAP_SHARED, fd=fd
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (self._source, {})
