"""Traces an error to the code or to the tests, and builds the message that says why they failed."""

import re
import reprlib
from itertools import islice
from types import TracebackType
from typing import Any, NamedTuple

_LINE_CHARACTERS = 300


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdict = 12
        self.maxstring = self.maxother = self.maxlong = 80

    def repr_int(self, x: int, level: int) -> str:
        bits = x.bit_length()
        return super().repr_int(x, level) if bits < 4096 else f"<an integer of {bits} bits>"


def brief(value: Any) -> str:
    """A `repr` of bounded length."""
    return _cut(_Brief().repr(value))


def excerpt(value: Any) -> str:
    """A test case's input or output, with its middle left out if it is long."""
    if not isinstance(value, str):
        return brief(value)
    half = _LINE_CHARACTERS // 2
    return repr(value if len(value) <= 2 * half else f"{value[:half]}...{value[-half:]}")


class Source(NamedTuple):
    """The text of the code, the setup or the tests, and where it was compiled."""

    text: str
    file: str
    offset: int = 0
    """The number of lines before it in `file`."""

    def holds(self, file: str, line: int | None) -> bool:
        return file == self.file and 0 < (line or 0) - self.offset <= self.text.count("\n") + 1

    def lines(self, first: int, last: int) -> str:
        lines = self.text.split("\n")[first - self.offset - 1 : last - self.offset]
        return _cut(" ".join(line.strip() for line in lines))


class Sources(NamedTuple):
    code: Source
    setup: Source
    tests: Source
    files: tuple[Source, ...] = ()
    """The program's other Python files, which are trusted as the tests are."""

    def code_frames(self, error: BaseException) -> list[tuple[int, str]]:
        """The line and function of the code's frames, in this process or in the other."""
        own = [
            (trace.tb_lineno, trace.tb_frame.f_code.co_name)
            for trace in _traces(error)
            if self.code.holds(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
        ]
        return own or list(getattr(error, "overt_frames", ()))

    def from_code(self, error: BaseException) -> bool:
        return hasattr(error, "overt_frames") or bool(self.code_frames(error))

    def statement(self, error: BaseException) -> str:
        """The last trusted statement that the error passed through."""
        for trace in reversed(_traces(error)):
            for source in (self.tests, self.setup, *self.files):
                if source.holds(trace.tb_frame.f_code.co_filename, trace.tb_lineno):
                    return source.lines(trace.tb_lineno, _last_line(trace))
        return ""

    def asked_for(self, error: BaseException, words: str) -> bool:
        """Whether the tests themselves exited or skipped, in a statement that matches `words`.

        The statement matters because `f = sys.exit` leaves no frame of the code.
        """
        statement = self.statement(error)
        return not self.from_code(error) and (not statement or bool(re.search(words, statement)))

    def describe(self, error: BaseException, with_test: bool = True) -> str:
        """The failing line of the tests, the last lines of the code that ran, and the error."""
        lines = [self.statement(error)] if with_test else []
        for number, function in self.code_frames(error)[-3:]:
            if self.code.holds(self.code.file, number):
                lines.append(f"line {number}, in {function}: {self.code.lines(number, number)}")
        try:
            text = _cut(str(error), 4 * _LINE_CHARACTERS)
        except Exception:
            text = ""
        lines.append(f"{type(error).__name__}: {text}" if text else type(error).__name__)
        return "\n".join(dict.fromkeys(filter(None, lines)))


def describe_refusal(error: Exception) -> str:
    """Why the code does not compile."""
    if not isinstance(error, SyntaxError):
        return f"the code cannot be compiled: {error!r}"
    where = f"line {error.lineno}: {(error.text or '').strip()}\n" if error.lineno else ""
    return f"{where}{type(error).__name__}: {error.msg}"


def _traces(error: BaseException) -> list[TracebackType]:
    traces, trace = [], error.__traceback__
    while trace:
        traces.append(trace)
        trace = trace.tb_next
    return traces


def _last_line(trace: TracebackType) -> int:
    code = trace.tb_frame.f_code
    if not hasattr(code, "co_positions"):  # Python 3.10
        return trace.tb_lineno
    return next(islice(code.co_positions(), trace.tb_lasti // 2, None))[1] or trace.tb_lineno


def _cut(text: str, most: int = _LINE_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
