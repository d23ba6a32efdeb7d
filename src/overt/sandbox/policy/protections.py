"""Finds which protections this machine offers, and builds the fork server's configuration."""

import errno
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from overt.errors import MachineError
from overt.sandbox.inside.messages import ServerConfig
from overt.sandbox.policy.paths import import_path, readable_by_python

_ALTERNATIVES = (
    "generate with --generation_only and score on another machine (Linux 5.13 or later), or pass "
    "--sandbox none to run generated code with all your rights"
)
_PROCESSORS = ("x86_64", "aarch64")
_SHARED_MEMORY = Path("/dev/shm")


class Protection(NamedTuple):
    name: str
    active: bool
    reason: str = ""
    """Why it is not active, or a detail such as its version."""


def landlock_abi() -> int:
    """The kernel's Landlock ABI version. Raise `MachineError` if programs cannot be confined."""
    if sys.platform != "linux" or platform.machine() not in _PROCESSORS:
        where = f"{platform.system()} on {platform.machine()}"
        raise cannot_confine(f"the sandbox needs Linux on x86-64 or arm64, and this is {where}")
    from overt.sandbox.inside.process import landlock

    try:
        return landlock.abi()
    except OSError as error:
        state = "switched off" if error.errno == errno.EOPNOTSUPP else "missing or forbidden"
        raise cannot_confine(f"Landlock is {state} in Linux {platform.release()}") from None


def cannot_confine(why: str) -> MachineError:
    return MachineError(f"generated code cannot be confined here: {why}", _ALTERNATIVES)


def unconfined_config() -> ServerConfig:
    return ServerConfig(0, b"", b"", None, _temporary(), import_path(), ())


def confined_config(abi: int, namespaces: bool, hidden: tuple[Path, ...]) -> ServerConfig:
    from overt.sandbox.inside.process.landlock import SIGNALS_ABI, TRUNCATE_ABI

    try:
        from overt.sandbox.policy.seccomp import build_filter, build_signals_filter

        seccomp = build_filter(read_only_mounts=namespaces, truncation_guarded=abi >= TRUNCATE_ABI)
        signals = b"" if abi >= SIGNALS_ABI else build_signals_filter()
    except (ImportError, OSError, RuntimeError) as error:
        raise MachineError(
            f"generated code cannot be confined here: libseccomp does not load ({error})",
            f"install it, as in `apt install libseccomp2`; or {_ALTERNATIVES}",
        ) from None
    readable = readable_by_python(hidden)
    folder = _mount_point(readable) if namespaces else None
    return ServerConfig(abi, seccomp, signals, folder, _temporary(), import_path(), readable)


def _mount_point(readable: tuple[str, ...]) -> str:
    """A folder to mount the tmpfs over. /dev/shm comes first, as `multiprocessing` needs it."""
    for folder in (_SHARED_MEMORY, Path("/mnt"), Path("/media"), Path("/srv")):
        if folder.is_dir() and not any(path.startswith(f"{folder}/") for path in readable):
            return str(folder.resolve())
    raise cannot_confine("there is no folder to mount on")


def _temporary() -> str:
    return os.path.realpath(tempfile.gettempdir())
