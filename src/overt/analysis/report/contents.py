"""Reads a run, and keeps what its page shows."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol, TypeVar

from overt.analysis.report.failures import Failure, find_failure
from overt.analysis.tally import RunData, TaskTally
from overt.records import Completion, RenderedPrompt, SampleId, Step, Verdict

MOST_SAMPLES = 50_000
"""A page shows about this many samples. Of a larger run it shows each problem's first few, and
one for each other way in which its samples ended."""
MOST_CHARACTERS = 50_000_000
"""A page holds this much of what a model wrote. Beyond it, the longest texts lose their middle."""

_CHUNK_CHARACTERS = 32_000

R = TypeVar("R", bound=Completion | Verdict | RenderedPrompt)


class ReportData(RunData, Protocol):
    """A run, with what only its page needs."""

    def _faults(self) -> Mapping[SampleId, str]: ...

    def _task_prompts(self) -> Iterable[RenderedPrompt]: ...


class Pack:
    """Prompts, texts or verdicts, as compressed chunks of JSON lines.

    Base64 cannot close a tag, whatever a model wrote, and a browser opens a large page quickly
    because it unpacks a problem only when the reader asks for it.
    """

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._lines: list[str] = []
        self._size = 0

    def add(self, **fields: Any) -> None:
        known = {name: value for name, value in fields.items() if value is not None}
        self._lines.append(json.dumps(known, separators=(",", ":")))
        self._size += len(self._lines[-1])
        if self._size > _CHUNK_CHARACTERS:
            self._flush()

    def encoded(self) -> str:
        self._flush()
        return " ".join(self._chunks)

    def _flush(self) -> None:
        if self._lines:
            packed = zlib.compress("\n".join(self._lines).encode(), level=3)
            self._chunks.append(base64.b64encode(packed).decode())
            self._lines, self._size = [], 0


@dataclass
class TaskContents:
    """One task's counts and texts."""

    tally: TaskTally
    shown_samples: int
    """How many of each problem's first samples are packed."""
    counts_prompt: bool
    """Whether lengths include the prompt, as they do when the budget is `max_length`."""
    packs: defaultdict[str, Pack] = field(default_factory=lambda: defaultdict(Pack))
    outputs: Pack = field(default_factory=Pack)
    """Each problem's different outputs, so that a search need not unpack its texts."""
    exceptions: Counter[str] = field(default_factory=Counter)
    tokens: defaultdict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    characters: defaultdict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    truncated_bits: Counter[str] = field(default_factory=Counter)
    shown_bits: Counter[str] = field(default_factory=Counter)
    hints: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each problem, its first sample that did not pass, and one line on why."""
    text_lengths: Counter[int] = field(default_factory=Counter)
    """How many of the shown texts and reasonings have each length."""
    longest_text: int | None = None
    """The length to which texts are shortened, if any of this task's is."""
    _endings: set[tuple[str, str, str]] = field(default_factory=set)
    _output_hashes: set[int] = field(default_factory=set)

    @property
    def omits_samples(self) -> bool:
        problems = self.tally.problems.items()
        return any(problem.generated_bits & ~self.shown_bits[id] for id, problem in problems)

    def count_completion(self, completion: Completion) -> None:
        if not self.tally.add_completion(completion):
            return
        problem, sample = completion.problem_id, completion.sample
        if completion.completion_tokens is None:
            self.characters[problem][sample] = len(completion.text)
        else:
            prompt = (completion.prompt_tokens or 0) if self.counts_prompt else 0
            self.tokens[problem][sample] = prompt + completion.completion_tokens
        if completion.finish_reason == "length":
            self.truncated_bits[problem] |= 1 << sample
        if sample < self.shown_samples:
            self.shown_bits[problem] |= 1 << sample
            self._measure(completion)

    def count_earlier_step(self, step: Step) -> None:
        if self.tally.add_earlier_step(step) and self._is_shown(step.reply):
            self._measure(step.reply)

    def add_verdict(self, verdict: Verdict) -> None:
        if not self.tally.add_verdict(verdict):
            return
        problem, sample, failure = verdict.problem_id, verdict.sample, self._failure(verdict)
        if failure.exception:
            self.exceptions[failure.exception] += 1
        if verdict.status != "passed":
            cause = "out of tokens" if self.truncated_bits[problem] >> sample & 1 else ""
            hint = sample, " · ".join(filter(None, [cause, failure.headline]))
            self.hints[problem] = min(hint, self.hints.get(problem, hint))
        if (ending := (problem, verdict.status, failure.exception)) not in self._endings:
            self._endings.add(ending)
            self.shown_bits[problem] |= 1 << sample
        if self._is_shown(verdict):
            self._index(verdict)
            self.packs[problem].add(sample=sample, **_verdict_fields(verdict, failure))

    def add_completion(self, completion: Completion) -> None:
        if self._is_shown(completion):
            fields = self._text_fields(completion)
            self.packs[completion.problem_id].add(sample=completion.sample, **fields)

    def add_earlier_step(self, step: Step, feedback: str) -> None:
        if self._is_shown(step.reply) and (verdict := step.verdict):
            self._index(verdict)
            fields = self._text_fields(step.reply) | _verdict_fields(
                verdict, self._failure(verdict)
            )
            self.packs[verdict.problem_id].add(
                sample=verdict.sample, earlier=fields | {"feedback": feedback}
            )

    def _is_shown(self, record: Completion | Verdict) -> bool:
        return record.sample >= 0 and bool(self.shown_bits[record.problem_id] >> record.sample & 1)

    def _measure(self, completion: Completion) -> None:
        self.text_lengths.update([len(completion.text), len(completion.reasoning or "")])

    def _failure(self, verdict: Verdict) -> Failure:
        if verdict.status == "passed":
            return Failure("", "", "")
        return find_failure(verdict.status, verdict.output, self.tally.record.language)

    def _index(self, verdict: Verdict) -> None:
        key = hash((verdict.problem_id, verdict.output))
        if verdict.output and key not in self._output_hashes:
            self._output_hashes.add(key)
            self.outputs.add(id=verdict.problem_id, output=verdict.output)

    def _text_fields(self, completion: Completion) -> dict[str, Any]:
        return {
            "turn": completion.turn,
            "isReply": completion.form == "reply",
            "text": self._shortened(completion.text),
            "reasoning": self._shortened(completion.reasoning or ""),
            "finish": completion.finish_reason,
            "tokens": completion.completion_tokens,
            "reasoningTokens": completion.reasoning_tokens,
        }

    def _shortened(self, text: str) -> str:
        if self.longest_text is None or len(text) <= self.longest_text:
            return text
        half = self.longest_text // 2
        gap = f"[{len(text) - 2 * half:,} characters are left out here. The run folder has them.]"
        return f"{text[:half]}\n\n{gap}\n\n{text[len(text) - half :]}"


