"""Runs a script on several small inputs in one process, since a fork costs more than most cases.

The runs share the state of imported modules, and nothing is reported about a run that fails. So
the tests may accept a right output from here, but must take any other case to `run_script`.
"""

import marshal
import os
import sys
from contextlib import suppress
from types import CodeType

from overt.sandbox.inside.python.script import as_main, flush, scratch_file
from overt.sandbox.inside.python.timer import CallTimer

_FIRST_SECONDS, _LATER_SECONDS = 0.5, 0.03
"""A slower run ends the batch, and is wasted. The first has longer, because it does the imports."""
_MOST_BYTES = 2**20


def run_batch(code: CodeType, seconds: float, texts: list[str]) -> list[str]:
    """What `code` prints for each of `texts` on a pipe, up to the first run that fails."""
    flush(sys.__stdout__, sys.__stderr__)
    outputs: list[str] = []
    with scratch_file() as results:
        if not (child := os.fork()):
            try:
                _run_each(code, seconds, texts, results.fileno())
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        results.seek(0)
        with suppress(EOFError, ValueError, TypeError, AttributeError):
            while len(outputs) < len(texts):
                outputs.append(marshal.load(results).decode(errors="replace"))
    return outputs


def _run_each(code: CodeType, seconds: float, texts: list[str], results: int) -> None:
    timer, own_pid = CallTimer(), os.getpid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    with scratch_file() as file:
        stdout = file.fileno()
        for number, text in enumerate(texts):
            if not _pipe_in(text.encode(errors="replace")):
                return
            os.dup2(stdout, 1)
            timer.start(min(seconds, _LATER_SECONDS if number else _FIRST_SECONDS))
            if as_main(code, "") or os.getpid() != own_pid:
                return
            timer.start(0)
            if len(output := os.pread(stdout, _MOST_BYTES, 0)) == _MOST_BYTES:
                return
            os.write(results, marshal.dumps(output))
            os.ftruncate(stdout, 0)
            os.lseek(stdout, 0, os.SEEK_SET)


def _pipe_in(content: bytes) -> bool:
    """Make standard input a pipe that holds `content`. False if a pipe cannot hold that much."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    fits = os.write(writing, content) == len(content)
    os.close(writing)
    if reading:  # It is 0 already if the last run closed its input.
        os.dup2(reading, 0)
        os.close(reading)
    return fits
