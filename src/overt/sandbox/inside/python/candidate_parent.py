"""Forks a candidate's process for each program. It never sees a program's code itself.

Copy-on-write after the fork is most of what a short program costs, in this process too. So all
setup that can be shared is done here once, and the loop touches as few objects as it can.
"""

import ctypes
import gc
import os
import random
import socket
import struct
from os import close, dup2, kill, read, write
from signal import SIGKILL
from time import process_time

from overt.sandbox.inside.messages import receive_files
from overt.sandbox.inside.process.confinement import LINUX, adopt_orphans, die_with_parent
from overt.sandbox.inside.process.launcher import Launcher, close_all_but
from overt.sandbox.inside.process.libc import last_error, prepared
from overt.sandbox.inside.python import stdlib_patches
from overt.sandbox.inside.python.candidate import Candidate

_ANY_CHILD = os.WEXITED | os.WNOHANG | os.WNOWAIT | 0x40000000 if LINUX else 0
_SECONDS_FOR_REUSE = 5.0
"""This process is replaced after so much CPU time, long before it reaches its RLIMIT_CPU."""
_RAW_ENDING = struct.Struct("i??llll112x")
"""A wait status, two flags, and a `struct rusage`, which begins with the user and system times."""
_EXAMINER_STAYS, _REUSABLE, _USAGE = 4, 5, 8


def receive_ending(channel: socket.socket) -> tuple[int, float, bool, bool]:
    """Read a candidate's return code and CPU time, and whether examiner and parent can go on."""
    try:
        status, stays, reusable, *times = _RAW_ENDING.unpack(channel.recv(_RAW_ENDING.size))
    except (ConnectionError, struct.error):
        raise OSError("the programs' parent process was killed") from None
    # On macOS, microseconds fill only half of their field.
    seconds = times[0] + times[2] + ((times[1] + times[3]) & 0xFFFFFFFF) / 1e6
    return os.waitstatus_to_exitcode(status), seconds, stays, reusable


def main(launcher: Launcher, channel: socket.socket, finished: int, signals: int) -> None:
    """Fork a candidate for each request. Kill it when the examiner writes `finished` or exits."""
    guards, fork_server = launcher.guards, channel.fileno()
    own = [fork_server, finished, launcher.faults_end]
    adopt_orphans()
    if guards:
        guards.restrict_syscalls()
        own += guards.fds
    stdlib_patches.install(bool(guards), signals if guards and not guards.signals_scoped else None)
    close_all_but([*own, signals])
    confine = guards.restrict_access if guards else die_with_parent
    candidate = Candidate()
    random.seed(0)
    # libc's fork skips Python's at-fork work, which a single thread does not need.
    fork, wait4, waitid = prepared("fork"), prepared("wait4"), prepared("waitid", 0, 0, 0)
    ending = bytearray(_RAW_ENDING.size)
    status, usage = (ctypes.byref(ctypes.c_char.from_buffer(ending, at)) for at in (0, _USAGE))
    sigkill, connected = int(SIGKILL), None
    gc.freeze()
    while fds := receive_files(channel):
        output, requests, replies = fds
        if fds != connected:  # The numbers are the same each time, so this is done once.
            candidate.connect(requests, replies)
            connected = fds
        if not (child := fork()):
            confine()
            dup2(output, 1)
            dup2(output, 2)
            close(output)
            for fd in own:
                close(fd)
            candidate.serve()
        if child < 0:
            raise last_error("fork")
        for fd in fds:
            close(fd)
        ending[_EXAMINER_STAYS] = len(read(finished, 1))
        kill(child, sigkill)
        if wait4(child, status, 0, usage) < 0:
            raise last_error("wait4")
        # Any orphan is by now a child of this process, and waitid fails only if there is none.
        ending[_REUSABLE] = LINUX and waitid(_ANY_CHILD) < 0 and process_time() < _SECONDS_FOR_REUSE
        try:
            write(fork_server, ending)
        except OSError:
            break
    # The fork server has died, so nobody else will end what the candidate started.
    os.killpg(os.getpid(), SIGKILL)
