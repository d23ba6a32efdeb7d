"""`Run`: reads a run folder."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overt.analysis.summary import summarize
from overt.analysis.tally import tallies_of
from overt.errors import InputError
from overt.records import AGENT_FORMS, Completion, RenderedPrompt, SampleId, Step, Verdict
from overt.run_record import FORMAT, RunRecord
from overt.runs.store.files import PROBLEMS, PROMPTS, RECORD, SWEEP
from overt.runs.store.journal import Journal, parser
from overt.runs.store.samples import Samples


class Run:
    """A stored run, finished or not.

    run = Run("runs/smol")
    run.summary["tasks"]["humaneval"]["pass@1"]
    [v.problem_id for v in run.verdicts() if v.status == "passed"]

    Args:
        path: The `output` folder of `evaluate` or `score`, or the `run.json` in it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_of(Path(path))
        self.record = _read_record(self.path)
        """The content of `run.json`."""

    @property
    def summary(self) -> dict[str, Any]:
        """The scores, as in `summary.json`, counted from the samples that are stored now."""
        return summarize(self.record, tallies_of(self))

    def prompts(self) -> Iterator[RenderedPrompt]:
        return iter(Journal(self.path / PROMPTS, parser(RenderedPrompt)))

    def completions(self) -> Iterator[Completion]:
        """Each sample's last reply."""
        samples = Samples(self.path, self.record)
        return (reply for reply in samples.last_replies() if self.record.counts(reply.id))

    def verdicts(self) -> Iterator[Verdict]:
        """The verdict on each sample's last reply."""
        samples = Samples(self.path, self.record)
        return (verdict for verdict in samples.last_verdicts() if self.record.counts(verdict.id))

    def steps(self) -> Iterator[Step]:
        """Every step of every episode, an episode's in their order. A plain sample has one."""
        episodes = Samples(self.path, self.record).episodes()
        return (step for steps in episodes for step in steps if self.record.counts(step.id))

    def _histories(self) -> Iterator[list[Step]]:
        """The steps of each episode that has more than one, or is an agent's."""
        for steps in Samples(self.path, self.record).logged_episodes():
            first = steps[0].reply
            is_agents = self._in_workspaces(first.id) and first.form not in AGENT_FORMS
            if (len(steps) > 1 or is_agents) and self.record.counts(first.id):
                yield steps

    def _faults(self) -> dict[SampleId, str]:
        """The fault of a server, an image or the machine that has left each sample pending."""
        samples = Samples(self.path, self.record)
        faults = {id: text for id, text in samples.log.faults.items() if self.record.counts(id)}
        for completion in samples.completions if faults else ():
            if not self._in_workspaces(completion.id):  # The grading of a patch can fail too.
                faults.pop(completion.id, None)
        for verdict in samples.verdicts if faults else ():
            if self._in_workspaces(verdict.id):
                faults.pop(verdict.id, None)
        return faults

    def _in_workspaces(self, sample: SampleId) -> bool:
        task = self.record.tasks.get(sample.task)
        return bool(task and task.workspaces)

    def _redrawn(self) -> Iterator[SampleId]:
        return filter(self.record.counts, Samples(self.path, self.record).redrawn())

    def _task_prompts(self) -> Iterator[RenderedPrompt]:
        """The tasks' own prompts, which are stored for samples that were made elsewhere."""
        return iter(Journal(self.path / PROBLEMS, parser(RenderedPrompt)))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def run_with_tasks(path: str | os.PathLike[str]) -> Run:
    """The run in `path`, for a command that needs its tasks or scores."""
    run = Run(path)
    if run.record.kind == "serve":
        raise InputError(
            f"{run.path} holds an endpoint's conversations, which have no task and no score",
            f"overt report {run.path} shows them",
        )
    return run


def folder_of(path: Path) -> Path:
    """`path`, or its folder if it is a run's record."""
    return path.parent if path.name == RECORD and path.is_file() else path


def _read_record(folder: Path) -> RunRecord:
    path = folder / RECORD
    if folder.is_file():
        raise InputError(
            f"{folder} is not a run: it is a file",
            f"give the --output folder of overt run or score, or its record, named {RECORD}",
        )
    if (folder / SWEEP).is_file() and not path.is_file():
        raise InputError(
            f"{folder} is not a run: it is a sweep",
            f"give one of the folders in it; overt table {folder} shows them all",
        )
    if not path.is_file():
        cause = f"it has no {RECORD}" if folder.exists() else "there is no such folder"
        raise InputError(
            f"{folder} is not a run: {cause}", "give the --output folder of overt run or score"
        )
    restore = "restore the file, or choose another folder"
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}", restore) from None
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by Overt: it names no format", restore)
    if version > FORMAT:
        raise InputError(
            f"{folder} has format {version}, but this Overt reads formats up to {FORMAT}",
            "upgrade Overt",
        )
    try:
        return RunRecord.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged at {place}: {first['msg']}", restore) from None
