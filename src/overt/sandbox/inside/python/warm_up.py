"""Readies an interpreter for forking, so that a child writes to, and so copies, fewer pages."""

import os
import sys
from typing import Any

from overt.sandbox.inside.python.candidate import Candidate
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
"""The interpreter rewrites code that has run a few times."""


class _Prompter(Link):
    """Plays the tests, and lets the candidate answer in the same thread."""

    def __init__(self, candidate: Candidate) -> None:
        super().__init__({})
        self._candidate = candidate

    def receive(self) -> tuple[str, Any]:
        self._candidate.answer(self._candidate.receive()[1])
        return super().receive()


def rehearse() -> None:
    """Answer a made-up test, which fills the caches that each child would otherwise fill."""
    depth = sys.getrecursionlimit()
    questions, answers = os.pipe(), os.pipe()
    for _ in range(_TIMES):
        candidate = Candidate()
        candidate.connect(questions[0], answers[1])
        prompter = _Prompter(candidate)
        prompter.connect(answers[0], questions[1])
        prompter.ask("load", _CODE, False, 1.0, False, [])
        function, _ = prompter.ask("look up", "f")
        function([2, 1], "a b")
    for fd in (*questions, *answers):
        os.close(fd)
    del sys.modules["candidate"]
    sys.setrecursionlimit(depth)
