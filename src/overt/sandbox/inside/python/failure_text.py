"""Builds the message that says why the tests failed."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from types import TracebackType
from typing import Any

from overt.sandbox.inside.rpc.handles import CODE_FILE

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


def describe_failure(error: BaseException, sources: Mapping[str, str], with_test: bool) -> str:
    """The failing line of the tests, the last lines of the code that ran, and the error."""
    lines = []
    if with_test and (trace := _last_frame(error, sources)):
        lines.append(_statement(trace, sources))
    code = sources[CODE_FILE].split("\n")
    for number, function in getattr(error, "overt_frames", ()):
        if 0 < number <= len(code):
            lines.append(_cut(f"line {number}, in {function}: {code[number - 1].strip()}"))
    text = _cut(str(error), 4 * _LINE_CHARACTERS)
    lines.append(f"{type(error).__name__}: {text}" if text else type(error).__name__)
    return "\n".join(dict.fromkeys(lines))


def _last_frame(error: BaseException, sources: Mapping[str, str]) -> TracebackType | None:
    found, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename in sources:
            found = trace
        trace = trace.tb_next
    return found


def _statement(trace: TracebackType, sources: Mapping[str, str]) -> str:
    code = trace.tb_frame.f_code
    last = next(islice(code.co_positions(), trace.tb_lasti // 2, None))[1] or trace.tb_lineno
    lines = sources[code.co_filename].split("\n")[trace.tb_lineno - 1 : last]
    return _cut(" ".join(line.strip() for line in lines))


def _cut(text: str, most: int = _LINE_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
