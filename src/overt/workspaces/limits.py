"""The limits of a workspace's commands."""

import resource
import subprocess
import sys
from dataclasses import dataclass

PROCESSES = 4096
FILE_MB = 8 * 1024
_MB = 1 << 20
_FORK = "import os, resource; resource.setrlimit(resource.RLIMIT_NPROC, (0, 0)); os.fork()"


@dataclass(frozen=True)
class WorkspaceLimits:
    """Rlimits hold whatever the runtime's control groups do not."""

    memory_mb: int
    memory_cgroup: bool = False
    pids_cgroup: bool = False

    def ulimit(self) -> str:
        """The bash command that sets the rlimits."""
        flags = f"-c 0 -f {_file_mb() * 1024}"
        if not self.pids_cgroup:
            flags += f" -u {_processes()}"
        # Unlike RLIMIT_AS, this leaves out the address space that JVMs, Node and Go only reserve.
        if not self.memory_cgroup:
            flags += f" -d {self._data_mb() * 1024}"
        return f"ulimit {flags}"

    def describe(self, *, as_user: bool = True) -> dict[str, str]:
        """Say what holds each limit. Unless `as_user`, the commands may run as the real root."""
        if self.memory_cgroup:
            memory = f"{self.memory_mb} MB for the whole workspace, by a control group"
        else:
            memory = f"{self._data_mb()} MB of private memory for each process, by RLIMIT_DATA"
        if self.pids_cgroup:
            processes = f"{PROCESSES} processes and threads, by a control group"
        elif as_user and _nproc_binds():
            processes = f"{_processes()} processes and threads, by RLIMIT_NPROC"
        else:
            processes = "not enforced, as RLIMIT_NPROC does not bind root"
        file_size = f"{_file_mb()} MB for each file, by RLIMIT_FSIZE"
        return {"memory": memory, "processes": processes, "file_size": file_size}

    def _data_mb(self) -> int:
        return _allowed(resource.RLIMIT_DATA, self.memory_mb * _MB) // _MB


def _file_mb() -> int:
    return _allowed(resource.RLIMIT_FSIZE, FILE_MB * _MB) // _MB


def _processes() -> int:
    return _allowed(resource.RLIMIT_NPROC, PROCESSES)


def _allowed(kind: int, wanted: int) -> int:
    """`wanted`, or this user's own hard limit if that is lower."""
    hard = resource.getrlimit(kind)[1]
    return wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)


def _nproc_binds() -> bool:
    """Try it, as the id 0 is not the real root in every container."""
    trial = subprocess.run([sys.executable, "-I", "-S", "-c", _FORK], capture_output=True)
    return trial.returncode != 0
