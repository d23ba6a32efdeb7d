"""The process that runs a candidate's code. It never holds the tests or what they expect."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH108

import atexit
import ctypes
import io
import os
import pickle
import random
import signal
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, NoReturn

from overt.sandbox.inside.messages import MEMORY_STATUS
from overt.sandbox.inside.rpc.codec import NotPlain, dump_plain
from overt.sandbox.inside.rpc.handles import CODE_FILE
from overt.sandbox.inside.rpc.link import Link
from overt.sandbox.inside.rpc.proxy import OPERATIONS

_OWN_FRAMES = 30
"""Added to the recursion limit, so that code has at least the depth that it would have alone."""
_LONGEST = 2**31
_librt = ctypes.CDLL(None) if sys.platform == "linux" else None
if _librt and not hasattr(_librt, "timer_create"):
    _librt = ctypes.CDLL("librt.so.1")


class CallTimer:
    """Kills the candidate's process when one call has used up its CPU time.

    It is a POSIX CPU timer, because `setitimer` counts ticks, which a busy machine charges to the
    wrong process. A candidate can disable it, but not the server's limit on all calls together.
    """

    def __init__(self) -> None:
        self._timer: ctypes.c_void_p | None = None
        """Made at the first start, as a fork inherits no timer."""

    def start(self, seconds: float) -> None:
        """Restart the timer. 0 stops it."""
        if not _librt:
            signal.setitimer(signal.ITIMER_PROF, min(seconds, _LONGEST))
            return
        if self._timer is None:
            self._timer = ctypes.c_void_p()
            event = struct.pack("Pii", 0, signal.SIGPROF, 0).ljust(64, b"\0")
            if _librt.timer_create(time.CLOCK_PROCESS_CPUTIME_ID, event, ctypes.byref(self._timer)):
                raise OSError("timer_create failed")
        expiry = struct.pack("4l", 0, 0, *divmod(int(min(seconds, _LONGEST) * 1e9), 10**9))
        _librt.timer_settime(self._timer, 0, expiry, None)


class Candidate(Link):
    """The candidate's end of the link. It is built before the fork; each child calls `serve`."""

    def __init__(self) -> None:
        self._module = sys.modules["candidate"] = ModuleType("candidate")
        super().__init__(vars(self._module))
        self._pid = 0
        self._streams = (sys.stdout, sys.stderr)
        self._timer = CallTimer()
        self._seconds = 0.0
        self._time_each_call = False
        self._queued: Iterator[tuple[bytes, float]] = iter(())
        self.operations = OPERATIONS | {
            "load": self._load,
            "look up": self._look_up,
            "captured": self._captured,
            "queue": self._queue,
            "drain": self._drain,
            "run script": self._run_script,
        }
        sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)

    def connect(self, incoming: int, outgoing: int) -> None:
        self._pid = os.getpid()
        super().connect(incoming, outgoing)

    def serve(self, incoming: int, outgoing: int) -> NoReturn:
        self.connect(incoming, outgoing)
        try:
            while True:
                self.answer(self.receive()[1])
        except SystemExit as stop:
            os._exit(stop.code if isinstance(stop.code, int) else 0)
        except MemoryError:
            os._exit(MEMORY_STATUS)
        except BaseException as error:
            _say(repr(error))
        finally:
            os._exit(1)

    def broken(self, error: Exception) -> NoReturn:
        if not isinstance(error, EOFError):
            _say(f"the arguments could not be rebuilt: {error!r}")
        os._exit(1)

    def perform(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        if self._time_each_call:
            self._timer.start(self._seconds)
        try:
            return super().perform(operation, arguments)
        finally:
            _flush(*self._streams)
            if os.getpid() != self._pid:  # A process that the code forked must not answer too.
                os._exit(0)

    def _load(
        self, source: str, script: bool, seconds: float, time_each_call: bool, classes: list[str]
    ) -> Any:
        """Compile and run the code. Return a syntax error's text, or the `classes` it defines."""
        self._seconds, self._time_each_call = seconds, time_each_call
        if time_each_call:
            self._timer.start(seconds)
        try:
            self._code = compile(source, CODE_FILE, "exec", dont_inherit=True)
        except SyntaxError as error:
            where = f"line {error.lineno}: {(error.text or '').strip()}\n" if error.lineno else ""
            return f"{where}{type(error).__name__}: {error.msg}"
        except (ValueError, RecursionError, MemoryError) as error:
            return f"the code cannot be compiled: {error!r}"
        names = vars(self._module)
        if not script:
            exec(self._code, names)
        shared = self.handles.shared = [n for n in classes if isinstance(names.get(n), type)]
        return shared

    def _look_up(self, name: str) -> tuple[Any, str | None] | None:
        """A top-level name's value, and its module name if it is a module. None if undefined."""
        if name not in vars(self._module):
            return None
        value = vars(self._module)[name]
        return value, value.__name__ if isinstance(value, ModuleType) else None

    def _captured(self, *call: Any) -> tuple[Any, str]:
        """A call's result and what it printed, for tests that have redirected their output."""
        before, sys.stdout = sys.stdout, (printed := io.StringIO())
        try:
            return OPERATIONS["call"](*call), printed.getvalue()
        finally:
            sys.stdout = before

    def _queue(self, inputs: list[bytes], seconds: list[float]) -> None:
        self._queued = zip(inputs, seconds, strict=True)

    def _drain(self, function: Any) -> tuple[Any, float] | None:
        """Call `function` on each queued input, and stream the results that are plain data.

        The first other result is returned as an ordinary reply, and the judge then calls this
        again.
        """
        for pickled, seconds in self._queued:
            arguments = pickle.loads(pickled)
            self._timer.start(seconds)
            began = time.process_time()
            result = function(*arguments)
            took = time.process_time() - began
            self._timer.start(0)
            try:
                self.send("item", (dump_plain(result), took))
            except NotPlain:
                return result, took
            del result  # Free it now, so that the next call is not charged for that.
        return None

    def _run_script(self, text: str) -> tuple[int, str]:
        """Run the code as a script with `text` on standard input. Return its status and output."""
        with _scratch_file() as stdin, _scratch_file() as stdout:
            stdin.write(text.encode(errors="replace"))
            stdin.seek(0)
            if not (child := os.fork()):
                try:
                    os.dup2(stdin.fileno(), 0)
                    os.dup2(stdout.fileno(), 1)
                    CallTimer().start(self._seconds)
                    os._exit(_as_main(self._code))
                finally:
                    os._exit(1)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            stdout.seek(0)
            return status, stdout.read().decode(errors="replace")


def _scratch_file() -> io.BufferedRandom:
    path = f"{os.environ.get('TMPDIR', '.')}/.{os.urandom(8).hex()}"
    file = io.BufferedRandom(io.FileIO(path, "x+"))
    os.unlink(path)
    return file


def _as_main(code: CodeType) -> int:
    """Run `code` as `python file.py` would, including the interpreter's shutdown steps."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    random.seed(0)
    status = 0
    try:
        exec(code, vars(main))
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except MemoryError:
        return MEMORY_STATUS
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        status = 1
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    _flush(sys.stdout, sys.stderr, sys.__stdout__)
    vars(main).clear()  # Closes the writers that the code opened for itself and never flushed.
    return status


def _flush(*streams: Any) -> None:
    for stream in streams:
        with suppress(Exception):
            stream.flush()


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))
