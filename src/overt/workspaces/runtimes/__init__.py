"""What isolates a workspace. Each runtime only starts the supervisor, which runs the commands."""

import importlib
import sys
from typing import TYPE_CHECKING, cast

from overt.errors import ConfigError, MachineError
from overt.workspaces.spec import WorkspaceSpec

if TYPE_CHECKING:
    from overt.workspaces.runtimes.launch import WorkspaceRuntime


def load_runtime(spec: WorkspaceSpec) -> "WorkspaceRuntime":
    """Return the module of the spec's runtime, or raise if it cannot serve the spec."""
    if sys.platform != "linux":
        raise MachineError("workspaces need Linux", "run Overt in a Linux virtual machine")
    if spec.network and spec.runtime != "rootless":
        raise ConfigError(
            f"network is on, but with the runtime {spec.runtime} a workspace would then reach "
            "this machine's own services",
            "use the default runtime, rootless, or turn network off",
        )
    return cast("WorkspaceRuntime", importlib.import_module(f"{__name__}.{spec.runtime}"))
