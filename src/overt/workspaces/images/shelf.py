"""`Shelf`: a folder of layers that threads and processes fill, use and empty at the same time."""

import fcntl
import hashlib
import os
import shutil
import struct
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from overt.errors import MachineError
from overt.workspaces.images.children import wait_until

_F_OFD_SETLK = 37
"""Linux's lock of an open file, which keeps threads apart too. conda-forge's Python lacks it."""


class Locks:
    """Named locks. Each is one byte of a file, so any number of them cost one descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def take(self, name: str, *, shared: bool = False) -> bool:
        """Take the lock if it is free, and say whether it was."""
        try:
            self._set(name, fcntl.F_RDLCK if shared else fcntl.F_WRLCK)
        except BlockingIOError:
            return False
        return True

    def wait_for(self, name: str, *, shared: bool = False) -> None:
        wait_until(partial(self.take, name, shared=shared))

    def release(self, name: str | None = None) -> None:
        """Release that lock, or all."""
        self._set(name, fcntl.F_UNLCK)

    def _set(self, name: str | None, kind: int) -> None:
        start = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) if name else 0
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, bool(name), 0)
        fcntl.fcntl(self._descriptor, _F_OFD_SETLK, request)


class Shelved(NamedTuple):
    """One entry. Until it is ready, its size is an estimate."""

    name: str
    size: int
    touched_ns: int
    is_ready: bool


class Shelf:
    """An entry appears and leaves by a rename, so it is whole or absent.

    A small file holds its size and its time. That is written first and removed last.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # It may be a link to another disk, and still dangle.
        self.data, self._sizes = self.folder / "sha256", self.folder / "sizes"
        self._scratch = self.folder / "scratch"
        # Other users stay out, as an image may be private, and may hold set-uid programs.
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for part in (self.data, self._sizes, self._scratch):
            part.mkdir(0o700, exist_ok=True)

    def has(self, name: str) -> bool:
        return (self.data / name).exists()

    def entries(self) -> list[Shelved]:
        """Every entry, the one that was touched longest ago first."""
        entries = []
        for path in self._sizes.iterdir():
            with suppress(FileNotFoundError):
                size, touched_ns = int(path.read_bytes() or 0), path.stat().st_mtime_ns
                entries.append(Shelved(path.name, size, touched_ns, self.has(path.name)))
        return sorted(entries, key=lambda entry: entry.touched_ns)

    def size(self) -> int:
        return sum(entry.size for entry in self.entries() if entry.is_ready)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def shares_disk(self, other: "Shelf") -> bool:
        return self.folder.stat().st_dev == other.folder.stat().st_dev

    def record(self, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            (self._sizes / name).write_text(str(size))
        self.touch(sizes)

    def touch(self, names: Iterable[str]) -> None:
        for name in names:
            now = time.time_ns()
            with suppress(FileNotFoundError):
                os.utime(self._sizes / name, ns=(now, now))

    @contextmanager
    def locks(self) -> Iterator[Locks]:
        descriptor = os.open(self.folder / "locks", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            yield (locks := Locks(descriptor))
        finally:
            with suppress(OSError):
                locks.release()  # Closing would not do that while a forked child lives.
            os.close(descriptor)

    @contextmanager
    def using(self, names: Iterable[str]) -> Iterator[None]:
        """Keep these entries from being evicted, also those that are yet to be made."""
        with self.locks() as locks:
            for name in names:
                locks.wait_for(name, shared=True)
            yield

    @contextmanager
    def making(self, names: Iterable[str]) -> Iterator[set[str]]:
        """Yield those of `names` that are missing, once no one else is making any of them."""
        missing = set()
        with self.locks() as locks:
            for name in sorted(set(names)):
                locks.wait_for(f"making {name}")
                if self.has(name):
                    locks.release(f"making {name}")
                else:
                    missing.add(name)
            yield missing

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder on this disk. If the process is killed, `sweep` removes it."""
        folder = self._scratch / uuid4().hex
        with self.using([folder.name]):
            folder.mkdir()
            try:
                yield folder
            finally:
                _remove(folder)

    def evict(self, name: str) -> bool:
        """Remove the entry unless it is in use, and say whether it is gone."""
        with self.locks() as locks:
            if not locks.take(name):
                return False
            with self.scratch() as trash:
                with suppress(FileNotFoundError):
                    (self.data / name).rename(trash / name)
                (self._sizes / name).unlink(missing_ok=True)
                locks.release()
        return True

    def sweep(self) -> None:
        """Remove what interrupted processes have left."""
        with self.locks() as locks:
            for folder in self._scratch.iterdir():
                if locks.take(folder.name):
                    _remove(folder)
        for entry in self.entries():
            if not entry.is_ready:
                self._forget(entry.name)

    def _forget(self, name: str) -> None:
        with self.locks() as locks:
            if locks.take(name) and not self.has(name):
                (self._sizes / name).unlink(missing_ok=True)


def _remove(folder: Path) -> None:
    """An image's folders may be closed to their own owner, and nest deeper than Python recurses."""
    script = 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
    done = subprocess.run(["/bin/sh", "-c", script, folder], capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MachineError(f"cannot remove {folder}: {cause}", "check the disk and the permissions")
