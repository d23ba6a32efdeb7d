"""Makes a workspace ready for an agent."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

from overt.errors import MachineError
from overt.tasks.builtin.swebench.grading import FOLDER, check_image
from overt.workspaces.workspace import Workspace

_SECONDS = 1800


def prepare(instance: Mapping[str, Any], git_history: str, workspace: Workspace) -> None:
    """Check the image. With `pruned`, remove from git all that came after the base commit."""
    check_image(instance["image"], workspace)
    if git_history == "full":
        return
    script = resources.files(__package__).joinpath("prune.sh").read_text("utf-8")
    command = ["/bin/bash", "-c", script, "prune", instance.get("base_commit") or "HEAD"]
    result = workspace.exec(command, cwd=FOLDER, timeout=_SECONDS, max_output=1000)
    if result.exit_code:
        cause = f"it took more than {_SECONDS} s" if result.timed_out else result.output.strip()
        raise MachineError(
            f"cannot remove git's later history from {instance['image']}: {cause}",
            "check the image and the row's base_commit; --git_history full leaves git as it is",
        )
