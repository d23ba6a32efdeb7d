"""Forks children, each in its own process group, with resource limits and a working folder."""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress

from overt.sandbox.inside.messages import ResourceLimits
from overt.sandbox.inside.process.confinement import (
    Guards,
    die_with_parent,
    hide_from_siblings,
    limit_resources,
)

_NO_FD_ABOVE = 64
"""An upper bound on a fork server's file descriptors: it holds few, at the lowest free numbers."""


class ProcessGroup:
    """A child and its descendants. Seccomp keeps them from leaving the process group."""

    def __init__(self, leader: int, cpu_limit: float) -> None:
        self.leader = leader
        self.cpu_limit = cpu_limit
        self.returncode: int | None = None
        self.leader_seconds = self.other_seconds = 0.0
        """The CPU time of the processes that have been reaped."""
        self.priority_lowered = False
        self._gone = False
        # The child does the same; whichever is first, the group exists before it is killed.
        with suppress(OSError):
            os.setpgid(leader, leader)

    def leader_has_ended(self) -> bool:
        return self._reap(self.leader, os.WNOHANG)

    def end(self) -> None:
        if self._gone:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.leader, signal.SIGKILL)
        with suppress(ChildProcessError):
            while self._reap(-self.leader, 0):
                continue
        if self.returncode is None:  # Unconfined, it may have left its group.
            os.kill(self.leader, signal.SIGKILL)
            self._reap(self.leader, 0)
        self._gone = True

    def _reap(self, which: int, options: int) -> bool:
        pid, status, use = os.wait4(which, options)
        if pid == self.leader:
            self.returncode = os.waitstatus_to_exitcode(status)
            self.leader_seconds = use.ru_utime + use.ru_stime
        elif pid:
            self.other_seconds += use.ru_utime + use.ru_stime
        return bool(pid)


class Launcher:
    def __init__(self, guards: Guards | None, folder: str) -> None:
        self.guards, self._folder = guards, folder
        # For setup errors. A child closes its end before the program runs, so none can be faked.
        self._faults, self.faults_end = os.pipe()
        os.set_blocking(self._faults, False)

    def start(
        self, main: Callable[[], object], limits: ResourceLimits, python: bool
    ) -> ProcessGroup:
        """Call `main` in a forked child. If it raises, `check` reports a fault of the machine."""
        if child := os.fork():
            return ProcessGroup(child, limits.cpu_seconds)
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.chdir(self._folder)
            limit_resources(limits, python)
            if self.guards and not self.guards.has_landlock:
                hide_from_siblings()
            main()
        except BaseException as error:
            os.write(self.faults_end, f"{error}\n".encode(errors="replace"))
        finally:
            os._exit(1)

    def confine(self, kept: Iterable[int]) -> None:
        """In a child: apply all the guards, and close the files that are not `kept`."""
        die_with_parent()
        if self.guards:
            self.guards.restrict_syscalls()
            self.guards.restrict_access()
        close_all_but(kept)

    def command(
        self,
        argv: tuple[str, ...],
        environment: dict[str, str],
        limits: ResourceLimits,
        output: int,
    ) -> ProcessGroup:
        def execute() -> None:
            print_to(output)
            self.confine([self.faults_end])
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(argv[0], argv, environment)

        return self.start(execute, limits, python=False)

    def check(self) -> None:
        """Raise if a child could not be started as it should."""
        with suppress(BlockingIOError):
            raise OSError(os.read(self._faults, 4096).decode(errors="replace").splitlines()[0])

    def close(self) -> None:
        os.close(self._faults)
        os.close(self.faults_end)
        for fd in self.guards.fds if self.guards else ():
            os.close(fd)


def print_to(fd: int) -> None:
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)


def close_all_but(kept: Iterable[int]) -> None:
    first = 3
    for fd in sorted(kept):
        os.closerange(first, fd)
        first = fd + 1
    os.closerange(first, _NO_FD_ABOVE)
