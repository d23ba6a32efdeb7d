"""The process that runs the tests. Only it can write the report, so only it can declare a pass."""

import builtins
import io
import marshal
import os
import pickle
import random
import re
import resource
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import getitem
from types import CodeType, ModuleType
from typing import Any, NamedTuple, NoReturn

from overt.sandbox.inside.messages import (
    MEMORY_STATUS,
    PythonJob,
    read_file,
    receive_files,
    replace_file,
)
from overt.sandbox.inside.process.launcher import print_to
from overt.sandbox.inside.python.failure_text import brief, describe_failure
from overt.sandbox.inside.rpc.codec import load_plain
from overt.sandbox.inside.rpc.handles import CODE_FILE
from overt.sandbox.inside.rpc.link import Link
from overt.sandbox.inside.rpc.proxy import OPERATIONS

_HARMLESS = """
    bisect collections collections.abc copy functools heapq itertools math operator pickle random re
    string typing
"""
HARMLESS_MODULES = _HARMLESS.split()
"""Imported before the fork. A judge is reused only if its tests imported no other module."""
_SECONDS_FOR_REUSE, _KILOBYTES_FOR_REUSE = 1, 32 * 1024
_CLASS = re.compile(r"^class\s+(\w+)", re.MULTILINE)
_ATTRIBUTE_OPERATIONS = ("getattr", "setattr", "delattr")


class Returned(NamedTuple):
    """One result of `call_each`."""

    value: Callable[[], Any]
    cpu_seconds: float
    pickled: bytes | None
    """Set for plain data. Equal pickles hold equal values, which then need not be built."""


class _Names(dict[str, Any]):
    """The tests' builtins. A name that is missing here is looked up in the candidate's code."""

    look_up: Callable[[str], Any]

    def __missing__(self, name: str) -> Any:
        return self.look_up(name)


