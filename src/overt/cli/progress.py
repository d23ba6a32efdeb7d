"""Progress on stderr: a bar on a terminal, and a line now and then in a log file."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from overt.runs.pipeline.plan import Phase, Progress

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    # rich is slow to import, beside the few seconds that scoring a file takes.
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.TextColumn("{task.description:<10}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=2,
        speed_estimate_period=600,
        redirect_stdout=False,
    )
    rows: dict[Phase, bars.TaskID] = {}

    def update(phase: Phase, done: int, total: int) -> None:
        if phase not in rows:
            rows[phase] = display.add_task(phase, completed=done)
            display.start()
        display.update(rows[phase], completed=done, total=total)

    try:
        yield update
    finally:
        if rows:
            display.stop()


class _Lines:
    """Prints a progress line now and then.

    The time left is estimated from the first finished sample on, because a batch takes long to
    produce its first result.
    """

    def __init__(self) -> None:
        self._starts: dict[Phase, tuple[float, int]] = {}
        self._firsts: dict[Phase, tuple[float, int]] = {}
        self._last_line = time.monotonic()

    def __call__(self, phase: Phase, done: int, total: int) -> None:
        now = time.monotonic()
        began, done_before = self._starts.setdefault(phase, (now, done))
        if done == done_before or total == 1:  # The result of a single sample follows at once.
            return
        first_at, first = self._firsts.setdefault(phase, (now, done))
        if done < total and now - max(self._last_line, first_at) < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        left = (now - first_at) * (total - done) / max(done - first, 1)
        print(
            f"{phase} {done}/{total}, {_clock(now - began)} elapsed, {_clock(left)} left",
            file=sys.stderr,
        )


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
