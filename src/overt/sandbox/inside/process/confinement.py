"""Applies resource limits, seccomp and Landlock to a child, before it runs a program."""

import ctypes
import os
import resource
import struct
import sys
from collections.abc import Sequence

from overt.sandbox.inside.messages import MB, ForkServerConfig, ResourceLimits
from overt.sandbox.inside.process.landlock import Ruleset
from overt.sandbox.inside.process.libc import call

OWN_PID = 0x7EADBEE7
"""A placeholder in a seccomp filter, replaced by the id of the process that loads it."""

_PR_DEATH_SIGNAL, _PR_DUMPABLE, _PR_SECCOMP, _PR_SUBREAPER, _PR_NO_NEW_PRIVILEGES = 1, 4, 22, 36, 38
_CAPABILITIES_V3 = struct.pack("Ii", 0x20080522, 0)
_STACK_BYTES = 8 * MB
_OPEN_FILES = 1024
LINUX = sys.platform == "linux"


def prepare_fork_server() -> None:
    """Set the limits and the umask that every child inherits, in place of the shell's."""
    _set_limit("RLIMIT_CORE", 0)
    os.umask(0o022)
    adopt_orphans()
    if LINUX:
        # Keep the hard limit, for programs that recurse deeply. The stack counts as memory.
        _set_limit("RLIMIT_STACK", _STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1])
        call("prctl", _PR_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def hide_from_siblings() -> None:
    """Close this process's memory and files under /proc to others, as Landlock otherwise does."""
    call("prctl", _PR_DUMPABLE, 0, 0, 0, 0)


def adopt_orphans() -> None:
    if LINUX:
        call("prctl", _PR_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        call("prctl", _PR_DEATH_SIGNAL, 9, 0, 0, 0)


def limit_resources(limits: ResourceLimits, python: bool) -> None:
    """Set the per-process rlimits. The watchdog enforces the totals over all processes."""
    _set_limit("RLIMIT_FSIZE", limits.file_mb * MB)
    _set_limit("RLIMIT_NOFILE", _OPEN_FILES)
    # A backstop: it is reached only if the fork server, and so the watchdog, has died.
    _set_limit("RLIMIT_CPU", int(limits.cpu_seconds) * 2 + 10)
    if not LINUX:
        return
    if python:  # Other runtimes reserve far more memory than they use.
        _set_limit("RLIMIT_DATA", limits.memory_mb * MB)
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if 0 <= address_space < limits.memory_mb * MB:
        raise OSError(f"ulimit -v allows {address_space // MB} MB, less than memory_mb")


def _set_limit(name: str, value: int, hard: int | None = None) -> None:
    try:
        resource.setrlimit(getattr(resource, name), (value, value if hard is None else hard))
    except (ValueError, OverflowError, OSError) as error:
        raise OSError(f"the system refuses to set {name} to {value}: {error}") from None


class Guards:
    """Landlock and seccomp for the children that use one folder."""

    def __init__(self, config: ForkServerConfig, folder: str, readable: Sequence[str]) -> None:
        self._config = config
        abi = config.landlock_abi
        self._ruleset = Ruleset(abi, folder, readable) if abi else None
        self.fds = [self._ruleset.fd] if self._ruleset else []
        """What must stay open until `restrict_access` has been called."""
        self.has_landlock = bool(abi)
        self.signals_scoped = not config.signals_filter

    def restrict_syscalls(self) -> None:
        """Drop capabilities and load the seccomp filter. A parent may do this for its children."""
        call("capset", _CAPABILITIES_V3, bytes(24))
        _load_filter(self._config.seccomp_filter)

    def restrict_access(self) -> None:
        """Restrict files and signals. Each process does this itself, to isolate it from others."""
        if self._ruleset:
            self._ruleset.apply()
        if code := self._config.signals_filter:
            _load_filter(code.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid())))


def _load_filter(code: bytes) -> None:
    buffer = ctypes.c_char_p(code)
    address = ctypes.c_void_p.from_buffer(buffer).value
    call("prctl", _PR_SECCOMP, 2, struct.pack("HP", len(code) // 8, address), 0, 0)
