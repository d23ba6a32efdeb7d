"""Keeps control characters in what a command prints from acting on the user's terminal."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from overt.printable import printable

_PROGRESS_BARS = ("rich", "tqdm")
"""These draw with control characters. Libraries open them on `sys.stderr`, so only the caller of
`write` tells a bar from hostile text."""


class _Escaping:
    """A text stream that passes on what it is given as `printable` text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        frame: Any = inspect.currentframe()
        writer = frame.f_back.f_globals.get("__name__", "").partition(".")[0]
        self._stream.write(text if writer in _PROGRESS_BARS else printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def escaped_output(prints_data: bool) -> Iterator[None]:
    """Escape all that is printed, but leave data exact on its way to a file or another program."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(_Escaping(sys.stderr)))
        if sys.stdout.isatty() or not prints_data:
            stack.enter_context(redirect_stdout(_Escaping(sys.stdout)))
        yield
