"""Joins the three files that hold a run's samples into episodes.

An episode that is over has its last reply in `completions.jsonl`, and that reply's verdict in
`verdicts.jsonl`. Those count before `steps.jsonl`, so that a user can edit a text there. A plain
sample needs no more. Any other episode is whole in `steps.jsonl`, while it runs and afterwards.
An agent's completion is its patch, which is none of its replies; its last step gets the verdict.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from overt.records import AGENT_FORMS, Completion, SampleId, Step, Verdict
from overt.run_record import FORMAT, RunRecord
from overt.runs.store.files import COMPLETIONS, VERDICTS
from overt.runs.store.journal import Journal, parser
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.steps import StepLines, StepLog, step_journal, step_log
from overt.runs.store.upgrade import upgrade


class Samples:
    """All samples in `folder`. Its `log` does not see what is appended after its first use."""

    def __init__(self, folder: Path, record: RunRecord | None) -> None:
        self._record = record
        self.completions = Journal(folder / COMPLETIONS, parser(Completion))
        self.verdicts = Journal(folder / VERDICTS, parser(Verdict))
        self.lines: StepLines = step_journal(folder)
        if record and record.format < FORMAT:
            self.completions, self.verdicts, self.lines = upgrade(folder, record)

    @cached_property
    def log(self) -> StepLog:
        record = self._record
        budgets = {name: record.budget_of(name) for name in record.tasks} if record else {}
        return step_log(self.lines, budgets)

    def last_replies(self) -> Iterator[Completion]:
        """Each sample's last reply. An agent's is its patch, so an unfinished one has none."""
        tasks = self._record.tasks if self._record else {}
        agents = {name for name, task in tasks.items() if task.workspaces}
        logged = () if agents and agents == tasks.keys() else self.log.samples()
        unfinished = dict.fromkeys(sample for sample in logged if sample.task not in agents)
        for completion in self.completions:
            unfinished.pop(completion.id, None)
            yield completion
        yield from (step.reply for step in map(self.log.last, unfinished) if step)

    def last_verdicts(self) -> Iterator[Verdict]:
        unfinished = dict.fromkeys(self.log.samples())
        for completion in self.completions if unfinished else ():
            unfinished.pop(completion.id, None)
        yield from (verdict for verdict in self.verdicts if verdict.id not in unfinished)
        last_steps = map(self.log.last, unfinished)
        yield from (step.verdict for step in last_steps if step and step.verdict)

    def episodes(self, only: SampleSet | None = None) -> Iterator[list[Step]]:
        """Each sample's steps. An episode lacks some if the user has deleted their lines."""
        offsets = {v.id: at for at, v in self.verdicts.located() if only is None or v.id in only}
        seen = SampleSet()
        for completion in self.completions:
            sample = completion.id
            if sample not in seen and (only is None or sample in only):
                seen.add(sample)
                verdict = self.verdicts[offsets[sample]] if sample in offsets else None
                yield _ending_with(self.log.steps(sample), completion, verdict)
        unfinished = (sample for sample in self.log.samples() if sample not in seen)
        yield from filter(
            None, (self.log.steps(s) for s in unfinished if only is None or s in only)
        )

    def logged_episodes(self) -> Iterable[list[Step]]:
        """The episodes that `steps.jsonl` knows. If there is none, nothing more is read."""
        return self.episodes(logged) if (logged := SampleSet(self.log.samples())) else ()

    def redrawn(self) -> Iterator[SampleId]:
        """The samples whose reply under a higher budget does not go on from the one cut off."""
        for steps in self.episodes(self.log.cut) if self.log.cut else ():
            old = self.log.cut_off(steps[0].id)
            if any(step.number == old.turn and not _goes_on(step.reply, old) for step in steps):
                yield old.id


def _ending_with(logged: list[Step], completion: Completion, verdict: Verdict | None) -> list[Step]:
    if completion.form in AGENT_FORMS and logged:
        return [*logged[:-1], replace(logged[-1], verdict=verdict)]
    earlier, later = logged[: completion.turn - 1], logged[completion.turn - 1 :]
    last = later[0] if later else Step(completion)
    return [*earlier, replace(last, reply=completion, verdict=verdict)]


def _goes_on(new: Completion, old: Completion) -> bool:
    """A cut can split a character or a stop string, and white space is trimmed around reasoning."""
    start, whole = ("".join(f"{c.reasoning or ''}{c.text}".split()) for c in (old, new))
    start = start.rstrip("\ufffd")
    return whole.startswith(start) or (new.finish_reason == "stop" and start.startswith(whole))
