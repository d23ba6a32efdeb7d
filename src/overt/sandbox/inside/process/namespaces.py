"""Starts a fork server in namespaces of its own: `python -m ... SERVER_COMMAND`.

There it sees no network, no other process, and every mount read-only. They are made once for each
server, as making them for each program would cost as much as running it.
"""

import os
import struct
import sys

from overt.sandbox.inside.process.libc import call

_USER, _MOUNT, _PID, _NET, _IPC = 0x10000000, 0x20000, 0x20000000, 0x40000000, 0x8000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC, _PRIVATE = 1, 2, 4, 8, 1 << 18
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
    change = struct.pack("4Q", _READ_ONLY, 0, _PRIVATE, 0)
    call("syscall", _MOUNT_SETATTR, _AT_CWD, b"/", _AT_RECURSIVE, change, len(change))


def main(command: list[str]) -> None:
    try:
        _enter()
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        flags = _READ_ONLY | _NO_SETUID | _NO_DEVICES | _NO_EXEC
        call("mount", b"proc", b"/proc", b"proc", flags, None)
    except OSError as error:
        sys.exit(error.strerror)
    # Without a new exec, /proc/self/exe would lead to the interpreter on a writable mount.
    os.execv(command[0], command)
