"""Compares an answer's outputs as LiveCodeBench's grader does. This source runs in the sandbox."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice, zip_longest
from typing import Any

# The sandbox defines these for the tests. They are declared here for mypy.
# ruff: noqa: F821
_check_cases: Callable[..., None]
_run_batch: Callable[[list[str]], list[str]]
recorded: Callable[..., Any]

_ReadCases = Callable[[], tuple[int, Iterable[tuple[str, str]]]]
"""Gives the number of cases, and from the first on each one's input and expected output."""

_USUAL_DIGITS, _MOST_DIGITS = 4300, 50_000
_BATCH_CASES, _SMALL_CHARACTERS = 64, 60_000
_MOCK_OF_STDIN = """
import sys, types
text = sys.stdin.buffer.read().decode()
lines = iter(text.split("\\n"))
sys.stdin = types.SimpleNamespace(
    read=lambda *_: text,
    readline=lambda *_: next(lines),
    readlines=lambda *_: text.split("\\n"),
    buffer=types.SimpleNamespace(read=lambda *_: text.encode()),
)
"""
"""How the authors' grader gives input: lines lack their ends, and `read` always gives it all."""


class _PassesWithTheMock(BaseException):
    """Ends the checking of cases, which an `Exception` would turn into a failure."""


class _CaseStream:
    """The cases for `_check_cases`, read one at a time, or small ones a batch at a time."""

    def __init__(self, cases: _ReadCases, batched: bool) -> None:
        self._count, self._cases = cases()
        self._batched = batched
        self.wanted = ""
        """The expected output of the current case."""
        self.has_passed = False
        """Whether the current case has passed in a batch, so that it need not run alone."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for small, run in groupby(self._cases, lambda c: sum(map(len, c)) < _SMALL_CHARACTERS):
            while batch := list(islice(run, _BATCH_CASES if small else 1)):
                outputs = []
                if small and self._batched:
                    outputs = _run_batch([case_input for case_input, _ in batch])
                    self._batched = len(outputs) == len(batch)
                for (case_input, self.wanted), printed in zip_longest(batch, outputs):
                    self.has_passed = printed is not None and _same_output(printed, self.wanted)
                    yield case_input, self.wanted


def _recorded_cases() -> tuple[int, Iterable[tuple[str, str]]]:
    count = recorded(True)
    return count, (recorded() for _ in range(count))


def _check(stream: _CaseStream, wrong_output: Callable[[str, str], str | None]) -> None:
    """`wrong_output` runs an input, and gives None if the output is the expected one."""
    if not stream:
        raise RuntimeError("the problem has no public test, so no answer can pass")
    _check_cases(
        stream,
        lambda case_input: None if stream.has_passed else wrong_output(case_input, stream.wanted),
        lambda wrong, _: wrong is None,
    )


def _grade_script(run: Callable[..., str], cases: _ReadCases, piped: bool, try_mock: bool) -> None:
    """A script that fails passes after all, if it passes every case with the authors' mock."""

    def passes_with_the_mock(case: tuple[str, str]) -> bool:
        try:
            return _same_output(run(case[0], piped, _MOCK_OF_STDIN), case[1])
        except (RuntimeError, MemoryError):
            return False

    def second_try(*case: Any) -> None:
        if try_mock and passes_with_the_mock(case) and all(map(passes_with_the_mock, cases()[1])):
            raise _PassesWithTheMock

    def wrong_output(case_input: str, wanted: str) -> str | None:
        try:
            if _same_output(printed := run(case_input, piped), wanted):
                return None
        except RuntimeError:
            second_try(case_input, wanted)
            raise
        second_try(case_input, wanted)
        return printed

    try:
        _check(_CaseStream(cases, batched=piped), wrong_output)
    except _PassesWithTheMock:
        return


def _grade_calls(call: Callable[[str], Any], cases: _ReadCases) -> None:
    def wrong_output(case_input: str, wanted: str) -> str | None:
        if len(wanted) > _USUAL_DIGITS:
            import sys

            getattr(sys, "set_int_max_str_digits", int)(_MOST_DIGITS)
        returned = call(case_input)
        return None if json.loads(wanted) == returned else str(returned)

    _check(_CaseStream(cases, batched=False), wrong_output)


def _grade_printed(call: Callable[[str], str], cases: _ReadCases) -> None:
    def wrong_output(case_input: str, wanted: str) -> str | None:
        printed = str(call(case_input))
        return None if _same_output(printed, wanted) else printed

    _check(_CaseStream(cases, batched=False), wrong_output)


def _same_output(printed: str, wanted: str) -> bool:
    printed, wanted = printed.strip(), wanted.strip()
    if printed == wanted:
        return True
    if printed.count("\n") != wanted.count("\n"):
        return False
    return all(map(_same_line, printed.split("\n"), wanted.split("\n")))


def _same_line(line: str, wanted: str) -> bool:
    """Whether both are the same text, or the same numbers however they are written."""
    if line.strip() == wanted.strip():
        return True
    from decimal import Decimal

    try:
        return list(map(Decimal, line.split())) == list(map(Decimal, wanted.split()))
    except ArithmeticError:
        return False
