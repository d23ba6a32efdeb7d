"""The one folder that a fork server's children may write to."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH101, PTH102, PTH104, PTH106, PTH108, PTH112, PTH116, PTH208

import os
from contextlib import suppress

from overt.sandbox.inside.messages import MB
from overt.sandbox.inside.process.libc import call

_MODE = 0o700
_NO_SETUID, _NO_DEVICES, _BIND, _DETACH = 2, 4, 1 << 12, 2
_ENTRY_BYTES = 4096
"""Charged for each directory entry, so that empty files count against the quota too."""


class PrivateFolder:
    """A tmpfs that is visible only in the fork server's mount namespace, and disappears with it."""

    def __init__(self, path: str, aliases: tuple[str, ...]) -> None:
        self.path, self._aliases = path, aliases
        self.create()

    def create(self) -> None:
        flags, options = _NO_SETUID | _NO_DEVICES, b"size=2g,nr_inodes=100k,mode=700"
        call("mount", b"tmpfs", os.fsencode(self.path), b"tmpfs", flags, options)
        for alias in self._aliases:
            call("mount", os.fsencode(self.path), os.fsencode(alias), None, _BIND, None)

    def remove(self) -> None:
        for path in (*self._aliases, self.path):
            call("umount2", os.fsencode(path), _DETACH)

    def used_bytes(self, processes: list[int], enough: int) -> int:
        use = os.statvfs(self.path)
        entries = use.f_files - use.f_ffree
        elsewhere = _deleted_files(processes, except_on=os.stat(self.path).st_dev)
        return (use.f_blocks - use.f_bfree) * use.f_frsize + entries * _ENTRY_BYTES + elsewhere

    def check_room(self) -> None:
        """Nothing to check: no other process can fill this tmpfs."""


class DiskFolder:
    """A folder among the user's temporary files, for a fork server without namespaces."""

    def __init__(self, parent: str) -> None:
        self.path = f"{parent}/overt-{os.urandom(8).hex()}"
        self.create()

    def create(self) -> None:
        os.mkdir(self.path, _MODE)

    def remove(self) -> None:
        remove_tree(self.path)

    def used_bytes(self, processes: list[int], enough: int) -> int:
        """The size of the folder and of deleted, open files. Counting stops above `enough`."""
        total = _deleted_files(processes)
        folders = [self.path]
        while folders and total <= enough:
            try:
                with os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        total += _ENTRY_BYTES + entry.stat(follow_symlinks=False).st_blocks * 512
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:  # A folder that is too deep or unreadable could hide any amount.
                return enough + 1
        return total

    def check_room(self) -> None:
        room = os.statvfs(self.path)
        if room.f_blocks and room.f_bavail * room.f_frsize < MB:
            raise OSError(f"the disk that holds {self.path} is full")


def is_untouched(path: str) -> bool:
    try:
        return os.stat(path).st_mode & 0o7777 == _MODE and not os.listdir(path)
    except OSError:
        return False


def _deleted_files(processes: list[int], except_on: int | None = None) -> int:
    """The total size of the open files that are unlinked, or come from `memfd_create`."""
    sizes = {}
    for pid in processes:
        with suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    file = os.stat(f"/proc/{pid}/fd/{name}")
                    if file.st_nlink == 0 and file.st_dev != except_on:
                        sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def remove_tree(root: str) -> None:
    """Remove a tree of any depth and permissions. Subfolders move up, to keep paths short."""
    if not os.path.isdir(root):
        return
    os.chmod(root, _MODE)
    folders = [root]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, _MODE)
                folders.append(f"{root}/{os.urandom(8).hex()}")
                os.rename(entry.path, folders[-1])
            else:
                os.unlink(entry.path)
        if folder != root:
            os.rmdir(folder)
    os.rmdir(root)
