"""Runs the programs that pull and unpack, so that none outlives its purpose or this process."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Event, Semaphore
from typing import NamedTuple, TypeVar

from overt.errors import MachineError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05
_stop: ContextVar[Event] = ContextVar("stop")
# The input closes when this process ends, also by kill -9. The shell then kills its whole group.
_GUARDED = """
exec 3<&0
"$@" 3<&- & program=$!
{ read -r _ <&3; kill -9 0; } & guard=$!
wait $program; code=$?
{ kill -9 $guard; wait; } 2>/dev/null
exit $code
"""


class Ended(NamedTuple):
    """A program's exit code and output, and the last line of its errors."""

    code: int
    output: str
    cause: str


@contextmanager
def stopped_by(event: Event) -> Iterator[None]:
    """Let `event` end this thread's pull or command, as Ctrl-C reaches only one thread."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def is_stopped() -> bool:
    event = _stop.get(None)
    return event is not None and event.is_set()


def wait_until(is_ready: Callable[[], bool]) -> None:
    while not is_ready():
        _raise_if_stopped(_POLL_SECONDS)


@contextmanager
def taking(slots: Semaphore) -> Iterator[None]:
    wait_until(lambda: slots.acquire(blocking=False))
    try:
        yield
    finally:
        slots.release()


def _raise_if_stopped(seconds: float) -> None:
    if _stop.get(Event()).wait(seconds):
        raise MachineError("its pull was interrupted", "run the same command again")


def in_parallel(
    function: Callable[[Item], Answer], items: Iterable[Item], threads: int
) -> list[Answer]:
    """Map `function` over `items`. Ctrl-C or an error stops the calls that are in progress."""
    stop = Event()

    def call(item: Item) -> Answer:
        with stopped_by(stop):
            return function(item)

    with ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(call, items))
        finally:
            stop.set()


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    folder: Path | None = None,
    each_poll: Callable[[], None] = lambda: None,
) -> Ended:
    """Run `command` to its end, unless `each_poll` raises."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            ["/bin/sh", "-c", _GUARDED, "overt", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            env=env,
            cwd=folder,
            umask=0o022,
            start_new_session=True,
        ) as child:
            try:
                while child.returncode is None:
                    _raise_if_stopped(0)
                    each_poll()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(10 * _POLL_SECONDS)
            finally:
                if child.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        if logged := re.fullmatch(r'time=\S+ level=\w+ msg="(.*)"', last):  # As skopeo writes it.
            last = re.sub(r"\\(.)", r"\1", logged[1].replace("\\n", " "))
        cause = last or f"exit code {child.returncode}"
        return Ended(child.returncode, output.read().decode(errors="replace"), cause)
