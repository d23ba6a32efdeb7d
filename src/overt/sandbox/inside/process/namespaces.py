"""Starts a fork server in namespaces of its own.

There it sees no network, no other process, and every mount read-only. They are made once for each
fork server, as making them for each program would cost as much as running it.
"""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH112, PTH120, PTH123

import errno
import os
import struct
import sys
from importlib.machinery import SourceFileLoader

from overt.sandbox.inside.process.libc import call

_USER, _MOUNT, _PID, _NET, _IPC = 0x10000000, 0x20000, 0x20000000, 0x40000000, 0x8000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC, _PRIVATE = 1, 2, 4, 8, 1 << 18
_REMOUNT, _BIND, _RECURSIVE = 1 << 5, 1 << 12, 1 << 14
_HARMLESS_DEVICES = (b"/dev/null", b"/dev/zero", b"/dev/random", b"/dev/urandom")
_MOUNT_SETATTR = 442  # the same on x86-64 and arm64
_AT_CWD, _AT_RECURSIVE = -100, 0x8000


def _enter() -> None:
    user, group = os.geteuid(), os.getegid()
    call("unshare", _USER | _MOUNT | _PID | _NET | _IPC)
    # Only user 0 keeps the right to mount across exec. Outside, it is still the same user.
    maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
    for name, text in maps.items():
        fd = os.open(f"/proc/self/{name}", os.O_WRONLY)
        os.write(fd, text.encode())
        os.close(fd)


def _protect_mounts(devices_too: bool) -> None:
    """Make every mount read-only. That leaves devices writable, unless they are switched off."""
    flags = _READ_ONLY | (_NO_DEVICES if devices_too else 0)
    change = struct.pack("4Q", flags, 0, 0, 0)
    try:
        call("syscall", _MOUNT_SETATTR, _AT_CWD, b"/", _AT_RECURSIVE, change, len(change))
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        _remount_each(flags)
    for device in _HARMLESS_DEVICES if devices_too else ():
        _remount(device, _READ_ONLY | _flags_of(device) & ~_NO_DEVICES)


def _remount_each(flags: int) -> None:
    """Before Linux 5.12, no call changes a whole tree of mounts."""
    with open("/proc/self/mountinfo", "rb") as table:
        # The table has octal escapes for white space and backslashes.
        points = [line.split()[4].decode("unicode_escape").encode("latin-1") for line in table]
    for point in points:
        try:
            flags_now = _flags_of(point)
        except OSError:  # What this user cannot reach, no program can.
            continue
        try:
            _remount(point, flags | flags_now)
        except OSError as error:
            if error.errno != errno.EINVAL:  # That means that another mount hides this one.
                raise


def _flags_of(point: bytes) -> int:
    """The flags that a remount has to repeat. It keeps those for access times by itself."""
    return os.statvfs(point).f_flag & (_NO_SETUID | _NO_DEVICES | _NO_EXEC)


def _remount(point: bytes, flags: int) -> None:
    call("mount", None, point, None, _REMOUNT | _BIND | flags, None)


def cover(folder: str) -> None:
    """Hide what `folder` holds under an empty mount."""
    if os.path.isdir(folder):
        call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", _READ_ONLY, b"size=4k")


def _cache_bytecode() -> None:
    """Compile the fork server if it has changed, as read-only mounts cannot take its bytecode."""
    root = os.path.dirname(os.path.dirname(__file__))
    for folder, _, names in os.walk(root):
        for name in names:
            if name.endswith(".py") and os.access(folder, os.W_OK):
                SourceFileLoader(name, f"{folder}/{name}").get_code(name)


def main(arguments: list[str]) -> None:
    """The arguments are `landlock` or `partial`, and then the fork server's command."""
    mode, *command = arguments
    _cache_bytecode()
    try:
        _enter()
        call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
        for device in _HARMLESS_DEVICES if mode == "partial" else ():
            call("mount", device, device, None, _BIND, None)
        _protect_mounts(devices_too=mode == "partial")
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        flags = _READ_ONLY | _NO_SETUID | _NO_DEVICES | _NO_EXEC
        call("mount", b"proc", b"/proc", b"proc", flags, None)
    except OSError as error:
        sys.exit(error.strerror)
    # Without a new exec, /proc/self/exe would lead to the interpreter on a writable mount.
    os.execv(command[0], command)
