"""Keeps what a run's page shows of one task."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from overt.analysis.formatting import shortened
from overt.analysis.report.failures import Failure, find_failure
from overt.analysis.tally import TaskTally
from overt.records import Completion, SampleId, Step, Verdict
from overt.run_record import RunRecord

_CHUNK_CHARACTERS = 32_000
LONGEST_HINT = 200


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
        self.tags = defaultdict[str, set[str]](set)
        """By problem, the filters besides its statuses that keep it, such as `truncated`."""
        self.hints: dict[str, tuple[int, str]] = {}
        """For each problem, its first sample that did not pass, and one line on why."""
        self.text_lengths = Counter[int]()
        """How many of the shown texts have each length."""
        self.longest_text: int | None = None
        """The length to which texts are shortened, if any of this task's is."""
        self.has_steps = False
        """Whether an agent's steps are among the contents."""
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
        for step in self.tally.add_history(steps):
            self._count_length(step.reply, bool(step.verdict and step.verdict.status == "passed"))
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
            self.hints[sample.problem_id] = -1, shortened(f"no reply: {message}", LONGEST_HINT)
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
            self.tags[reply.problem_id].add("truncated")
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
        self._pack_output(verdict.problem_id, verdict.output)

    def _pack_output(self, problem_id: str, output: str) -> None:
        key = hash((problem_id, output))
        if output and key not in self._output_hashes:
            self._output_hashes.add(key)
            self.outputs.add(id=problem_id, output=output)

    def _fitted(self, text: str) -> str:
        return text if self.longest_text is None else fitted(text, self.longest_text)


def fitted(text: str, longest: int) -> str:
    """Replace the middle of a text that is too long with a note that says so."""
    if len(text) <= longest:
        return text
    half = longest // 2
    gap = f"[{len(text) - 2 * half:,} characters are left out here. The run folder has them.]"
    return f"{text[:half]}\n\n{gap}\n\n{text[len(text) - half :]}"
