"""Writes a program's files, and has its modules imported from memory, out of the code's reach."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH103, PTH108, PTH119, PTH120, PTH123

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileNotFoundError):  # It may have become a link to another file.
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(content)


@contextmanager
def restoring(paths: Iterable[str]) -> Iterator[None]:
    """Undo what the block does to these files."""
    before = {path: _read(path) for path in paths}
    try:
        yield
    finally:
        for path, content in before.items():
            if content is not None and _read(path) != content:
                write(path, content)


def _read(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None


class FolderImporter:
    """Finds modules as Python does, but has `execute` run those at `paths`.

    A conftest.py that is not among them is the code's own work, so it is left empty.
    """

    def __init__(
        self,
        paths: Collection[str],
        create: Callable[[str], ModuleType | None],
        execute: Callable[[str, ModuleType], None],
    ) -> None:
        class Loader(SourceFileLoader):
            def create_module(self, spec: ModuleSpec) -> ModuleType | None:
                return create(self.path)

            def exec_module(self, module: ModuleType) -> None:
                if self.path in paths:
                    execute(self.path, module)

        self._paths, self._loader = paths, Loader
        self._names = {"conftest.py", *map(os.path.basename, paths)}

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and os.path.basename(spec.origin) in self._names:
            file = os.path.realpath(spec.origin)
            if file in self._paths or spec.origin.endswith("/conftest.py"):
                spec.loader = self._loader(name, file)
        return spec
