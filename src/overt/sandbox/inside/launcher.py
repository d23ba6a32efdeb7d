"""Forks and confines the children of one run."""

import os
import signal
from collections.abc import Callable

from overt.sandbox.inside.confinement import Guards, limit_resources
from overt.sandbox.inside.folder import DiskFolder, PrivateFolder
from overt.sandbox.inside.messages import Limits, Result
from overt.sandbox.inside.watch import Watch

_NO_FD_ABOVE = 64
"""A server holds only a few files, and gives each the lowest free number."""


class Launcher:
    def __init__(
        self,
        limits: Limits,
        guards: Guards | None,
        folder: PrivateFolder | DiskFolder,
        watch: Watch,
    ) -> None:
        self._limits, self._guards, self._folder, self.watch = limits, guards, folder, watch
        # A child closes its end before the program starts, so no program can feign a fault.
        self._faults, self._faults_end = os.pipe()
        self._childrens_fds = [self._faults_end]

    def pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        self._childrens_fds += ends
        return ends

    def python(self, main: Callable[..., None], fds: list[int], extra_seconds: float) -> int:
        limits = self._limits._replace(cpu_seconds=self._limits.cpu_seconds + extra_seconds)
        if child := self._fork(limits):
            return child
        try:
            self._prepare(lambda: self._confine(limits, python=True))
            _close_all_but(fds)
            main(*fds)
        finally:
            os._exit(1)

    def command(self, argv: tuple[str, ...], environment: dict[str, str]) -> int:
        def start() -> None:
            self._confine(self._limits, python=False)
            _close_all_but([self._faults_end])
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(argv[0], argv, environment)

        if child := self._fork(self._limits):
            return child
        self._prepare(start)
        os._exit(1)

    def wait(self, last: int, subject: int) -> Result:
        self._close_childrens_fds()
        result = self.watch.wait(last, subject)
        if fault := os.read(self._faults, 4096):
            raise OSError(fault.decode(errors="replace").splitlines()[0])
        if not result.exceeded:
            self._folder.check_room()
        return result

    def close(self) -> None:
        self._close_childrens_fds()
        os.close(self._faults)
        self.watch.close()

    def _close_childrens_fds(self) -> None:
        while self._childrens_fds:
            os.close(self._childrens_fds.pop())

    def _fork(self, limits: Limits) -> int:
        if child := os.fork():
            self.watch.add(child, limits.cpu_seconds)
        return child

    def _prepare(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BaseException as error:
            os.write(self._faults_end, f"{error}\n".encode(errors="replace"))
            os._exit(1)

    def _confine(self, limits: Limits, python: bool) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.chdir(self._folder.path)
        os.dup2(self.watch.output_end, 1)
        os.dup2(self.watch.output_end, 2)
        limit_resources(limits, python)
        if self._guards:
            self._guards.apply()


def _close_all_but(kept: list[int]) -> None:
    first = 3
    for fd in sorted(kept):
        os.closerange(first, fd)
        first = fd + 1
    os.closerange(first, _NO_FD_ABOVE)
