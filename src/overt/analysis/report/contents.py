"""Reads a run once, and keeps what its page shows."""

import base64
import json
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from overt.analysis.tally import RunData, TaskTally
from overt.records import Completion, Verdict

MOST_SAMPLES = 50_000
"""A page shows this many samples' texts. Of a larger run it shows each problem's first few."""

_CHUNK_CHARACTERS = 32_000
_HINT_CHARACTERS = 160
_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception))\b.*", re.MULTILINE)


class Pack:
    """One problem's prompt, texts and verdicts, as compressed chunks of JSON lines.

    Base64 cannot close a tag, whatever a model wrote, and a browser opens a large page quickly
    because it unpacks a problem only when the reader asks for it.
    """

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._lines: list[str] = []
        self._size = 0

    def add(self, **fields: Any) -> None:
        self._lines.append(json.dumps(fields, separators=(",", ":")))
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
    """How many samples of each problem are packed."""
    counts_prompt: bool
    """Whether lengths include the prompt, as they do when the budget is `max_length`."""
    packs: defaultdict[str, Pack] = field(default_factory=lambda: defaultdict(Pack))
    exceptions: Counter[str] = field(default_factory=Counter)
    tokens: defaultdict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    characters: defaultdict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    truncated_bits: Counter[str] = field(default_factory=Counter)
    hints: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each problem, its first sample that did not pass, and one line on why."""

    def add_completion(self, completion: Completion) -> None:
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
            self.packs[problem].add(
                sample=sample,
                text=completion.text,
                reasoning=completion.reasoning,
                finish=completion.finish_reason,
                tokens=completion.completion_tokens,
            )

    def add_verdict(self, verdict: Verdict) -> None:
        if not self.tally.add_verdict(verdict):
            return
        raised = verdict.status in ("error", "syntax") and _EXCEPTION.search(verdict.output)
        if raised and verdict.status == "error":
            self.exceptions[raised[1]] += 1
        if verdict.status != "passed":
            line = raised[0] if raised else verdict.output.lstrip().partition("\n")[0]
            hint = verdict.sample, line[:_HINT_CHARACTERS]
            self.hints[verdict.problem_id] = min(hint, self.hints.get(verdict.problem_id, hint))
        if verdict.sample < self.shown_samples:
            self.packs[verdict.problem_id].add(
                sample=verdict.sample,
                status=verdict.status,
                code=verdict.code,
                output=verdict.output,
                answer=verdict.answer,
                basePassed=verdict.base_passed,
            )


def read_contents(run: RunData) -> dict[str, TaskContents]:
    """Each task's contents, by name."""
    record = run.record
    problems = sum(len(task.problem_ids) for task in record.tasks.values())
    shown = max(MOST_SAMPLES // max(problems, 1), 1)
    tasks = {}
    for name, task in record.tasks.items():
        max_length = record.settings_of(name).get("max_length")
        tasks[name] = TaskContents(TaskTally(task), shown, bool(max_length and max_length.value))
    for prompt in run.prompts():
        if prompt.task in tasks:
            tasks[prompt.task].packs[prompt.problem_id].add(prompt=prompt.text)
    for completion in run.completions():
        if completion.task in tasks:
            tasks[completion.task].add_completion(completion)
    for verdict in run.verdicts():
        if verdict.task in tasks:
            tasks[verdict.task].add_verdict(verdict)
    return tasks
