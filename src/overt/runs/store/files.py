"""The names of the files in a run's folder and in a sweep's, and the lock on such a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from overt.errors import InputError
from overt.runs.store.journal import writing

RECORD = "run.json"
PROMPTS = "prompts.jsonl"
PROBLEMS = "problems.jsonl"
COMPLETIONS = "completions.jsonl"
VERDICTS = "verdicts.jsonl"
STEPS = "steps.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"
HARBOR_JOBS = "harbor"
SET_ASIDE = "harbor-set-aside"
"""The folder for the trials that no job counts, such as those that were run again after a fault."""
STEPS_IN_FORMAT_1 = ("turns.jsonl", "retries.jsonl")
RUN_FILES = (RECORD, PROMPTS, PROBLEMS, COMPLETIONS, VERDICTS, STEPS, SUMMARY, REPORT)
SWEEP = "sweep.json"
LOCK = ".lock"
DRAFTS = "." + "[0-9a-f]" * 16 + ".tmp"
"""What an atomic write leaves behind when its process is killed."""


@contextmanager
def locked(folder: Path, record: str) -> Iterator[None]:
    """Keep other processes out of `folder`. A new one is removed if it gets no file `record`."""
    created, lock = not folder.exists(), FileLock(folder / LOCK, blocking=False)
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"another process is writing to {folder}",
                    "wait for it to end, or pass another --output",
                ) from None
        yield
    finally:
        if lock.is_locked and created and not (folder / record).exists():
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()
        lock.release()
