"""The system calls that namespaces alone would leave open, or would make fail."""

import errno
import socket
import tempfile
from functools import cache
from pathlib import Path
from typing import BinaryIO

from overt.errors import MachineError

KEYRING_CALLS = ("keyctl", "add_key", "request_key")
"""No namespace keeps these from the user's keys."""
_ABSENT = """
    bpf perf_event_open userfaultfd syslog clone3 io_uring_setup io_uring_enter io_uring_register
"""
"""Docker refuses these too. No filter sees what clone3 and io_uring are asked to do."""
_NEW_USER_NAMESPACE = 0x10000000
_OWNER_ARGUMENTS = {"chown": 1, "fchown": 1, "lchown": 1, "fchownat": 2}
_SIGN = 1 << 31


def open_filter(folder: Path) -> BinaryIO:
    """Write a workspace's seccomp filter to `folder`, and open it for bubblewrap."""
    (folder / "filter").write_bytes(_filter())
    return (folder / "filter").open("rb")


@cache
def _filter() -> bytes:
    try:
        import pyseccomp as seccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise MachineError(
            f"a workspace needs libseccomp, which does not load ({error})",
            "install it, as in `apt install libseccomp2`",
        ) from None
    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def answer(code: int, name: str, *conditions: tuple[int, ...]) -> None:
        # A negative number is a call that this processor or this libseccomp does not have.
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            rules.add_rule(seccomp.ERRNO(code), name, *(seccomp.Arg(*c) for c in conditions))

    for name in (*KEYRING_CALLS, *_ABSENT.split()):
        answer(errno.ENOSYS, name)
    # In a user namespace of its own, a command could mount things.
    for name in ("clone", "unshare"):
        answer(errno.EPERM, name, (0, seccomp.MASKED_EQ, _NEW_USER_NAMESPACE, _NEW_USER_NAMESPACE))
    # Some later families, such as vsock, ignore network namespaces.
    answer(errno.EAFNOSUPPORT, "socket", (0, seccomp.GT, socket.AF_NETLINK))
    # A debugger would stop the supervisor, and a lower limit could end it.
    answer(errno.EPERM, "ptrace", (1, seccomp.EQ, 1))
    answer(errno.EPERM, "prlimit64", (0, seccomp.EQ, 1))
    # Only the id 0 exists, so giving a file to another succeeds and does nothing, as tar expects.
    # A rule compares an argument once, so "neither 0 nor -1" takes one rule for each bit.
    for name, owner in _OWNER_ARGUMENTS.items():
        for argument in (owner, owner + 1):
            for bit in range(31):
                answer(0, name, (argument, seccomp.MASKED_EQ, _SIGN | 1 << bit, 1 << bit))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
