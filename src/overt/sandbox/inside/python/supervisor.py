"""The two processes that run Python programs for a server: a judge, and the candidates' nursery.

They go on to the next program only after an orderly end. Anything else ends the whole team.
"""

import os
import signal
import socket
from contextlib import ExitStack, suppress
from functools import partial

from overt.sandbox.inside.messages import ResourceLimits, Result, send_files
from overt.sandbox.inside.process.launcher import Launcher
from overt.sandbox.inside.process.watch import Watch
from overt.sandbox.inside.python import candidate_parent, judge
from overt.sandbox.inside.python.stdlib_patches import SIGNAL

_JUDGE_EXTRA_SECONDS = 6
"""The tests have their own allowance, so that their work is not charged to the candidate."""
_MOST_PROGRAMS = 500
"""The nursery is under the kernel's CPU limit too, and must stay far from it."""


class Supervisor:
    def __init__(self, launcher: Launcher, limits: ResourceLimits, files: list[int]) -> None:
        """`files` are the job and the report. The team closes `launcher` when it ends."""
        self.limits = limits
        self.programs_left = _MOST_PROGRAMS
        self._launcher = launcher
        with ExitStack() as own, ExitStack() as theirs:
            own.callback(launcher.close)
            finished, finished_end = _pipe(theirs, theirs)
            self._signals, signals_end = _pipe(own, own)
            os.set_blocking(self._signals, False)
            self._to_judge, orders = _channel(own, theirs)

            def start_judge() -> None:
                launcher.confine([orders.fileno(), finished_end, *files])
                judge.main(orders, finished_end, *files)

            longer = limits._replace(cpu_seconds=limits.cpu_seconds + _JUDGE_EXTRA_SECONDS)
            self._judge = launcher.start(start_judge, longer, python=True)
            own.callback(self._judge.end)
            self._to_nursery, orders = _channel(own, theirs)
            start_nursery = partial(candidate_parent.main, launcher, orders, finished, signals_end)
            self._nursery = launcher.start(start_nursery, limits, python=True)
            own.callback(self._nursery.end)
            self.close = own.pop_all().close

    def run(self, watch: Watch, tape: int | None) -> Result:
        """Judge the job in the job file."""
        left, self.programs_left = self.programs_left - 1, 0
        self._hand_out(watch.output_end, tape)
        readers = {self._to_nursery.fileno(): lambda: True, self._signals: self._relay_signal}
        in_time = watch.follow([self._nursery, self._judge], readers, self._nursery.leader)
        if not in_time:
            self._nursery.end()
            return watch.result(-signal.SIGKILL, self._nursery.other_seconds)
        status, cpu_seconds, judge_stays, alone = self._ending()
        if judge_stays and alone and not (self._nursery.slowed or self._signal_is_waiting()):
            self.programs_left = left
        else:
            self._nursery.end()
        if not judge_stays:
            self._judge.end()
            if self._judge.returncode == -signal.SIGKILL:
                raise OSError("the tests' process was killed, perhaps for lack of memory")
        returncode = os.waitstatus_to_exitcode(status)
        return watch.result(returncode, cpu_seconds + self._nursery.other_seconds)

    def _hand_out(self, output: int, tape: int | None) -> None:
        # A process that is gone shows in how the run ends.
        with ExitStack() as theirs, suppress(ConnectionError):
            questions, answers = _pipe(theirs, theirs), _pipe(theirs, theirs)
            tapes = [] if tape is None else [tape]
            send_files(self._to_nursery, [output, questions[0], answers[1]])
            send_files(self._to_judge, [output, answers[0], questions[1], *tapes])

    def _ending(self) -> tuple[int, float, bool, bool]:
        ending = b""
        with suppress(ConnectionError):
            ending = self._to_nursery.recv(candidate_parent.ENDING.size)
        self._launcher.check()
        if not ending:
            raise OSError("the programs' parent process was killed")
        return candidate_parent.ENDING.unpack(ending)

    def _relay_signal(self) -> None:
        """Send a signal for a candidate that may not, if it is for one of its own processes."""
        pid, number = SIGNAL.unpack(os.read(self._signals, SIGNAL.size).ljust(SIGNAL.size, b"\0"))
        with suppress(OSError):
            if 0 < pid != self._nursery.leader == os.getpgid(pid):
                os.kill(pid, number)

    def _signal_is_waiting(self) -> bool:
        try:
            return bool(os.read(self._signals, 1))
        except BlockingIOError:
            return False


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """A pipe whose ends are closed with these two stacks."""
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _channel(own: ExitStack, theirs: ExitStack) -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    return own.enter_context(near), theirs.enter_context(far)
