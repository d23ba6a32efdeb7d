"""The file in which the examiner tells Overt how a program fared."""

import marshal
import sys
from importlib.machinery import PathFinder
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
        # A missing module stops the whole run, so the code must not be able to feign one.
        if self.facts.get("status") == "missing module":
            name = str(self.facts.get("module")).partition(".")[0]
            if name in sys.builtin_module_names or PathFinder.find_spec(name):
                self.facts["status"] = "error"
        data, written = marshal.dumps(self.facts), 0
        while written < len(data):
            written += pwrite(self._fd, data[written:], written)

    def close(self, *streams: Any) -> NoReturn:
        """End the examiner's process, which makes the report final."""
        flush(*streams)
        _exit(0)