def _verdict_fields(verdict: Verdict, failure: Failure) -> dict[str, Any]:
    return {
        "status": verdict.status,
        "code": verdict.program_code or verdict.code,
        "isAdapted": bool(verdict.program_code),
        "output": verdict.output,
        "cause": failure.line,
        "headline": failure.headline,
        "answer": verdict.answer,
        "basePassed": verdict.base_passed,
        "testsPassed": verdict.tests_passed,
        "testsTotal": verdict.tests_total,
    }


def read_contents(run: ReportData) -> dict[str, TaskContents]:
    """Each task's contents, by name. Texts are read twice: to measure them, then to pack them."""
    record = run.record
    problems = sum(len(task.problem_ids) for task in record.tasks.values())
    shown = max(MOST_SAMPLES // max(problems, 1), 1)
    tasks = {}
    for name in record.tasks:
        max_length = record.settings_of(name).get("max_length")
        counts_prompt = bool(max_length and max_length.value)
        tasks[name] = TaskContents(TaskTally.of(record, name), shown, counts_prompt)

    def with_task(records: Iterable[R]) -> Iterator[tuple[TaskContents, R]]:
        return ((tasks[each.task], each) for each in records if each.task in tasks)

    for task, prompt in with_task(run._task_prompts()):
        task.packs[prompt.problem_id].add(prompt=prompt.text, wasSent=False)
    for task, prompt in with_task(run.prompts()):
        task.packs[prompt.problem_id].add(prompt=prompt.text, wasSent=True)
    for task, completion in with_task(run.completions()):
        task.count_completion(completion)
    for task, verdict in with_task(run.verdicts()):
        task.add_verdict(verdict)
    for steps in run._histories():
        for step in steps[:-1]:
            tasks[step.id.task].count_earlier_step(step)
    longest = _longest_that_fits(sum((task.text_lengths for task in tasks.values()), Counter()))
    for task in tasks.values():
        if longest is not None and max(task.text_lengths, default=0) > longest:
            task.longest_text = longest
    for task, completion in with_task(run.completions()):
        task.add_completion(completion)
    for steps in run._histories():
        for step, following in pairwise(steps):
            tasks[step.id.task].add_earlier_step(step, following.messages[-1].content)
    return tasks


def _longest_that_fits(lengths: Mapping[int, int]) -> int | None:
    """The length to cut texts to, so that all fit in `MOST_CHARACTERS`. None if they fit whole."""
    room, texts = MOST_CHARACTERS, sum(lengths.values())
    for length, count in sorted(lengths.items()):
        if length * texts > room:
            return room // texts
        room, texts = room - length * count, texts - count
    return None
