"""Finds which protections this machine offers, and builds the fork server's configuration."""

import errno
import os
import platform
import sys
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from overt.errors import MachineError
from overt.records import PythonNeeds
from overt.sandbox.inside.messages import ForkServerConfig
from overt.sandbox.interpreter import Interpreter
from overt.sandbox.policy.paths import answers_among, readable_by_python, to_cover

_ALTERNATIVES = (
    "generate with --generation_only and score on another machine, or pass --sandbox none to run "
    "generated code with all your rights"
)
_PARTIAL = "pass --sandbox partial, which stops writing and the network, but not reading your files"
_PARTIAL_GAPS = (
    "read any file that you can read, with your keys, task files and run folders",
    "run any program that you can run, under the same guards",
    "write to a named pipe that you can write to",
)
_PROCESSORS = ("x86_64", "aarch64")
_SHARED_MEMORY = Path("/dev/shm")


class Policy(NamedTuple):
    """How programs are confined. `confined` alone means seccomp and the limits."""

    confined: bool
    landlock_abi: int = 0
    namespaces: bool = False


class Protection(NamedTuple):
    name: str
    active: bool
    reason: str = ""
    """Why it is not active, or a detail such as its version."""


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() not in _PROCESSORS:
        where = f"{platform.system()} on {platform.machine()}"
        raise cannot_confine(f"the sandbox needs Linux on x86-64 or arm64, and this is {where}")


def landlock_abi() -> int:
    """The kernel's Landlock ABI version. Raise `MachineError` if it has no Landlock."""
    from overt.sandbox.inside.process import landlock

    try:
        return landlock.abi()
    except OSError as error:
        state = "switched off" if error.errno == errno.EOPNOTSUPP else "missing or forbidden"
        why = f"Landlock is {state} in Linux {platform.release()}"
        raise cannot_confine(why, _PARTIAL) from None


def cannot_confine(why: str, first_choice: str = "") -> MachineError:
    hint = f"{first_choice}; or {_ALTERNATIVES}" if first_choice else _ALTERNATIVES
    return MachineError(f"generated code cannot be confined here: {why}", hint)


def gaps(protections: Collection[str]) -> tuple[str, ...]:
    """What a program can do under these `protections`, and could not under all of them."""
    if "none" in protections:
        return ("do anything that you can do",)
    return () if "landlock" in protections else _PARTIAL_GAPS


def describe_gaps(abilities: Iterable[str]) -> str:
    return f"this sandbox lets a program {'; '.join(abilities)}"


def fork_server_config(
    policy: Policy, interpreter: Interpreter, needs: PythonNeeds, hidden: tuple[Path, ...]
) -> ForkServerConfig:
    abi = policy.landlock_abi
    seccomp, signals = _filters(policy) if policy.confined else (b"", b"")
    # A mount hides a package more cheaply than Landlock, which would need a rule for every other
    # package, and copies all rules for each program.
    covered = answers_among(interpreter) if policy.namespaces else ()
    extra = [path.format(prefix=interpreter.prefix) for path in needs.readable]
    readable = readable_by_python(interpreter, extra, hidden, covered)
    if policy.namespaces and not abi:
        covered = to_cover(interpreter, readable, hidden)
    return ForkServerConfig(
        landlock_abi=abi,
        seccomp_filter=seccomp,
        signals_filter=signals,
        private_folder=_mount_point(readable) if policy.namespaces else None,
        folder_aliases=tuple(path for path in needs.writable if _can_mount_on(path, readable)),
        temporary=os.path.realpath(tempfile.gettempdir()),
        import_path=interpreter.import_path,
        prefix=interpreter.prefix,
        readable=readable,
        covered=covered,
        variables={name: text.format(prefix=interpreter.prefix) for name, text in needs.variables},
        preload=needs.preload,
    )


def _filters(policy: Policy) -> tuple[bytes, bytes]:
    """The main seccomp filter, and the one for signals if Landlock does not restrict them."""
    from overt.sandbox.inside.process.landlock import SIGNALS_ABI, TRUNCATE_ABI

    abi = policy.landlock_abi
    try:
        from overt.sandbox.policy.seccomp import build_filter, build_signals_filter

        guarded = policy.namespaces or abi >= TRUNCATE_ABI
        seccomp = build_filter(read_only_mounts=policy.namespaces, truncation_guarded=guarded)
        return seccomp, b"" if abi >= SIGNALS_ABI else build_signals_filter()
    except (ImportError, OSError, RuntimeError) as error:
        why = f"libseccomp does not load ({error})"
        raise cannot_confine(why, "install it, as in `apt install libseccomp2`") from None


def _mount_point(readable: tuple[str, ...]) -> str:
    """A folder to mount the tmpfs over. /dev/shm comes first, as `multiprocessing` needs it."""
    for folder in (_SHARED_MEMORY, Path("/mnt"), Path("/media"), Path("/srv")):
        if _can_mount_on(folder, readable):
            return str(folder.resolve())
    raise cannot_confine("there is no folder to mount on")


def _can_mount_on(folder: str | Path, readable: tuple[str, ...]) -> bool:
    """Whether `folder` exists, and holds nothing that a program must read."""
    real = Path(folder).resolve()
    return real.is_dir() and not any(path.startswith(f"{real}/") for path in readable)
