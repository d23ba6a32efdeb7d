"""The file in which the examiner tells Overt how a program fared."""

import marshal
from os import _exit, pwrite
from typing import Any, NoReturn

from overt.sandbox.inside.python.script import flush


class Report:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.facts: dict[str, Any] = {}

    def add(self, facts: dict[str, Any]) -> None:
        """Store the facts at once. The file is not cut, since marshal ignores what follows."""
        self.facts.update(facts)
        data, written = marshal.dumps(self.facts), 0
        while written < len(data):
            written += pwrite(self._fd, data[written:], written)

    def close(self, *streams: Any) -> NoReturn:
        """End the examiner's process, which makes the report final."""
        flush(*streams)
        _exit(0)
