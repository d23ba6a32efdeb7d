"""Runs a server, and ends it with all its workers as soon as Overt stops or is killed.

This is a program of its own: `keeper.py PARENT FOLDER COMMAND...`. It watches its parent's id, as
a parent-death signal follows the starting thread, and a pipe stays open in a forked process.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SECONDS_TO_EXIT = 5


def main(parent: int, folder: str, command: list[str]) -> int:
    """Return the server's exit code, or 128 plus its signal. `folder` is removed at the end."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # The workers of a crashed server become our children.
    try:
        server = subprocess.Popen(
            command, preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        )
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", flush=True)
        return 126
    while server.poll() is None and os.getppid() == parent and not signals:
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)
    family = psutil.Process().children(recursive=True)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(_SECONDS_TO_EXIT)
    for process in (family := [*family, *psutil.Process().children(recursive=True)]):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    code = server.wait()
    psutil.wait_procs(family, _SECONDS_TO_EXIT)  # The next server may need their memory.
    return code if code >= 0 else 128 - code


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
