"""The process that starts a workspace's runtime, and removes everything when Overt lets go.

It outlives a killed Overt, and belongs to none of its threads. It runs as a script, with only a few
modules of the standard library, so that it starts quickly.
"""

# ruff: noqa: PTH123, PTH208

import marshal
import os
import select
import signal
import socket
import sys
from contextlib import suppress

PLAN = "plan"
PLANNED = ("command", "host_env", "kill", "remove")
"""The fields of a `WorkspaceLaunch` that the file `PLAN` in a workspace's folder holds."""
INTERRUPT = b"i"
"""Asks for SIGUSR1 to be sent to the workspace's first process."""
DISCARD = b"d"
"""Comes with the output of a command that has ended. Its background processes still write there."""

_QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]


def first_process(ancestor: int) -> int | None:
    """The descendant of `ancestor` that has the id 1 in its namespace, and is not bubblewrap."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{ancestor}/task"):
            for child in map(int, _read(f"/proc/{ancestor}/task/{thread}/children").split()):
                status = _read(f"/proc/{child}/status")
                ids = status.partition(b"\nNSpid:")[2].partition(b"\n")[0]
                is_first = ids.endswith(b"\t1") and not status.startswith(b"Name:\tbwrap\n")
                if pid := child if is_first else first_process(child):
                    return pid
    return None


def remove(folder: str) -> None:
    """Remove a workspace's folder, and its container if it has one."""
    with suppress(OSError, EOFError):
        if command := marshal.loads(_read(f"{folder}/{PLAN}"))["remove"]:
            _call(*command)
    # A command may have left folders that are locked, or too deep for Python's own functions.
    _call("/bin/chmod", "-R", "u+rwX", folder)
    _call("/bin/rm", "-rf", folder)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _call(*command: str) -> None:
    os.waitpid(os.posix_spawn(command[0], command, os.environ, file_actions=_QUIET), 0)


def _keep(folder: str, lifeline: socket.socket) -> None:
    plan = marshal.loads(_read(f"{folder}/{PLAN}"))
    # A signal that Overt's own parent ignores or blocks must not be so for the commands.
    runtime = os.posix_spawn(
        plan["command"][0],
        plan["command"],
        plan["host_env"],
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        setsigmask=(),
    )
    # Overt learns of the runtime's end from these two, so only the runtime may hold them.
    os.close(0)
    os.close(1)

    def send(number: signal.Signals) -> None:
        if plan["kill"]:
            _call(*plan["kill"], f"--signal={number.name}")
        elif pid := first_process(runtime):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    waiting = select.poll()
    waiting.register(lifeline, select.POLLIN)
    while True:
        for fd, _ in waiting.poll():
            if fd != lifeline.fileno():
                with suppress(BlockingIOError):
                    if not os.read(fd, 1 << 16):
                        waiting.unregister(fd)
                        os.close(fd)
                continue
            request, outputs, _, _ = socket.recv_fds(lifeline, 1, 1)
            for output in outputs:
                waiting.register(output, select.POLLIN)
            if request == INTERRUPT:
                send(signal.SIGUSR1)
            elif not request:
                # The runtime may still be starting, so one signal is not enough. It ends only
                # after every process of the workspace has.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
                while not os.waitpid(runtime, os.WNOHANG)[0]:
                    send(signal.SIGKILL)
                    signal.sigtimedwait([signal.SIGCHLD], 0.1)
                return


if __name__ == "__main__":
    _folder, _lifeline, _lock = sys.argv[1:]
    os.set_inheritable(int(_lifeline), False)
    os.set_inheritable(int(_lock), False)
    # A scheduler signals all of a job's processes. This one then ends as soon as Overt has.
    for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(_number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        _keep(_folder, socket.socket(fileno=int(_lifeline)))
    finally:
        remove(_folder)
