"""Apptainer, in a user namespace, on an image that Overt has unpacked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overt.errors import ConfigError
from overt.workspaces.folders import SHARED
from overt.workspaces.images.store import unpacked
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.programs import program
from overt.workspaces.runtimes.launch import HOSTNAME, WorkspaceLaunch, installed, output_of
from overt.workspaces.runtimes.overlay import overlay
from overt.workspaces.runtimes.syscalls import open_filter
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec

_AS_ROOT = """
    --dev-bind / / --unshare-user --uid 0 --gid 0 --cap-add ALL
    --unshare-pid --proc /proc --die-with-parent
"""
"""Apptainer's container does not end with its parent, but it does with this PID namespace."""
_OPTIONS = f"""
    --quiet exec --writable --containall
    --no-init --no-eval --no-mount=home,tmp,cwd,hostfs,bind-paths --cwd=/ --hostname={HOSTNAME}
    --net --network=none --dns=127.0.0.1 --bind=/dev/null:/proc/keys --bind=/dev/full
    --drop-caps=SYS_ADMIN,SYS_BOOT,SYS_PTRACE,SYS_RESOURCE,NET_ADMIN
"""


def facts(spec: WorkspaceSpec) -> RuntimeFacts:
    version = output_of([_program(), "--version"], "Apptainer does not work")
    return RuntimeFacts(version.replace(" version", ""), WorkspaceLimits(spec.memory_mb).describe())


@contextmanager
def launch(spec: WorkspaceSpec, folder: Path) -> Iterator[WorkspaceLaunch]:
    apptainer, root = _program(), folder / "root"
    with (
        unpacked(spec.image, spec.digest, spec.image_cache_gb) as image,
        open_filter(folder) as rules,
    ):
        root.mkdir()
        # In Apptainer's own overlay, an ordinary user cannot remove a folder of the image.
        command = [str(program("bwrap")), *_AS_ROOT.split(), "--seccomp", str(rules.fileno())]
        command += overlay(image.layers, folder, str(root))
        command += [apptainer, *_OPTIONS.split(), f"--bind={folder / SHARED}:/.overt:ro", str(root)]
        yield WorkspaceLaunch(
            command,
            # It takes mounts and variables from those of its own that are set.
            {"PATH": os.environ.get("PATH", os.defpath), "APPTAINER_CONFIGDIR": str(folder)},
            image.env,
            image.workdir,
            WorkspaceLimits(spec.memory_mb),
            folder.parent,
            fds=(rules.fileno(),),
        )


def _program() -> str:
    if os.geteuid() == 0:
        raise ConfigError(
            "the runtime apptainer would let root's commands change this machine's /proc and /sys",
            "run Overt as an ordinary user, or use the default runtime, rootless",
        )
    return installed("apptainer")
