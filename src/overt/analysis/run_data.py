"""The interface through which analysis reads a run, from a folder or from memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from overt.records import Completion, RenderedPrompt, Verdict
from overt.run_record import RunRecord


class RunData(Protocol):
    """A run's record and samples. Each method returns a new iterator from the start."""

    @property
    def path(self) -> Path: ...

    @property
    def record(self) -> RunRecord: ...

    def completions(self) -> Iterable[Completion]: ...

    def verdicts(self) -> Iterable[Verdict]: ...

    def prompts(self) -> Iterable[RenderedPrompt]: ...


def subject(record: RunRecord) -> str:
    """The name of what a run scored: a model, a samples file or the reference solutions."""
    if record.model:
        return record.model.name
    return Path(record.samples_file).name if record.samples_file else "Reference solutions"
