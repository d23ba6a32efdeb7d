"""`Run`: reads a run folder."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overt.analysis.summary import summarize
from overt.errors import InputError
from overt.records import Completion, EarlierTry, RenderedPrompt, StoredVerdict, Verdict
from overt.run_record import FORMAT, RunRecord
from overt.runs.store.journal import Journal
from overt.runs.store.replies import WholeReplies

RECORD = "run.json"
PROMPTS = "prompts.jsonl"
PROBLEMS = "problems.jsonl"
COMPLETIONS = "completions.jsonl"
VERDICTS = "verdicts.jsonl"
TURNS = "turns.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"
RETRIES = "retries.jsonl"
"""The completions of a later turn, until `RunWriter.end_turn` puts them in their place."""
RUN_FILES = (RECORD, PROMPTS, PROBLEMS, COMPLETIONS, VERDICTS, TURNS, RETRIES, SUMMARY, REPORT)
SWEEP = "sweep.json"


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
        return summarize(self.record, self.completions(), self.verdicts(), self._earlier_tries())

    def prompts(self) -> Iterator[RenderedPrompt]:
        return iter(Journal(self.path / PROMPTS, RenderedPrompt))

    def completions(self) -> Iterator[Completion]:
        return iter(self._completions())

    def _completions(self) -> Journal[Completion]:
        return Journal(self.path / COMPLETIONS, Completion, WholeReplies(self.record, self.prompts))

    def verdicts(self) -> Iterator[Verdict]:
        return iter(Journal(self.path / VERDICTS, Verdict))

    def _stored_verdicts(self) -> Iterator[StoredVerdict]:
        return iter(Journal(self.path / VERDICTS, StoredVerdict))

    def _task_prompts(self) -> Iterator[RenderedPrompt]:
        """The tasks' own prompts, which are stored for samples that were made elsewhere."""
        return iter(Journal(self.path / PROBLEMS, RenderedPrompt))

    def _earlier_tries(self) -> Iterator[EarlierTry]:
        """The tries before each sample's completion, each once and a sample's in their order."""
        if (self.path / TURNS).exists():
            yield from before(self.completions(), Journal(self.path / TURNS, EarlierTry))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def before(completions: Iterable[Completion], tries: Iterable[EarlierTry]) -> Iterator[EarlierTry]:
    """The `tries` that one of `completions` has replaced. A killed run may have stored others."""
    replaced = {each.id: set(range(1, each.turn)) for each in completions if each.turn > 1}
    for each in tries:
        if each.turn in (turns := replaced.get(each.id, set())):
            turns.remove(each.turn)
            yield each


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
