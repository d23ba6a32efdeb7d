"""What each runtime provides."""

import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from overt.errors import MachineError
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec

HOSTNAME = "workspace"


class WorkspaceLaunch(NamedTuple):
    """How to start one workspace."""

    command: list[str]
    """Runs the arguments that follow as the first process, with the shared folder at /.overt."""
    host_env: dict[str, str]
    """The variables of that command. The rest of the workspace does not get them."""
    env: Mapping[str, str]
    workdir: str
    limits: WorkspaceLimits
    disk: Path
    """A folder on the disk that takes what the workspace writes."""
    fds: tuple[int, ...] = ()
    """The open files that the command needs."""
    kill: tuple[str, ...] = ()
    """Signals the first process, if that does not descend from the command."""
    remove: tuple[str, ...] = ()
    """Removes what the runtime keeps outside the workspace's folder."""
    connect: Callable[[int], AbstractContextManager["subprocess.Popen[bytes]"]] | None = None
    """Starts the network. It is given the id of a process from which the first one descends."""


class WorkspaceRuntime(Protocol):
    """A module in this folder that has a runtime's name."""

    def facts(self, spec: WorkspaceSpec) -> RuntimeFacts:
        """Check that the runtime works here, and say what it enforces."""

    def launch(self, spec: WorkspaceSpec, folder: Path) -> AbstractContextManager[WorkspaceLaunch]:
        """Fetch the image and fill the workspace's folder. The image is kept until the end."""


def installed(name: str) -> str:
    """The path of a runtime that the user has to install."""
    if path := shutil.which(name):
        return str(Path(path).absolute())
    raise MachineError(
        f"the runtime is {name}, but there is no {name} on the PATH",
        "install it, or use the default runtime, rootless",
    )


def output_of(command: Sequence[str | Path], failure: str, fix: str = "", **options: Any) -> str:
    """Run a program of this machine. If it fails, raise `failure` with what it said."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **options)
    if done.returncode:
        raise MachineError(
            f"{failure}: {done.stderr.decode(errors='replace').strip()[-1000:]}", fix
        )
    return str(done.stdout.decode(errors="replace").strip())
