"""`steps.jsonl`: what each step adds to an episode. The file only grows.

A reply takes the place of its sample's steps from that number on, and a verdict that of its step's
verdict. So an episode is taken back to an earlier step by appending, too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

from overt.records import (
    CommandResult,
    Completion,
    Message,
    SampleId,
    Start,
    Step,
    Tools,
    Unanswered,
    Verdict,
)
from overt.runs.store.files import STEPS
from overt.runs.store.journal import Journal, Row, as_row, parser
from overt.runs.store.sample_set import SampleSet

_KEY = ("task", "problem_id", "sample")


@dataclass(frozen=True)
class StepLine:
    """One line: a reply, a verdict, a fault or a cut. One with none of them voids the verdict."""

    task: str
    problem_id: str
    sample: int
    step: int
    start: Start | None = None
    messages: tuple[Message, ...] = ()
    tools: Tools | None = None
    settings: Mapping[str, Mapping[str, Any]] | None = None
    draw: int | None = None
    prompt_text: str | None = None
    reply: Completion | None = None
    seconds: float | None = None
    commands: tuple[CommandResult, ...] = ()
    verdict: Verdict | None = None
    fault: str | None = None
    cut_off_at: int | None = None
    """The step's reply ended at this `max_new_tokens`. Under a higher one, it is made again."""

    @property
    def id(self) -> SampleId:
        return SampleId(self.task, self.problem_id, self.sample)

    @classmethod
    def of_reply(cls, step: Step) -> Self:
        return cls(*step.id, step.number, **vars(replace(step, verdict=None)))

    def as_step(self, verdict: Verdict | None = None) -> Step:
        """The step of this line. A fault gives one whose reply is empty."""
        reply = self.reply or Completion(*self.id, "", turn=self.step)
        parts = {part.name: getattr(self, part.name) for part in fields(Step)}
        parts.update(reply=reply, verdict=verdict)
        return Step(**parts)

    @classmethod
    def of_verdict(cls, step: Step) -> Self:
        return cls(*step.id, step.number, verdict=step.verdict)

    @classmethod
    def of_fault(cls, fault: Unanswered) -> Self:
        return cls(*fault.sample, fault.step, fault=fault.message)


def step_journal(folder: Path) -> Journal[StepLine]:
    return Journal(folder / STEPS, _parse, _dump)


def _dump(line: StepLine) -> Row:
    row = {name: value for name, value in vars(line).items() if value not in (None, ())}
    if line.messages:
        row["messages"] = [
            {name: value for name, value in as_row(message).items() if value is not None}
            for message in line.messages
        ]
    if line.commands:
        row["commands"] = list(map(vars, line.commands))
    for part in row.keys() & {"start", "tools"}:
        row[part] = vars(row[part])
    for part in row.keys() & {"reply", "verdict"}:
        row[part] = {k: v for k, v in as_row(row[part]).items() if k not in (*_KEY, "turn")}
    return row


def _parse(row: Row) -> StepLine:
    for part in ("reply", "verdict"):
        if isinstance(row, dict) and isinstance(row.get(part), dict):
            row[part] |= {name: row.get(name) for name in _KEY} | {"turn": row.get("step")}
    return parser(StepLine)(row)


class StepLines(Protocol):
    """Lines that can be read again by their position, so that they need not stay in memory."""

    def located(self) -> Iterator[tuple[int, StepLine]]: ...

    def read(self, positions: Iterable[int], /) -> list[StepLine]: ...


class StepLog:
    """The steps that stand, by sample. `budgets` holds each task's `max_new_tokens`."""

    def __init__(self, lines: StepLines, budgets: Mapping[str, int | None]) -> None:
        self._lines = lines
        self._positions = defaultdict[SampleId, list[list[int]]](list)
        """For each step, where its reply is, and where its verdict is if it has one."""
        self._cut_off: dict[SampleId, int] = {}
        self.cut = SampleSet()
        """The samples with a reply that has given way to a higher `max_new_tokens`."""
        self.faults: dict[SampleId, str] = {}
        """The last fault of each sample that has had no reply since."""
        for position, line in lines.located():
            if line.fault is not None:
                self.faults[line.id] = line.fault
            else:
                self._apply(position, line, budgets.get(line.task) or 0)

    def _apply(self, position: int, line: StepLine, budget: int) -> None:
        steps, index = self._positions[line.id], line.step - 1
        if line.reply and 0 <= index <= len(steps):
            steps[index:] = [[position]]
            self.faults.pop(line.id, None)
        elif not 0 <= index < len(steps):
            return  # The user has deleted a line that came before it.
        elif line.cut_off_at is None:
            steps[index][1:] = [position]
        else:
            self._cut_off[line.id] = steps[index][0]
            self.cut.add(line.id)
            if budget > line.cut_off_at:
                del steps[index:]

    def samples(self) -> list[SampleId]:
        """Each sample that has had a reply, even if that one is to be made again."""
        return list(self._positions)

    def count(self, sample: SampleId) -> int:
        return len(self._positions.get(sample, ()))

    def steps(self, sample: SampleId) -> list[Step]:
        return self._read(self._positions.get(sample, []))

    def last(self, sample: SampleId) -> Step | None:
        positions = self._positions.get(sample)
        return self._read(positions[-1:])[0] if positions else None

    def cut_off(self, sample: SampleId) -> Completion:
        """The last such reply of a sample in `cut`."""
        return self._read([[self._cut_off[sample]]])[0].reply

    def _read(self, steps: list[list[int]]) -> list[Step]:
        lines = iter(self._lines.read(chain(*steps)) if steps else ())
        return [next(lines).as_step(next(lines).verdict if at[1:] else None) for at in steps]


def step_log(lines: StepLines, budgets: Mapping[str, int | None]) -> StepLog:
    """Index `lines`. That parses each of them, so readers of an unchanged file share one log."""
    if not (isinstance(lines, Journal) and lines.path.exists()):
        return StepLog(lines, budgets)
    stat = lines.path.stat()
    version = stat.st_ino, stat.st_size, stat.st_ctime_ns
    return _shared_log(lines.path.absolute().parent, version, tuple(budgets.items()))


@lru_cache(maxsize=2)  # A comparison reads two runs in turn.
def _shared_log(
    folder: Path, version: object, budgets: tuple[tuple[str, int | None], ...]
) -> StepLog:
    return StepLog(step_journal(folder), dict(budgets))


def lines_between(old: Sequence[Step], new: Sequence[Step]) -> Iterator[StepLine]:
    """The lines that turn a sample's `old` steps into its `new` ones."""
    standing = list(old)
    for index, step in enumerate(new):
        is_early_end = index == len(new) - 1 < len(standing) - 1
        if index == len(standing) or standing[index].reply != step.reply or is_early_end:
            yield StepLine.of_reply(step)
            standing[index:] = [replace(step, verdict=None)]
        if standing[index].verdict != step.verdict:
            yield StepLine.of_verdict(step)
