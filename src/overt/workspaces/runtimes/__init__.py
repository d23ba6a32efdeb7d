"""What isolates a workspace. Each runtime only starts the supervisor, which runs the commands."""

import importlib
import sys
from typing import TYPE_CHECKING, cast

from overt.errors import MachineError
from overt.workspaces.spec import WorkspaceSpec

if TYPE_CHECKING:
    from overt.workspaces.runtimes.launch import WorkspaceRuntime


def load_runtime(spec: WorkspaceSpec) -> "WorkspaceRuntime":
    """The module of the spec's runtime."""
    if sys.platform != "linux":
        raise MachineError("workspaces need Linux", "run Overt in a Linux virtual machine")
    return cast("WorkspaceRuntime", importlib.import_module(f"{__name__}.{spec.runtime}"))
