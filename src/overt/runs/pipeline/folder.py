"""Opens a run's folder for writing, and leaves a summary and a report in it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overt.errors import InputError, OvertError, some_of
from overt.runs.pages import write_report
from overt.runs.store.files import DRAFTS, LOCK, RECORD, locked
from overt.runs.store.run import Run
from overt.runs.store.writer import RunWriter

log = logging.getLogger(__name__)


@contextmanager
def open_run(path: Path) -> Iterator[RunWriter]:
    """Lock a new, empty or resumable folder. Whatever ends the run, its summary is written."""
    check_output(path)
    with locked(path, RECORD):
        writer = RunWriter(path)
        try:
            yield writer
        except (OvertError, KeyboardInterrupt):
            if writer.begun:
                with suppress(OvertError):  # The first fault is the one to report.
                    _conclude(writer)
                log.info("All that was finished is stored in %s; the same command goes on.", path)
            raise
        _conclude(writer)


def check_output(path: Path) -> None:
    """Refuse a place that holds anything but a run."""
    fix = "pass a new or empty folder as --output"
    if path.exists() and not path.is_dir():
        raise InputError(f"the output {path} is a file", fix)
    if (path / RECORD).exists():
        Run(path)
    elif path.is_dir():
        names = sorted(p.name for p in path.iterdir() if p.name != LOCK and not p.match(DRAFTS))
        if names:
            raise InputError(f"the output {path} holds something else: {some_of(names)}", fix)


def _conclude(writer: RunWriter) -> None:
    writer.write_summary()
    write_report(Run(writer.path))
