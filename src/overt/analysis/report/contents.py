"""Reads a run, and keeps what its page shows."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from overt.analysis.formatting import shortened
from overt.analysis.report.failures import Failure, find_failure
from overt.analysis.tally import RunData, TaskTally
from overt.records import Completion, RenderedPrompt, SampleId, Step, Verdict
from overt.run_record import RunRecord

MOST_SAMPLES = 50_000
"""A page shows about this many samples. Of a larger run it shows each problem's first few, and
one for each other way in which its samples ended."""
MOST_CHARACTERS = 50_000_000
"""A page holds this much of replies and messages. Beyond it, the longest lose their middle."""

_CHUNK_CHARACTERS = 32_000
_LONGEST_HINT = 200

R = TypeVar("R", bound=Completion | Verdict | RenderedPrompt | SampleId)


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


class TaskContents:
    """One task's counts and texts. Steps are first counted, then packed for the shown samples."""

    def __init__(self, record: RunRecord, name: str, shown_samples: int) -> None:
        settings = {key: entry.value for key, entry in record.settings_of(name).items()}
        self.tally = TaskTally(record, name)
        self.shown_samples = shown_samples
        """How many of each problem's first samples are packed."""
        self.counts_prompt = bool(settings.get("max_length"))
        """Whether lengths include the prompt, as they do when the budget is `max_length`."""
        self.packs = defaultdict[str, Pack](Pack)
        self.outputs = Pack()
        """Each problem's different outputs, so that a search need not unpack its texts."""
        self.exceptions = Counter[str]()
        self.faults = Counter[str]()
        """How many samples are pending for each thing that the server said."""
        self.lengths = defaultdict[str, Counter[tuple[int, str]]](Counter)
        """By unit, how many replies have each length and each of the histogram's kinds."""
        self.truncated = set[str]()
        """The problems in which a reply ran out of tokens, in any step."""
        self.hints: dict[str, tuple[int, str]] = {}
        """For each problem, its first sample that did not pass, and one line on why."""
        self.text_lengths = Counter[int]()
        """How many of the shown texts have each length."""
        self.longest_text: int | None = None
        """The length to which texts are shortened, if any of this task's is."""
        self._is_repair = settings.get("feedback") == "livecodebench"
        self._shown_bits, self._cut_off_bits = Counter[str](), Counter[str]()
        self._packed_bits = Counter[str]()
        self._endings = set[tuple[str, str, str]]()
        self._output_hashes = set[int]()

    @property
    def omits_samples(self) -> bool:
        problems = self.tally.problems.items()
        return any(problem.generated_bits & ~self._shown_bits[id] for id, problem in problems)

    def count_completion(self, completion: Completion) -> None:
        if not self.tally.add_completion(completion):
            return
        problem, sample = completion.problem_id, completion.sample
        if completion.finish_reason == "length":
            self._cut_off_bits[problem] |= 1 << sample
        if sample < self.shown_samples:
            self._shown_bits[problem] |= 1 << sample
            self.text_lengths.update([len(completion.text), len(completion.reasoning or "")])

    def count_history(self, steps: Sequence[Step]) -> None:
        texts = [text for step in steps for _, text in self._sent(step)]
        for step in steps[:-1]:
            if self.tally.add_earlier_step(step):
                self._count_length(
                    step.reply, bool(step.verdict and step.verdict.status == "passed")
                )
                texts += [step.reply.text, step.reply.reasoning or ""]
        if self._is_shown(steps[0].id):
            self.text_lengths.update(map(len, texts))

    def add_verdict(self, verdict: Verdict) -> None:
        if not self.tally.add_verdict(verdict):
            return
        problem, sample, failure = verdict.problem_id, verdict.sample, self._failure(verdict)
        if failure.exception:
            self.exceptions[failure.exception] += 1
        if verdict.status != "passed":
            cause = "out of tokens" if self._cut_off_bits[problem] >> sample & 1 else ""
            hint = sample, " · ".join(filter(None, [cause, failure.headline]))
            self.hints[problem] = min(hint, self.hints.get(problem, hint))
        if (ending := (problem, verdict.status, failure.exception)) not in self._endings:
            self._endings.add(ending)
            self._shown_bits[problem] |= 1 << sample
        if self._is_shown(verdict.id):
            turn = self.tally.problems[problem].last_turn.get(sample, 1)
            self._pack_verdict(verdict, turn, failure)

    def add_fault(self, sample: SampleId, message: str) -> None:
        if sample.problem_id in self.tally.problems:
            self.faults[message] += 1
            self.hints[sample.problem_id] = -1, shortened(f"no reply: {message}", _LONGEST_HINT)
            self.packs[sample.problem_id].add(sample=sample.sample, fault=message)

    def add_completion(self, completion: Completion) -> None:
        id, sample = completion.problem_id, completion.sample
        problem = self.tally.problems.get(id)
        if (
            problem
            and sample >= 0
            and (problem.generated_bits ^ self._packed_bits[id]) >> sample & 1
        ):
            self._packed_bits[id] |= 1 << sample
            self._count_length(completion, bool(problem.passed_bits >> sample & 1))
            if self._is_shown(completion.id):
                self._pack_reply(completion)

    def add_history(self, steps: Sequence[Step]) -> None:
        """Pack the steps. The last one's reply and verdict are the sample's, and are packed."""
        _, problem, sample = steps[0].id
        if not self._is_shown(steps[0].id):
            return
        for step in steps:
            sent = [{"role": role, "text": self._fitted(text)} for role, text in self._sent(step)]
            self.packs[problem].add(sample=sample, turn=step.number, sent=sent)
        for step in steps[:-1]:
            self._pack_reply(step.reply)
            if step.verdict:
                self._pack_verdict(step.verdict, step.number, self._failure(step.verdict))

    def _sent(self, step: Step) -> list[tuple[str, str]]:
        """List what was newly sent, with its role. Self-repair starts a new conversation."""
        if self._is_repair and step.prompt_text:
            return [("prompt", step.prompt_text)]
        return [(message.role, message.content) for message in step.messages]

    def _is_shown(self, id: SampleId) -> bool:
        return id.sample >= 0 and bool(self._shown_bits[id.problem_id] >> id.sample & 1)

    def _count_length(self, reply: Completion, passed: bool) -> None:
        kind = "passed" if passed else "other"
        if reply.finish_reason == "length":
            kind = "truncated"
            self.truncated.add(reply.problem_id)
        if reply.completion_tokens is None:
            self.lengths["characters"][len(reply.text), kind] += 1
        else:
            prompt = (reply.prompt_tokens or 0) if self.counts_prompt else 0
            self.lengths["tokens"][prompt + reply.completion_tokens, kind] += 1

    def _failure(self, verdict: Verdict) -> Failure:
        if verdict.status == "passed":
            return Failure("", "", "")
        return find_failure(verdict.status, verdict.output, self.tally.record.language)

    def _pack_reply(self, reply: Completion) -> None:
        self.packs[reply.problem_id].add(
            sample=reply.sample,
            turn=reply.turn,
            text=self._fitted(reply.text),
            reasoning=self._fitted(reply.reasoning or ""),
            finish=reply.finish_reason,
            tokens=reply.completion_tokens,
            reasoningTokens=reply.reasoning_tokens,
        )

    def _pack_verdict(self, verdict: Verdict, turn: int, failure: Failure) -> None:
        self.packs[verdict.problem_id].add(
            sample=verdict.sample,
            turn=turn,
            status=verdict.status,
            code=verdict.program_code or verdict.code,
            isAdapted=bool(verdict.program_code),
            output=verdict.output,
            cause=failure.line,
            headline=failure.headline,
            answer=verdict.answer,
            basePassed=verdict.base_passed,
            testsPassed=verdict.tests_passed,
            testsTotal=verdict.tests_total,
        )
        key = hash((verdict.problem_id, verdict.output))
        if verdict.output and key not in self._output_hashes:
            self._output_hashes.add(key)
            self.outputs.add(id=verdict.problem_id, output=verdict.output)

    def _fitted(self, text: str) -> str:
        if self.longest_text is None or len(text) <= self.longest_text:
            return text
        half = self.longest_text // 2
        gap = f"[{len(text) - 2 * half:,} characters are left out here. The run folder has them.]"
        return f"{text[:half]}\n\n{gap}\n\n{text[len(text) - half :]}"


