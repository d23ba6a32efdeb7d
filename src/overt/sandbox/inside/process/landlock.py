"""Landlock rules: which files a process may use, and which processes it may signal."""

import errno
import os
import stat
import struct
from collections.abc import Iterable

from overt.sandbox.inside.process.libc import call, last_error, prepared

_CREATE, _ADD_RULE, RESTRICT = 444, 445, 446  # the same on x86-64 and arm64
_EXECUTE, _WRITE, _READ, _LIST = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_FILE_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_SIGNALS_AND_SOCKETS = 3

RENAME_ABI = 2
"""From this version, in Linux 5.19, a confined process can move a file to another folder."""
TRUNCATE_ABI = 3
"""From this version, in Linux 6.2, Landlock covers `truncate`."""
SIGNALS_ABI = 6
"""From this version, in Linux 6.12, Landlock keeps signals inside the sandbox."""


def abi() -> int:
    """The Landlock ABI version that the kernel honours. Raise `OSError` if it has no Landlock."""
    version = call("syscall", _CREATE, None, 0, 1)
    try:
        os.close(_create(version))
    except OSError as error:
        # Some RHEL 9 kernels report version 6, but reject its scopes.
        if version < SIGNALS_ABI or error.errno != errno.EINVAL:
            raise
        return SIGNALS_ABI - 1
    return version


def _file_rights(version: int) -> int:
    return (1 << _FILE_RIGHTS_BY_ABI[min(version, 5)]) - 1


def _create(version: int) -> int:
    handled = struct.pack("Q", _file_rights(version))
    if version >= SIGNALS_ABI:
        handled += struct.pack("2Q", 0, _SIGNALS_AND_SOCKETS)
    return call("syscall", _CREATE, handled, len(handled), 0)


class Ruleset:
    """Built once but applied by each child, so siblings cannot trace or signal each other."""

    def __init__(self, version: int, folder: str, readable: Iterable[str]) -> None:
        self.fd = _create(version)
        self._restrict = prepared("syscall", RESTRICT, self.fd, 0)
        self._allow(folder, _file_rights(version) & ~_MAKE_DEVICES)
        self._allow(os.devnull, _READ | _WRITE)
        for path in readable:
            try:
                only_list = path.endswith("/")
                self._allow(path, _LIST if only_list else _READ | _LIST | _EXECUTE)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue

    def _allow(self, path: str, rights: int) -> None:
        fd = os.open(path, os.O_PATH)
        try:
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                rights &= ~_LIST
            call("syscall", _ADD_RULE, self.fd, 1, struct.pack("=Qi", rights, fd), 0)
        finally:
            os.close(fd)

    def apply(self) -> None:
        if self._restrict() < 0:
            raise last_error("landlock_restrict_self")
