"""What analysis reads of a run. A run folder has this shape; so can records held in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from overt.records import Completion, RenderedPrompt, Verdict
from overt.run_record import RunRecord


class RunData(Protocol):
    """Each call starts its stream afresh."""

    @property
    def path(self) -> Path: ...

    @property
    def record(self) -> RunRecord: ...

    def completions(self) -> Iterable[Completion]: ...

    def verdicts(self) -> Iterable[Verdict]: ...

    def prompts(self) -> Iterable[RenderedPrompt]: ...


def subject(record: RunRecord) -> str:
    """Whose samples a run holds: a model's, a file's or the benchmark's own."""
    if record.model:
        return record.model.name
    return Path(record.samples_file).name if record.samples_file else "Reference solutions"