def read_contents(run: RunData) -> dict[str, TaskContents]:
    """Read each task's contents. Texts are read twice: to measure them, then to pack them."""
    problems = sum(len(task.problem_ids) for task in run.record.tasks.values())
    shown = max(MOST_SAMPLES // max(problems, 1), 1)
    tasks = {name: TaskContents(run.record, name, shown) for name in run.record.tasks}

    def with_task(records: Iterable[R]) -> Iterator[tuple[TaskContents, R]]:
        return ((tasks[record.task], record) for record in records if record.task in tasks)

    def histories() -> Iterator[tuple[TaskContents, list[Step]]]:
        return (
            (task, steps) for steps in run._histories() if (task := tasks.get(steps[0].id.task))
        )

    for was_sent, prompts in ((False, run._task_prompts()), (True, run.prompts())):
        for task, prompt in with_task(prompts):
            task.packs[prompt.problem_id].add(prompt=prompt.text, wasSent=was_sent)
    for task, completion in with_task(run.completions()):
        task.count_completion(completion)
    for task, verdict in with_task(run.verdicts()):
        task.add_verdict(verdict)
    for task, steps in histories():
        task.count_history(steps)
    faults = run._faults()
    for task, sample in with_task(faults):
        task.add_fault(sample, faults[sample])
    for task, _ in with_task(run._redrawn()):
        task.tally.redrawn += 1
    longest = _longest_that_fits(sum((task.text_lengths for task in tasks.values()), Counter()))
    for task in tasks.values():
        if longest is not None and max(task.text_lengths, default=0) > longest:
            task.longest_text = longest
    for task, completion in with_task(run.completions()):
        task.add_completion(completion)
    for task, steps in histories():
        task.add_history(steps)
    return tasks


def _longest_that_fits(lengths: Mapping[int, int]) -> int | None:
    """Find the length to cut texts to, so that all fit in `MOST_CHARACTERS`. None if they do."""
    room, texts = MOST_CHARACTERS, sum(lengths.values())
    for length, count in sorted(lengths.items()):
        if length * texts > room:
            return room // texts
        room, texts = room - length * count, texts - count
    return None
