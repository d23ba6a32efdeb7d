"""Finds the line of a verdict's output that says why the sample failed.

The output is the end of what the program printed, then the sandbox's account of the failure. So
the search runs from the end, and a printed "Error:" is not taken for the cause.
"""

import re
from typing import NamedTuple

_LONGEST = 200


def _lines(pattern: str) -> re.Pattern[str]:
    """Matches the lines that start with `pattern`."""
    return re.compile(rf"^{pattern}.*", re.MULTILINE)


_PYTHON_ENDINGS = r"(?:Error|Exception|Warning|Exit|Interrupt|Iteration)"
_NO_VERDICT = _lines(r"(?:There is no verdict|the tests' process crashed|the code's answer could)")
_AFTER_FRAMES = _lines(r"line \d+, in \S+: .*\n(?=\w+(?::|$))")
_AFTER_TRACEBACK = _lines(r'  File ".*", line \d+.*\n(?: .*\n)*+(?=[\w.]+(?::|$))')
_LIMIT = _lines(
    r"(?:(?:used|printed|started|wrote(?: a file of)?|slept or waited for) more than"
    r"|had not ended|printed or wrote|MemoryError|.* before (?:the|its) tests)"
)
_SCRIPT_FAILED = "RuntimeError: the program ended with status"
_IN_PYTHON = {
    "failed": [_lines(r"(?:AssertionError|Failed)(?::|$)"), _AFTER_FRAMES],
    "error": [
        _NO_VERDICT,
        _AFTER_FRAMES,
        _lines(rf"\w+{_PYTHON_ENDINGS}(?::|$)"),
        _lines(r"[A-Z]\w*(?::|$)"),
    ],
}
"""For each status, the patterns to try in turn."""
_IN_OTHER_LANGUAGES = _lines(
    r"(?:.*(?:panicked at|Assertion .* failed|Fatal error|terminate called)|panic:|Exception in "
    r"|\W*[\w.:]*\w(?:Error|Exception)\b|Error\b(?=.*\n\s+at ))"
)
_COMPILER_ERROR = re.compile(r"(?im)^.*error\b.*")
_NAMES_THE_SOURCE = re.compile(r"(?m)^.*\b(?:[Mm]ain|main_test|Problem)\.\w+\W.*")
_MESSAGE_FOLLOWS = re.compile(r"thread .* panicked at \S+:$|terminate called after")
"""Rust and C++ give the message on the next line."""
_EXCEPTION = re.compile(rf"\b(\w+{_PYTHON_ENDINGS})\b")
_WHERE = _lines(r"(?:assert\b|self\.assert|case \d+$|the input was )")


class Failure(NamedTuple):
    line: str
    """The line of the output that names the cause."""
    exception: str
    """The kind of exception, if the line names one."""
    headline: str
    """That line, with the failing test if the output names it."""


def find_failure(status: str, output: str, language: str) -> Failure:
    line = _cause(status, output.strip(), language)
    exception = _EXCEPTION.search(line[:_LONGEST])
    where = _last(_WHERE, output) if status == "failed" and language == "python" else ""
    headline = f"{line} · {where}" if where and where != line else line
    if _MESSAGE_FOLLOWS.match(line) and (message := _line_after(line, output)):
        headline = f"{message} · {line}"
    return Failure(line, exception[1] if exception else "", headline.strip()[:_LONGEST])


def _cause(status: str, output: str, language: str) -> str:
    last_line = output.rpartition("\n")[2]
    if status not in ("failed", "error", "syntax"):
        return _last(_LIMIT, output) or last_line
    if language == "python":
        lines = (_last(pattern, output) for pattern in _IN_PYTHON.get(status, ()))
        line = next(filter(None, lines), last_line)
        # A script runs in a process of its own, which prints its traceback.
        return (line.startswith(_SCRIPT_FAILED) and _last(_AFTER_TRACEBACK, output)) or line
    if status == "syntax":
        first = _COMPILER_ERROR.search(output) or _NAMES_THE_SOURCE.search(output)
        return first[0] if first else output.partition("\n")[0]
    if thrown := _last(_IN_OTHER_LANGUAGES, output):
        return thrown
    located = _NAMES_THE_SOURCE.search(output)
    return located[0] if located else last_line


def _line_after(line: str, output: str) -> str:
    following = output.rpartition(line)[2].lstrip().partition("\n")[0]
    return following.removeprefix("what():").strip()


def _last(pattern: re.Pattern[str], output: str) -> str:
    """Find the line in which the last match of `pattern` ends, or ""."""
    matches: list[str] = pattern.findall(output)
    return matches[-1].rpartition("\n")[2] if matches else ""
