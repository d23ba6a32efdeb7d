"""The default runtime: bubblewrap over an overlay, with no daemon, root or subordinate ids."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from overt.workspaces import keeper
from overt.workspaces.folders import SHARED, new_folder
from overt.workspaces.images.store import unpacked
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.programs import program
from overt.workspaces.runtimes import network
from overt.workspaces.runtimes.launch import HOSTNAME, WorkspaceLaunch, output_of
from overt.workspaces.runtimes.overlay import overlay
from overt.workspaces.runtimes.syscalls import open_filter
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec

_NAMESPACES = "user ipc pid net uts cgroup-try"
_CAPABILITIES = """
    CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP SETFCAP NET_BIND_SERVICE SYS_CHROOT
"""
"""Docker's, without those for devices, raw packets and the audit log."""
_HARDWARE = ("devices/system/cpu", "devices/system/node", "kernel/mm/transparent_hugepage")
"""The parts of /sys from which libraries size their threads and their memory."""
_NO_NAMESPACES = (
    "ask an administrator to allow them: set the sysctl user.max_user_namespaces above 0, and on "
    "Ubuntu kernel.apparmor_restrict_unprivileged_userns to 0; start a container with "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
    "systempaths=unconfined`; or choose another runtime"
)
_NO_OVERLAY = (
    "use Linux 5.11 or later, and set TMPDIR to a folder on a local disk or a tmpfs, "
    "not on NFS or in a container's own overlay; or choose another runtime"
)


def facts(spec: WorkspaceSpec) -> RuntimeFacts:
    versions = [_check()]
    if spec.network:
        versions.append(network.check())
    return RuntimeFacts(", ".join(versions), WorkspaceLimits(spec.memory_mb).describe())


def _check() -> str:
    """Try the namespaces and the overlay on this machine's files. Return bubblewrap's version."""
    trial = [*_bubblewrap(), "--ro-bind", "/", "/", "--proc", "/proc"]
    version = [str(program("bwrap")), "--version"]
    output_of([*trial, "/bin/true"], "this user may not make namespaces", _NO_NAMESPACES, env={})
    folder, lock = new_folder()
    try:
        open_filter(folder).close()
        trial += overlay([folder / SHARED], folder, "/dev")
        failure = f"this user cannot mount an overlay in {tempfile.gettempdir()}"
        output_of([*trial, "/bin/true"], failure, _NO_OVERLAY, env={})
    finally:
        keeper.remove(str(folder))
        os.close(lock)
    return output_of(version, "bubblewrap does not run")


@contextmanager
def launch(spec: WorkspaceSpec, folder: Path) -> Iterator[WorkspaceLaunch]:
    with (
        unpacked(spec.image, spec.digest, spec.image_cache_gb) as image,
        open_filter(folder) as rules,
    ):
        command = [
            *_bubblewrap(),
            *overlay(image.layers, folder, "/", network.RESOLVER if spec.network else ""),
            *_system_folders(spec.memory_mb),
            *("--ro-bind", str(folder / SHARED), "/.overt"),
            *("--seccomp", str(rules.fileno()), "--chdir", "/"),
        ]
        yield WorkspaceLaunch(
            command,
            {"PATH": "/usr/local/bin:/usr/bin:/bin"},
            image.env,
            image.workdir,
            WorkspaceLimits(spec.memory_mb),
            folder.parent,
            fds=(rules.fileno(),),
            connect=network.connected if spec.network else None,
        )


def _bubblewrap() -> list[str]:
    command = [str(program("bwrap")), *(f"--unshare-{name}" for name in _NAMESPACES.split())]
    command += ["--uid", "0", "--gid", "0", "--hostname", HOSTNAME, "--cap-drop", "ALL"]
    for name in _CAPABILITIES.split():
        command += ["--cap-add", f"CAP_{name}"]
    command += ["--as-pid-1", "--new-session", "--die-with-parent"]
    if os.geteuid() == 0:
        # Root owns this machine's /dev/null, so a command could change its mode. bubblewrap cannot
        # mount a device read-only, but it keeps one so.
        remount = '"$0" -n -o remount,bind,ro /dev && exec "$@"'
        private = [str(program("unshare")), "--map-root-user", "--mount"]
        return [*private, "/bin/sh", "-c", remount, str(program("mount")), *command]
    return command


def _system_folders(memory_mb: int) -> list[str]:
    """The mounts of /dev, /sys and /proc. Only /dev/shm takes files, which use memory there."""
    mounts = ["--dev", "/dev", "--perms", "1777", "--size", str(memory_mb // 2 << 20)]
    mounts += ["--tmpfs", "/dev/shm", "--remount-ro", "/dev", "--tmpfs", "/sys"]
    for part in _HARDWARE:
        mounts += ["--ro-bind-try", f"/sys/{part}", f"/sys/{part}"]
    mounts += ["--remount-ro", "/sys", "--proc", "/proc"]
    for name in _private_proc_files():
        mounts += ["--dev-bind", os.devnull, f"/proc/{name}"]
    # Root owns the files in /proc too, and most are the whole machine's.
    return [*mounts, "--remount-ro", "/proc"] if os.geteuid() == 0 else mounts


@cache
def _private_proc_files() -> list[str]:
    """The list of the user's keys and, for root, the files that no other user may read."""
    files = [path for path in Path("/proc").glob("[a-z]*") if path.is_file()]
    return [
        path.name
        for path in files
        if path.name == "keys" or (os.geteuid() == 0 and not path.stat().st_mode & stat.S_IROTH)
    ]
