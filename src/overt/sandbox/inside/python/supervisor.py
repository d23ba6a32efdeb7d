"""Manages the two long-lived processes that run Python: the examiner, and the candidates' parent.

They are reused for the next program only after a clean finish. Otherwise both are replaced.
"""

import os
import select
import signal
import socket
from contextlib import ExitStack, suppress
from functools import partial

from overt.sandbox.inside.messages import ProcessResult, ResourceLimits
from overt.sandbox.inside.process.launcher import Launcher
from overt.sandbox.inside.process.watch import Watchdog
from overt.sandbox.inside.python import candidate_parent, examiner
from overt.sandbox.inside.python.candidate_parent import receive_ending
from overt.sandbox.inside.python.stdlib_patches import SIGNAL

_EXAMINER_EXTRA_SECONDS = 5 + examiner.SECONDS_FOR_REUSE
"""The tests have their own allowance, so that their work is not charged to the candidate."""


class Supervisor:
    def __init__(self, launcher: Launcher, limits: ResourceLimits, files: list[int]) -> None:
        """Start both processes. `files` are the job and the report. `close` closes `launcher`."""
        self.limits = limits
        self.programs_left = True
        self._launcher = launcher
        with ExitStack() as own, ExitStack() as theirs:
            own.callback(launcher.close)
            finished, finished_end = _pipe(theirs)
            self._signals, signals_end = _pipe(own)
            os.set_blocking(self._signals, False)
            self._to_examiner, channel = _channel(own, theirs)

            def start_examiner() -> None:
                launcher.confine([channel.fileno(), finished_end, *files])
                examiner.main(channel, finished_end, *files)

            longer = limits._replace(cpu_seconds=limits.cpu_seconds + _EXAMINER_EXTRA_SECONDS)
            self._examiner = launcher.start(start_examiner, longer, python=True)
            own.callback(self._examiner.end)
            self._to_parent, channel = _channel(own, theirs)
            start_parent = partial(candidate_parent.main, launcher, channel, finished, signals_end)
            self._parent = launcher.start(start_parent, limits, python=True)
            own.callback(self._parent.end)
            self.close = own.pop_all().close

    def run(self, watch: Watchdog, values_fd: int | None) -> ProcessResult:
        """Run the job in the job file."""
        self.programs_left = False
        self._send_pipes(watch.output_end, values_fd)
        readers = {self._to_parent.fileno(): lambda: True, self._signals: self._relay_signal}
        in_time = watch.follow([self._parent, self._examiner], readers, self._parent.leader)
        if not in_time:
            self._parent.end()
            return watch.result(-signal.SIGKILL, self._parent.other_seconds)
        try:
            returncode, cpu_seconds, examiner_stays, reusable = receive_ending(self._to_parent)
        finally:
            self._launcher.check()
        signal_waiting = select.select([self._signals], [], [], 0)[0]
        if examiner_stays and reusable and not (self._parent.priority_lowered or signal_waiting):
            self.programs_left = True
        else:
            self._parent.end()
        if not examiner_stays:
            self._examiner.end()
            if self._examiner.returncode == -signal.SIGKILL:
                raise OSError("the tests' process was killed, perhaps for lack of memory")
        return watch.result(returncode, cpu_seconds + self._parent.other_seconds)

    def _send_pipes(self, output: int, values_fd: int | None) -> None:
        # A dead process is not an error here: `run` detects it afterwards.
        with ExitStack() as theirs, suppress(ConnectionError):
            requests, replies = _pipe(theirs), _pipe(theirs)
            values = [] if values_fd is None else [values_fd]
            socket.send_fds(self._to_parent, [b"!"], [output, requests[0], replies[1]])
            socket.send_fds(self._to_examiner, [b"!"], [output, replies[0], requests[1], *values])

    def _relay_signal(self) -> None:
        """Send a signal on the candidate's behalf, if the target is one of its own processes."""
        pid, number = SIGNAL.unpack(os.read(self._signals, SIGNAL.size).ljust(SIGNAL.size, b"\0"))
        with suppress(OSError):
            if 0 < pid != self._parent.leader == os.getpgid(pid):
                os.kill(pid, number)


def _pipe(stack: ExitStack) -> tuple[int, int]:
    """A pipe that is closed with `stack`."""
    ends = os.pipe()
    for fd in ends:
        stack.callback(os.close, fd)
    return ends


def _channel(own: ExitStack, theirs: ExitStack) -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    return own.enter_context(near), theirs.enter_context(far)
