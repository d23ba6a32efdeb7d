"""Forks a candidate's process for each program. It never sees a program's code itself.

Copy-on-write after the fork is most of what a short program costs. So all setup that can be shared,
above all loading the seccomp filter, is done here once.
"""

import os
import random
import signal
import socket
import struct

from overt.sandbox.inside.messages import receive_files
from overt.sandbox.inside.process.confinement import LINUX, adopt_orphans, die_with_parent
from overt.sandbox.inside.process.launcher import Launcher, close_all_but, print_to
from overt.sandbox.inside.process.libc import bare_fork
from overt.sandbox.inside.python import stdlib_patches
from overt.sandbox.inside.python.candidate import Candidate

ENDING = struct.Struct("id??")
"""The candidate's wait status and CPU time; whether the judge lives on; `_has_no_children()`."""
_CHILDREN_OF_ANY_KIND = 0x40000000


def main(launcher: Launcher, channel: socket.socket, finished: int, signals: int) -> None:
    """Fork a candidate for each request. Kill it when the judge writes to `finished` or exits."""
    guards = launcher.guards
    own = [channel.fileno(), finished, launcher.faults_end]
    adopt_orphans()
    if guards:
        guards.restrict_syscalls()
        own += guards.fds
        stdlib_patches.install(None if guards.signals_scoped else signals)
    close_all_but([*own, signals])
    candidate = Candidate()
    random.seed(0)
    while fds := receive_files(channel):
        if not (child := bare_fork()):
            if guards:
                guards.restrict_access()
            else:
                die_with_parent()
            print_to(fds[0])
            for fd in own:
                os.close(fd)
            candidate.serve(fds[1], fds[2])
        for fd in fds:
            os.close(fd)
        judge_stays = os.read(finished, 1)
        os.kill(child, signal.SIGKILL)
        _, status, use = os.wait4(child, 0)
        ending = ENDING.pack(status, use.ru_utime + use.ru_stime, judge_stays, _has_no_children())
        try:
            channel.send(ending)
        except OSError:
            break
    # The server has died, so nobody else will end what the candidate started.
    os.killpg(os.getpid(), signal.SIGKILL)


def _has_no_children() -> bool:
    """Whether the candidate left no process behind. Any orphan is by now a child of this one."""
    if LINUX:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _CHILDREN_OF_ANY_KIND)
        except ChildProcessError:
            return True
    return False
