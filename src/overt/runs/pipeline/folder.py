"""Opens a run's folder for writing, and leaves a summary and a report in it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overt.errors import InputError, OvertError, some_of
from overt.run_record import RunRecord
from overt.runs.pages import write_report
from overt.runs.store.files import DRAFTS, LOCK, RECORD, locked
from overt.runs.store.resume import ResumePlan
from overt.runs.store.run import Run
from overt.runs.store.writer import RunWriter
from overt.runs.tracking.track import track

log = logging.getLogger(__name__)


class CommandWriter(RunWriter):
    """A writer that remembers what the present command has asked for."""

    tracker: str | None = None
    """That of the command. One that an older task's record names grants nothing."""
    resume: ResumePlan

    def plan_resume(self, wanted: RunRecord) -> ResumePlan:
        self.tracker = wanted.settings_of(next(iter(wanted.tasks)))["tracker"].value
        self.resume = super().plan_resume(wanted)
        return self.resume


@contextmanager
def open_run(path: Path) -> Iterator[RunWriter]:
    """Lock a new, empty or resumable folder. Whatever ends the run, its summary is written.

    Only a run that ends without an error goes to its tracker.
    """
    check_output(path)
    with locked(path, RECORD):
        writer = CommandWriter(path)
        try:
            yield writer
        except (OvertError, KeyboardInterrupt) as error:
            if writer.begun:
                with suppress(OvertError):  # The first fault is the one to report.
                    _conclude(writer)
                    if isinstance(error, OvertError):
                        error._unfinished_run = path
                log.info("All that was finished is stored in %s; the same command goes on.", path)
            raise
        _conclude(writer)
        if writer.tracker:
            track(Run(path), writer.tracker)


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
