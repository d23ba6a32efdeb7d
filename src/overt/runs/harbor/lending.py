"""`Loan`: the workspaces that Overt lends to one trial."""

import shlex
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overt.errors import MachineError
from overt.runs.harbor.options import TrialLimits, needing
from overt.workspaces.images.store import described
from overt.workspaces.workspace import Workspace

_LARGEST_DOWNLOAD = 2 << 30
_ROOT = ("", "root", "0")
_KEEP_ALIVE = ("sh", "-c", "sleep infinity")
"""The command with which Harbor starts a container, and so the arguments of its entry point."""


class Loan:
    """Each public method answers a call of Harbor's. `digests` pins the images."""

    def __init__(self, limits: TrialLimits, digests: Mapping[str, str]) -> None:
        self._limits, self._digests = limits, digests
        self._open: dict[str, Workspace] = {}
        self._has_ended = False

    def open(
        self, workspace: str, image: str, memory_mb: int | None, network: bool, env: dict[str, str]
    ) -> None:
        spec = self._limits.spec(image, self._digests.get(image), network, memory_mb)
        self._open[workspace] = opened = Workspace._of(spec)
        if self._has_ended:
            self.end()
        process = described(spec.image, spec.digest)
        if process.user.partition(":")[0] not in _ROOT:
            raise MachineError(needing(f"the user {process.user}"))
        if process.entrypoint:
            start = shlex.join([*process.entrypoint, *_KEEP_ALIVE])
            opened.exec(["bash", "-c", f"{start} &>/dev/null &"], env=env)

    def exec(self, workspace: str, command: str, **options: Any) -> tuple[int, str, bool]:
        result = self._workspace(workspace).exec(["bash", "-c", command], **options)
        return result.exit_code, result.output, result.timed_out

    def upload(self, workspace: str, script: str, path: str) -> bool:
        """Run `script` with the file `path` as its input."""
        return self._workspace(workspace)._pipe(script, Path(path).read_bytes(), lambda _: None)

    def download(self, workspace: str, script: str, path: str) -> bool:
        """Write the output of `script` to the file `path`."""
        with Path(path).open("r+b") as file:

            def receive(chunk: bytes) -> None:
                if file.tell() > _LARGEST_DOWNLOAD:
                    raise MachineError(f"its logs are larger than {_LARGEST_DOWNLOAD >> 30} GB")
                file.write(chunk)

            return self._workspace(workspace)._pipe(script, None, receive)

    def close(self, workspace: str) -> None:
        if opened := self._open.pop(workspace, None):
            opened.close()

    def listen(self, port: int) -> socket.socket:
        """Listen on that port of the agent's workspace, which is the first."""
        return self._workspace(next(iter(self._open), ""))._listen(port)

    def end(self) -> None:
        """Close what is left, and any workspace that is still starting."""
        self._has_ended = True
        for workspace in list(self._open):
            self.close(workspace)

    def _workspace(self, name: str) -> Workspace:
        if (workspace := self._open.get(name)) is None:
            raise LookupError("the workspace is not open")
        return workspace
