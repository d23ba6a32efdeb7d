"""Apptainer, in a user namespace, on an image that Overt has unpacked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overt.errors import ConfigError
from overt.workspaces.folders import SHARED
from overt.workspaces.images.store import unpacked
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.runtimes.launch import (
    HOSTNAME,
    Launch,
    installed,
    output_of,
    refuse_network,
)
from overt.workspaces.runtimes.syscalls import syscall_filter
from overt.workspaces.runtimes.upper import make_upper
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec

_OPTIONS = f"""
    --quiet exec --userns --fakeroot --ignore-subuid --ignore-fakeroot-command --containall
    --no-init --no-eval --no-mount=home,tmp,cwd,hostfs,bind-paths --cwd=/ --hostname={HOSTNAME}
    --net --network=none --dns=127.0.0.1 --bind=/dev/null:/proc/keys --bind=/dev/full
    --drop-caps=SYS_ADMIN,SYS_BOOT,SYS_PTRACE,SYS_RESOURCE,NET_ADMIN
"""


def facts(spec: WorkspaceSpec) -> RuntimeFacts:
    version = output_of([_program(spec), "--version"], "Apptainer does not work")
    return RuntimeFacts(version.replace(" version", ""), WorkspaceLimits(spec.memory_mb).describe())


@contextmanager
def launch(spec: WorkspaceSpec, folder: Path) -> Iterator[Launch]:
    program = _program(spec)
    with unpacked(spec.image, spec.digest, spec.image_cache_gb, flat=True) as image:
        make_upper(folder / "overlay" / "upper", image.layers)
        mounts = [f"--overlay={folder / 'overlay'}", f"--bind={folder / SHARED}:/.overt:ro"]
        yield Launch(
            [program, *_OPTIONS.split(), *mounts, str(image.layers[0])],
            # It takes mounts and variables from those of its own that are set.
            {"PATH": os.environ.get("PATH", os.defpath), "APPTAINER_CONFIGDIR": str(folder)},
            image.env,
            image.workdir,
            WorkspaceLimits(spec.memory_mb),
            folder.parent,
            syscall_filter=syscall_filter(makes_namespaces=True),
        )


def _program(spec: WorkspaceSpec) -> str:
    refuse_network(spec)
    if os.geteuid() == 0:
        raise ConfigError(
            "the runtime apptainer would let root's commands change this machine's /proc and /sys",
            "run Overt as an ordinary user, or use the default runtime, rootless",
        )
    return installed("apptainer")
