"""Warms up the interpreter before it forks, so that children cause fewer copy-on-write faults."""

import os
import sys
from typing import Any

from overt.sandbox.inside.python.candidate import Candidate
from overt.sandbox.inside.python.precompile import precompiled
from overt.sandbox.inside.rpc.handles import CODE_FILE
from overt.sandbox.inside.rpc.link import Link

_CODE = """
from typing import List

def f(items: List[int], text: str) -> List[str]:
    '''Text.'''
    result = [str(item) for item in sorted(items) if item % 2 == 0]
    for index, word in enumerate(text.split()):
        result.append(word.lower() * index)
    return result
"""
_TIMES = 20
"""Enough runs for CPython to specialize the bytecode, which writes to its pages."""


class _FakeExaminer(Link):
    """Takes the examiner's role, and has the candidate reply in the same thread."""

    def __init__(self, candidate: Candidate) -> None:
        super().__init__({})
        self._candidate = candidate

    def receive(self) -> tuple[str, Any]:
        self._candidate.answer(self._candidate.receive()[1])
        return super().receive()


def warm_up() -> None:
    """Run a dummy test, which fills the caches that each child would otherwise fill."""
    depth = sys.getrecursionlimit()
    requests, replies = os.pipe(), os.pipe()
    for _ in range(_TIMES):
        candidate = Candidate()
        candidate.connect(requests[0], replies[1])
        examiner = _FakeExaminer(candidate)
        examiner.connect(replies[0], requests[1])
        _, handle = examiner.ask("load", precompiled(_CODE, CODE_FILE), False, 1.0, False, [], "f")
        examiner.handles.proxy_for([handle, "function", "call"])([2, 1], "a b")
    for fd in (*requests, *replies):
        os.close(fd)
    del sys.modules["candidate"]
    sys.setrecursionlimit(depth)
