"""The process that runs a candidate's code. Unless it is shared, it never holds the tests."""

import io
import marshal
import os
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from os import getpid
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from overt.sandbox.inside.messages import MEMORY_STATUS, PythonJob
from overt.sandbox.inside.python import spawning
from overt.sandbox.inside.python.failure_text import describe_refusal
from overt.sandbox.inside.python.modules.reading import needs_modules
from overt.sandbox.inside.python.modules.run import ModuleRun
from overt.sandbox.inside.python.script import flush, run_script
from overt.sandbox.inside.python.script_batch import run_batch
from overt.sandbox.inside.python.shared import SharedRun
from overt.sandbox.inside.python.timer import CallTimer
from overt.sandbox.inside.rpc.aliases import KeptContainers
from overt.sandbox.inside.rpc.codec import NotPlain, dump_plain
from overt.sandbox.inside.rpc.handles import CODE_FILE
from overt.sandbox.inside.rpc.link import Link
from overt.sandbox.inside.rpc.proxy import OPERATIONS

_OWN_FRAMES = 30
"""Added to the recursion limit, so that code has at least the depth that it would have alone."""


class Candidate(Link):
    """The candidate's end of the link. It is built before the fork; each child calls `serve`."""

    def __init__(self) -> None:
        self._module = sys.modules["candidate"] = ModuleType("candidate")
        super().__init__(vars(self._module), pickle.loads)
        self._pid = getpid()
        self._streams = (sys.stdout, sys.stderr)
        self._timer = CallTimer()
        self._seconds = 0.0
        self._time_each_call = False
        self._queued: Iterator[tuple[bytes, float]] = iter(())
        self._kept = KeptContainers(self.handles)
        self.operations = OPERATIONS | {
            "run shared": lambda job, values: self._run_shared(PythonJob(*job), values),
            "set limits": _set_limits,
            "changed": self._kept.changed,
            "reaches": lambda key: self._kept.is_reachable(key, vars(self._module)),
            "load": self._load,
            "look up": self._look_up,
            "captured": self._captured,
            "queue": self._queue,
            "drain": self._drain,
            "run script": lambda *how: run_script(self._code, self._seconds, *how),
            "run batch": lambda texts: run_batch(self._code, self._seconds, texts),
        }
        sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)

    def serve(self) -> NoReturn:
        self._pid = getpid()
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
            return self.operations[operation](*arguments)
        finally:
            flush(*self._streams)
            if getpid() != self._pid:  # A process that the code forked must not answer too.
                os._exit(0)

    def remarks_on(self, containers: dict[int, Any]) -> Any:
        kept = self._kept.keep(containers) if containers else []
        remarks, self.handles.remarks = self.handles.remarks, {}
        return (kept, remarks) if kept or remarks else None

    def _run_shared(self, job: PythonJob, has_values: bool) -> None:
        (ModuleRun if needs_modules(job) else SharedRun)(self, job, has_values).run()

    def _load(
        self,
        source: str | bytes,
        script: bool,
        seconds: float,
        time_each_call: bool,
        classes: list[str],
        entry_point: str | None,
    ) -> Any:
        """Run the code, which the examiner may have compiled already.

        Return a syntax error's text, or else the `classes` that it defines and its entry point:
        the handle of a function, or what `_look_up` gives.
        """
        self._seconds, self._time_each_call = seconds, time_each_call
        if time_each_call:
            self._timer.start(seconds)
        try:
            if isinstance(source, bytes):
                self._code = marshal.loads(source)
            else:
                self._code = compile(source, CODE_FILE, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return describe_refusal(error)
        names = vars(self._module)
        spawning.modules["__main__" if script else "candidate"] = lambda: [self._code]
        if not script:
            exec(self._code, names)
        if not classes and type(function := names.get(entry_point or "")) is FunctionType:
            return (), self.handles.export(function)
        shared = self.handles.shared = tuple(n for n in classes if isinstance(names.get(n), type))
        # An instance of a shared class can be rebuilt only once the examiner has this reply.
        return shared, None if shared or not entry_point else self._look_up(entry_point)

    def _look_up(self, name: str) -> tuple[Any, str | None] | None:
        """A top-level name's value, and its module name if it is a module. None if undefined."""
        if name not in vars(self._module):
            return None
        value = vars(self._module)[name]
        return value, value.__name__ if isinstance(value, ModuleType) else None

    def _captured(self, *call: Any) -> tuple[Any, str, str]:
        """A call's result and what it printed, for tests that have redirected their output."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
            return OPERATIONS["call"](*call), out.getvalue(), errors.getvalue()

    def _queue(self, inputs: list[bytes], seconds: list[float]) -> None:
        self._queued = zip(inputs, seconds, strict=True)

    def _drain(self, function: Any) -> tuple[Any, float] | None:
        """Call `function` on each queued input, and stream the results that are plain data.

        The first other result is returned as an ordinary reply, and the examiner then calls this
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


def _set_limits(depth: int, digits: int | None) -> None:
    """Follow the tests' recursion limit and their limit on an integer's digits."""
    sys.setrecursionlimit(max(depth + _OWN_FRAMES, sys.getrecursionlimit()))
    if digits is not None:
        sys.set_int_max_str_digits(digits)


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))