class _Judge(Link):
    operations = OPERATIONS

    def __init__(self, job: PythonJob, report: int) -> None:
        sys.modules["tests"] = ModuleType("tests")
        self._namespace = vars(sys.modules["tests"])
        super().__init__(self._namespace)
        self._harmless = True
        self._job = job
        self._report_fd = report
        self._report: dict[str, Any] = {}
        self._stdout = sys.stdout
        self._last_call: tuple[Any, ...] = ()
        self._unchecked: deque[bytes] = deque()
        self.names = _Names(vars(builtins))
        self.names.look_up = self._look_up
        self.names.update(
            __import__=self._import,
            brief=brief,
            call_each=self._call_each,
            report_answer=lambda value: self._note(answer=str(value)),
            report_base=lambda passed: self._note(base_passed=passed),
            run_script=self._run_script,
        )
        self._namespace["__builtins__"] = self.names

    def run(self) -> None:
        job = self._job
        try:
            exec(_compiled(job.setup, "<setup>"), self._namespace)
            if refusal := self._load():
                return self._conclude(*refusal)
            exec(_compiled(job.tests, "<tests>"), self._namespace)
        except BaseException as error:
            status = _status(error)
            # Store the status first: the details need a repr from the candidate, which may hang.
            self._note(status=status, detail=type(error).__name__)
            sources = {"<setup>": job.setup, "<tests>": job.tests, CODE_FILE: job.code}
            detail = describe_failure(error, sources, with_test=not self._unchecked)
            self._note(detail=detail)
            last_call = self._describe_last_call() if status == "failed" else ""
            return self._conclude(status, detail + last_call)
        return self._conclude("passed")

    def tidy_up(self) -> bool:
        """Drop the tests' values, and return whether this process is clean enough to reuse."""
        self._namespace.clear()
        use = resource.getrusage(resource.RUSAGE_SELF)
        return (
            self._harmless
            and not self.handles.has_exported
            and use.ru_utime + use.ru_stime < _SECONDS_FOR_REUSE
            and use.ru_maxrss < _KILOBYTES_FOR_REUSE
        )

    def _load(self) -> tuple[str, str] | None:
        """Have the candidate run its code. If the tests cannot start, return status and reason."""
        job = self._job
        classes = [n for n in _CLASS.findall(f"{job.setup}\n{job.tests}") if n != job.entry_point]
        timing = (job.seconds_per_call, job.time_each_call)
        answer = self.ask("load", job.code, job.script, *timing, classes)
        if isinstance(answer, str):
            return "syntax", answer
        self.handles.shared = set(classes).intersection(answer)
        if job.entry_point and job.entry_point.isidentifier() and not job.script:
            if not (found := self.ask("look up", job.entry_point)):
                return "error", f"NameError: the code does not define {job.entry_point}"
            self._namespace[job.entry_point] = found[0]
        return None

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        self._harmless &= name in HARMLESS_MODULES
        return __import__(name, *arguments, **keywords)

    def _look_up(self, name: str) -> Any:
        if not (found := self.ask("look up", name)):
            raise KeyError(name)
        value, module = found
        # Tests that rely on the code's imports get their own copy, which the code cannot alter.
        if name in sys.stdlib_module_names and f"{name}." in self._job.tests:
            # After `from datetime import datetime` the name is the module's member.
            standard = self._import(name)
            value = standard if module else getattr(standard, name, standard)
        elif module:
            with suppress(ImportError):
                self._import(module)
                value = sys.modules[module]
        if callable(value) or module:
            self.names[name] = value
        return value

    def ask(self, operation: str, *arguments: Any, each: Callable[..., None] | None = None) -> Any:
        if operation != "call":
            return super().ask(operation, *arguments, each=each)
        if sys.stdout is self._stdout:
            result = super().ask("call", *arguments)
        else:
            result, printed = super().ask("captured", *arguments)
            sys.stdout.write(printed)
        self._last_call = (*arguments[1:], result)
        return result

    def perform(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        """Serve the candidate's request. Most attributes are refused: they lead to the report."""
        if operation in _ATTRIBUTE_OPERATIONS:
            target, name = arguments[:2]
            is_open = type(target).__module__ == "tests" or isinstance(target, io.IOBase)
            if not is_open or name.startswith("__"):
                raise AttributeError(name)
        return super().perform(operation, arguments)

    def broken(self, error: Exception) -> NoReturn:
        if "status" in self._report:
            os._exit(0)
        if isinstance(error, EOFError):
            self._finish("exited")
        status = "memory" if isinstance(error, MemoryError) else "error"
        self._finish(status, f"the code's answer could not be read: {brief(error)}")

    def _call_each(
        self,
        function: Any,
        inputs: list[bytes],
        seconds: Sequence[float],
        check: Callable[[int, Returned], None],
    ) -> None:
        """Call `function` on each pickled tuple of arguments, and `check(position, returned)`.

        A call may take the longer of its `seconds` and the time limit. The candidate runs ahead of
        the checks, which is what makes a thousand inputs cheap.
        """
        self._unchecked = deque(inputs)

        def accept(returned: Returned) -> None:
            check(len(inputs) - len(self._unchecked), returned)
            self._unchecked.popleft()

        def accept_plain(item: tuple[bytes, float]) -> None:
            accept(Returned(lambda: load_plain(item[0]), item[1], item[0]))

        self.ask("queue", inputs, [max(self._job.seconds_per_call, s) for s in seconds])
        while self._unchecked:
            if item := self.ask("drain", function, each=accept_plain):
                accept(Returned(partial(getitem, item, 0), item[1], None))

    def _run_script(self, stdin: str) -> str:
        status, output = self.ask("run script", stdin)
        if status == MEMORY_STATUS:
            raise MemoryError
        if status == -signal.SIGPROF:
            self._finish("timeout", f"used more than {self._job.seconds_per_call:g} s of CPU time")
        if status == -signal.SIGXFSZ:
            self._finish("output", "printed or wrote too much")
        if status:
            raise RuntimeError(f"the program ended with status {status}")
        return str(output)

    def _describe_last_call(self) -> str:
        if not self._last_call:
            return ""
        arguments, keywords, result = self._last_call
        shown = [*map(brief, arguments), *(f"{k}={brief(v)}" for k, v in keywords.items())]
        return f"\nthe last call, with ({', '.join(shown)}), returned {brief(result)}"

    def _note(self, **facts: Any) -> None:
        """Store the report at once, as the server may end this process at any moment."""
        self._report.update(facts)
        replace_file(self._report_fd, marshal.dumps(self._report))

    def _conclude(self, status: str, detail: str = "") -> None:
        if self._unchecked:
            detail += f"\nthe input was {brief(pickle.loads(self._unchecked[0]))}"
        self._note(status=status, detail=detail.strip())
        with suppress(Exception):
            self._stdout.flush()

    def _finish(self, status: str, detail: str = "") -> NoReturn:
        """Report and exit at once. An exception would not do, because the tests could catch it."""
        self._conclude(status, detail)
        os._exit(0)


@lru_cache(maxsize=512)
def _compiled(source: str, name: str) -> CodeType:
    return compile(source, name, "exec", dont_inherit=True)


def _status(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and not hasattr(error, "overt_frames"):
        return "missing module"
    if isinstance(error, MemoryError):
        return "memory"
    return "failed" if isinstance(error, AssertionError) else "error"


def main(channel: socket.socket, finished: int, job: int, report: int) -> NoReturn:
    """Run one job for each request, and exit once a job may have left state in this process."""
    modules = len(sys.modules) + 1
    used: list[int] = []
    while fds := receive_files(channel):
        # Closed any sooner, they would wake a candidate that is about to be killed.
        for fd in used:
            os.close(fd)
        used = fds[1:]
        output, incoming, outgoing, *values_fds = fds
        print_to(output)
        judge = _Judge(PythonJob(*marshal.loads(read_file(job))), report)
        judge.connect(incoming, outgoing)
        for values_fd in values_fds:
            judge.names["recorded"] = partial(pickle.load, open(values_fd, "rb", closefd=False))  # noqa: SIM115
            judge.names["record"] = partial(_append, values_fd)
        random.seed(0)
        judge.run()
        if not judge.tidy_up() or len(sys.modules) != modules:
            break
        os.write(finished, b"!")
    os._exit(0)


def _append(values_fd: int, value: Any) -> None:
    with open(values_fd, "wb", closefd=False) as file:
        pickle.dump(value, file, 5)
