"""Reads a run folder of format 1 as one of today's format. Nothing else knows the old one."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from overt.reasoning.completions import set_apart
from overt.reasoning.formats import ReplyFormat, opened_by
from overt.records import Completion, Message, RenderedPrompt, SampleId, Step, Verdict
from overt.run_record import RunRecord
from overt.runs.store.files import COMPLETIONS, PROMPTS, STEPS_IN_FORMAT_1, VERDICTS
from overt.runs.store.journal import Journal, Row, parser
from overt.runs.store.steps import StepLine, StepLines, lines_between
from overt.settings.loading import SERVERS

R = TypeVar("R", bound=Completion | Verdict)


class _Without(Journal[R]):
    def __init__(self, samples: Container[SampleId], path: Path, parse: Callable[[Row], R]) -> None:
        super().__init__(path, parse)
        self._left_out = samples

    def located(self) -> Iterator[tuple[int, R]]:
        return (line for line in super().located() if line[1].id not in self._left_out)


class _LinesInMemory(list[StepLine]):
    def located(self) -> Iterator[tuple[int, StepLine]]:
        return enumerate(self)

    def read(self, positions: Iterable[int]) -> list[StepLine]:
        return [self[position] for position in positions]


class _Try(NamedTuple):
    """A line of `turns.jsonl`: a reply that another followed."""

    step: Step
    feedback: str
    next_prompt: str


def upgrade(
    folder: Path, record: RunRecord
) -> tuple[Journal[Completion], Journal[Verdict], StepLines]:
    """The folder's completions and verdicts, and the lines that its `steps.jsonl` would hold."""
    tries_file, retries_file = (folder / name for name in STEPS_IN_FORMAT_1)
    # A run that was killed in a later turn left that turn's replies in a file of their own.
    retries = {retry.id: retry for retry in Journal(retries_file, parser(Completion))}
    completions = _Without(retries, folder / COMPLETIONS, _completion_parser(folder, record))
    tries = defaultdict[SampleId, dict[int, _Try]](dict)
    for earlier in Journal(tries_file, _parse_try):
        tries[earlier.step.id].setdefault(earlier.step.number, earlier)
    lines = _LinesInMemory()
    for last in chain(completions, retries.values()) if tries else ():
        if last.turn > 1:
            lines += lines_between((), _steps(tries[last.id], last))
    return completions, _Without(retries, folder / VERDICTS, parser(Verdict)), lines


def _completion_parser(folder: Path, record: RunRecord) -> Callable[[Row], Completion]:
    """The first release stored chat replies whole, so their reasoning is set apart here."""
    is_served = "backend" in record.settings and record.settings["backend"].value in SERVERS

    @cache
    def formats() -> dict[tuple[str, str], ReplyFormat]:
        prompts = Journal(folder / PROMPTS, parser(RenderedPrompt))
        return {(p.task, p.problem_id): ReplyFormat(opened_by(p.text)) for p in prompts}

    def parse(row: Row) -> Completion:
        completion = parser(Completion)(row)
        if completion.form != "reply" or "reasoning" in row:
            return completion
        # A server may have taken the reasoning out of a reply that came to its end.
        is_whole = not is_served or completion.finish_reason in ("length", "context")
        form = formats().get((completion.task, completion.problem_id)) if is_whole else None
        return set_apart(completion, form or ReplyFormat())

    return parse


def _parse_try(row: Row) -> _Try:
    step = Step(parser(Completion)(row), parser(Verdict)(row))
    return _Try(step, row.get("feedback", ""), row.get("next_prompt", ""))


def _steps(tries: dict[int, _Try], last: Completion) -> list[Step]:
    steps = [tries[turn].step for turn in sorted(tries) if turn < last.turn] + [Step(last)]
    for index, step in enumerate(steps):
        if before := tries.get(step.number - 1):
            feedback = (Message("user", before.feedback),)
            steps[index] = replace(step, messages=feedback, prompt_text=before.next_prompt)
    return steps
