"""Input and output as in LiveCodeBench's grader. This source runs in the sandbox, as the code.

A name that an answer imports from `sys` or `io` is the real thing, which holds no input.
"""

import builtins
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from types import SimpleNamespace
from typing import Any

if __name__ == "builtins":  # Only in the sandbox, where `exec` gives it that name.
    vars(builtins)["quit"] = None
    vars(sys)["modules"].update(dict.fromkeys(("resource", "psutil", "joblib")))


class _Input:
    """Lines lack their ends, reading all never advances, and it cannot be iterated."""

    def __init__(self, text: str) -> None:
        lines, data = text.split("\n"), text.encode()
        unread = iter(lines)
        self._file = io.StringIO(text)
        self.read = lambda *_: text
        self.readline = lambda *_: next(unread)
        self.readlines = lambda *_: list(lines)
        first = data.partition(b"\n")[0] + b"\n"
        self.buffer = SimpleNamespace(read=lambda *_: data, readline=lambda *_: first)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Output(io.StringIO):
    def close(self, _needed: object) -> None:  # type: ignore[override]
        """Theirs needs an argument, so an answer that closes its output fails."""


def printed_by(program: Callable[[], object], text: str) -> str:
    """What `program` has printed when it returns or exits. No thread is waited for."""
    real, sys.stdin = sys.stdin, _Input(text)
    try:
        with redirect_stdout(_Output()) as output, suppress(SystemExit):
            program()
    finally:
        sys.stdin = real
    return output.getvalue()
