"""What Docker and podman share."""

import os
from pathlib import Path
from typing import NamedTuple

from overt.workspaces import limits
from overt.workspaces.folders import SHARED
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.runtimes.launch import HOSTNAME, WorkspaceLaunch
from overt.workspaces.spec import RuntimeFacts


class ContainerEngine(NamedTuple):
    """An installed engine, and what it says of itself."""

    program: str
    version: str
    storage: Path
    has_memory_cgroup: bool
    has_pids_cgroup: bool
    is_rootless: bool

    def facts(self, memory_mb: int) -> RuntimeFacts:
        held = self._limits(memory_mb).describe(as_user=self.is_rootless)
        return RuntimeFacts(self.version, held)

    def launch(
        self, image: list[str], env: dict[str, str], workdir: str, memory_mb: int, folder: Path
    ) -> WorkspaceLaunch:
        """`image` is the last of the arguments of `run`, which name the image."""
        name = f"overt-{folder.name.partition('_')[2]}"
        command = [self.program, "run", "--rm", "--interactive", f"--name={name}"]
        command += ["--network=none", f"--hostname={HOSTNAME}", f"--add-host={HOSTNAME}:127.0.1.1"]
        command += ["--user=0:0", "--workdir=/", "--entrypoint=", "--init=false"]
        command += ["--security-opt=no-new-privileges", "--log-driver=none", "--stop-timeout=0"]
        command += [f"--volume={folder / SHARED}:/.overt:ro,Z", f"--shm-size={memory_mb // 2}m"]
        if self.has_memory_cgroup:
            command += [f"--memory={memory_mb}m", f"--memory-swap={memory_mb}m"]
        if self.has_pids_cgroup:
            command += [f"--pids-limit={limits.PROCESSES}"]
        return WorkspaceLaunch(
            [*command, *image],
            dict(os.environ),
            env,
            workdir,
            self._limits(memory_mb),
            self.storage if os.access(self.storage, os.F_OK) else folder.parent,
            kill=(self.program, "kill", name),
            remove=(self.program, "rm", "--force", "--volumes", name),
        )

    def _limits(self, memory_mb: int) -> WorkspaceLimits:
        return WorkspaceLimits(memory_mb, self.has_memory_cgroup, self.has_pids_cgroup)
