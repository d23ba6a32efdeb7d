"""`RunWriter`: the only code that changes a run's record, samples and verdicts."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from overt.files import write_atomic
from overt.records import Completion, RenderedPrompt, Step, Unanswered, Verdict
from overt.run_record import FORMAT, RunRecord
from overt.runs.store.files import (
    DRAFTS,
    PROBLEMS,
    PROMPTS,
    RECORD,
    REPORT,
    STEPS_IN_FORMAT_1,
    SUMMARY,
)
from overt.runs.store.journal import Journal, parser, writing
from overt.runs.store.resume import Held, ResumePlan, plan_resume
from overt.runs.store.run import Run
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.samples import Samples
from overt.runs.store.steps import StepLine, lines_between, step_journal

R = TypeVar("R", Completion, Verdict)


class RunWriter:
    """Writes to a locked run folder. It changes nothing until `begin`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier = Run(path) if (path / RECORD).exists() else None
        """The run that the folder held when it was opened."""
        self._record = self.earlier.record if self.earlier else None
        self._steps = step_journal(path)
        stored = self.samples()
        self.completed = SampleSet(completion.id for completion in stored.completions)
        """The samples in `completions.jsonl`."""
        self.judged = SampleSet(verdict.id for verdict in stored.verdicts)
        self.started = SampleSet(chain(self.completed, stored.log.samples()))
        """The samples that had a reply when the folder was opened."""
        self._held = Held(self.started, self.completed.copy(), stored)
        self._files = Samples(path, None)
        self.begun = False

    def samples(self) -> Samples:
        """What the folder holds now."""
        return Samples(self.path, self._record)

    def plan_resume(self, wanted: RunRecord) -> ResumePlan:
        """Check `wanted` against the run that the folder held, and join the two."""
        return plan_resume(self.earlier.record if self.earlier else None, wanted, self._held)

    def holds_concluded(self, record: RunRecord) -> bool:
        """Whether the folder holds `record`, with a summary and a report that nothing outdated."""
        concluded = all((self.path / name).is_file() for name in (SUMMARY, REPORT))
        stored = self.earlier and self.earlier.record.model_dump(mode="json", exclude={"format"})
        return concluded and stored == record.model_dump(mode="json", exclude={"format"})

    def begin(self) -> None:
        """Make the folder ready for new lines, in today's format."""
        if self._record and self._record.format < FORMAT:
            old = self.samples()
            if old.log.samples():
                self._steps.replace(line for _, line in old.lines.located())
            self._files.completions.replace(old.completions)
            self._files.verdicts.replace(old.verdicts)
            self.set_record(self._record)
        with writing(self.path):
            for outdated in (SUMMARY, REPORT, DRAFTS, *STEPS_IN_FORMAT_1):
                for path in self.path.glob(outdated):
                    path.unlink()
        self._steps.mend()
        self.begun = self._record is not None

    def take_back(self, verdicts: SampleSet, completions: SampleSet) -> None:
        """Remove those samples' lines. Store the steps of each of `completions` first."""
        for sample in completions:
            self.completed.discard(sample)
            self._held.completed.discard(sample)
        for sample in chain(verdicts, completions):
            self.judged.discard(sample)
        _keep_once(self._files.verdicts, self.judged)
        _keep_once(self._files.completions, self.completed)

    def set_record(self, record: RunRecord) -> None:
        self._record = record.model_copy(update={"format": FORMAT})
        write_record(self.path, self._record)
        self.begun = True
        with writing(self.path):
            for journal in (self._files.completions, self._files.verdicts):
                journal.path.open("ab").close()

    def set_prompts(
        self, tasks: Collection[str], prompts: Iterable[RenderedPrompt], *, were_sent: bool = True
    ) -> None:
        """Store the prompts of `tasks`, beside those of the run's other tasks."""
        journal = Journal(self.path / (PROMPTS if were_sent else PROBLEMS), parser(RenderedPrompt))
        journal.replace(chain((p for p in journal if p.task not in tasks), prompts))

    def import_completions(self, completions: Iterable[Completion]) -> None:
        """Store the completions of the samples that the folder lacks, in one atomic write."""
        journal = self._files.completions
        new = (completion for completion in completions if completion.id not in self.started)
        if first := next(new, None):
            journal.replace(chain(journal, [first], new))
            self.completed = SampleSet(completion.id for completion in journal)

    def import_steps(self, episodes: Iterable[Sequence[Step]]) -> None:
        """Store the `episodes` that `steps.jsonl` lacks in whole or in part."""
        stored = self.samples().log
        for steps in episodes:
            if stored.count(steps[0].id) < len(steps):
                self.change_steps(stored.steps(steps[0].id), steps)

    def add(self, record: Completion | Verdict | Step | Unanswered) -> bool:
        """Append `record`, unless the folder has it. A step comes first without its verdict."""
        if isinstance(record, Step):
            self._steps.append(
                (StepLine.of_verdict if record.verdict else StepLine.of_reply)(record)
            )
        elif isinstance(record, Unanswered):
            self._steps.append(StepLine.of_fault(record))
        elif isinstance(record, Verdict):
            self._files.verdicts.append(record)
            self.judged.add(record.id)
        elif record.id in self.completed:
            return False
        else:
            self._files.completions.append(record)
            self.completed.add(record.id)
        return True

    def change_steps(self, old: Sequence[Step], new: Sequence[Step]) -> None:
        """Append what turns a sample's `old` steps into its `new` ones."""
        for line in lines_between(old, new):
            self._steps.append(line)

    def mark_cut_off(self, step: Step, budget: int) -> None:
        """Have `step` and the later ones made again, under any budget above this one."""
        self._steps.append(StepLine(*step.id, step.number, cut_off_at=budget))

    def write_summary(self) -> None:
        _write_json(self.path / SUMMARY, Run(self.path).summary)


def _keep_once(journal: Journal[R], wanted: SampleSet) -> None:
    """Leave exactly one whole line for each of `wanted`, rewriting the file only if need be."""
    if journal.count_lines() == len(wanted):
        journal.mend()
        return
    left = wanted.copy()

    def first_of_each() -> Iterator[R]:
        for record in journal:
            if record.id in left:
                left.remove(record.id)
                yield record

    journal.replace(first_of_each())


def write_record(folder: Path, record: RunRecord) -> None:
    _write_json(folder / RECORD, record.model_dump(mode="json"))


def _write_json(path: Path, content: Any) -> None:
    write_atomic(path, json.dumps(content, indent=2) + "\n")
