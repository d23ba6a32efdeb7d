"""The examiner writes the report. It runs the tests itself, unless the isolation is shared."""

import io
import marshal
import os
import pickle
import random
import resource
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from overt.sandbox.inside.messages import PythonJob, read_file, receive_files
from overt.sandbox.inside.process.launcher import print_to
from overt.sandbox.inside.python.report import Report
from overt.sandbox.inside.python.separate import SeparateRun
from overt.sandbox.inside.rpc.link import Link

_HARMLESS = """
    bisect collections collections.abc copy functools heapq itertools json math operator pickle
    random re string typing
"""
HARMLESS_MODULES = _HARMLESS.split()
"""Imported before the fork. An examiner is reused only if its tests imported no other module."""
SECONDS_FOR_REUSE, _KILOBYTES_FOR_REUSE = 4, 32 * 1024


class _OwnPosition(io.RawIOBase):
    """Reads a file whose descriptor other examiners hold too, and so leaves its position alone."""

    def __init__(self, fd: int) -> None:
        self._fd, self._position = fd, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._fd, [buffer], self._position)
        self._position += size
        return size


class _Relay(Link):
    """Hands a shared program to the candidate's process, and stores what that reports."""

    def __init__(self, report: Report, helpers: dict[str, Callable[..., Any]]) -> None:
        super().__init__({})
        self._report = report
        self.operations = {"recorded": lambda again: pickle.dumps(helpers["recorded"](again))}

    def broken(self, error: Exception) -> NoReturn:
        if "status" not in self._report.facts:
            status = "exited" if isinstance(error, EOFError) else "error"
            detail = "" if status == "exited" else f"the program broke its own report: {error!r}"
            self._report.add({"status": status, "detail": detail})
        self._report.close()


def main(channel: socket.socket, finished: int, job: int, report: int) -> NoReturn:
    """Run one job for each request, and exit once a job may have left state in this process."""
    modules = len(sys.modules)
    used: list[int] = []
    while fds := receive_files(channel):
        # Closed any sooner, they would wake a candidate that is about to be killed.
        for fd in used:
            os.close(fd)
        used = fds[1:]
        print_to(fds[0])
        is_clean = _examine(PythonJob(*marshal.loads(read_file(job))), Report(report), *fds[1:])
        use = resource.getrusage(resource.RUSAGE_SELF)
        is_worn = (
            use.ru_utime + use.ru_stime >= SECONDS_FOR_REUSE
            or use.ru_maxrss >= _KILOBYTES_FOR_REUSE
        )
        if is_worn or not is_clean or len(sys.modules) != modules:
            break
        os.write(finished, b"!")
    os._exit(0)


def _examine(job: PythonJob, report: Report, incoming: int, outgoing: int, *values: int) -> bool:
    """Test one program, and return whether it cannot have changed this process."""
    helpers: dict[str, Callable[..., Any]] = {}
    for fd in values:
        helpers["recorded"] = partial(_next_value, io.BufferedReader(_OwnPosition(fd)))
        helpers["record"] = partial(_append, fd)
    if job.shared:
        relay = _Relay(report, helpers)
        relay.connect(incoming, outgoing)
        try:
            relay.ask("run shared", tuple(job), bool(helpers), on_item=report.add)
        except Exception as error:
            relay.broken(error)
        return True
    run = SeparateRun(job, report, helpers)
    run.connect(incoming, outgoing)
    random.seed(0)
    run.run()
    # Through a handle, the code may have changed anything here.
    return run.imported.issubset(HARMLESS_MODULES) and not run.handles.exported


def _next_value(values: io.BufferedReader, again: bool = False) -> Any:
    if again:
        values.seek(0)
    return pickle.load(values)


def _append(values_fd: int, value: Any) -> None:
    with open(values_fd, "wb", closefd=False) as file:
        pickle.dump(value, file, 5)
