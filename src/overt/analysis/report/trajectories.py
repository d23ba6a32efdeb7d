"""Keeps what a page shows of a task in workspaces. trajectories.js draws it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from overt.analysis.formatting import shortened
from overt.analysis.patch_wording import ENDINGS
from overt.analysis.patches import is_malformed
from overt.analysis.report.contents import LONGEST_HINT, TaskContents, fitted
from overt.analysis.report.failures import Failure
from overt.records import CommandResult, Completion, SampleId, Step, Verdict
from overt.run_record import RunRecord

LONGEST_PATCH = 100_000
"""A longer patch loses its middle. An agent can submit a whole virtual environment."""
TAGS = {
    **{f"ended_{ending}": words for ending, words in ENDINGS.items() if ending != "submitted"},
    "empty": "empty patch",
    "touches_tests": "touches tests",
    "differs": "differs from the published verdict",
    "fault": "left pending by a fault",
}
"""The filters that only such a task has, with their labels."""
_OPENING_FENCE = re.compile(r"```\w*\s*\Z")


class TrajectoryContents(TaskContents):
    """A sample's completion is its patch, and all of its replies are in its steps."""

    def __init__(self, record: RunRecord, name: str, shown_samples: int) -> None:
        super().__init__(record, name, shown_samples)
        self._no_patch: dict[SampleId, str] = {}
        """Why each sample with an empty patch has none."""
        self._are_trials = bool(self.tally.record.harbor)

    def count_completion(self, completion: Completion) -> None:
        if self.tally.add_completion(completion) and completion.sample < self.shown_samples:
            self._shown_bits[completion.problem_id] |= 1 << completion.sample
        tags = self.tags[completion.problem_id]
        if completion.ending not in (None, "submitted"):
            self._no_patch[completion.id] = ENDINGS[str(completion.ending)]
            tags.add(f"ended_{completion.ending}")
        if completion.ending != "missing" and not completion.text.strip():
            self._no_patch.setdefault(completion.id, "the patch is empty")
            tags.add("empty")

    def add_verdict(self, verdict: Verdict) -> None:
        super().add_verdict(verdict)
        assert self.tally.patches
        if verdict.touched_tests:
            self.tags[verdict.problem_id].add("touches_tests")
        if verdict.id in self.tally.patches.differing:
            self.tags[verdict.problem_id].add("differs")

    def count_history(self, steps: Sequence[Step]) -> None:
        if not self.tally.add_history(steps):
            return
        self.has_steps = True
        _, problem, sample = steps[0].id
        passed = bool(self.tally.problems[problem].passed_bits >> sample & 1)
        for step in steps:
            self._count_length(step.reply, passed)
        if sample < self.shown_samples:  # An unfinished episode has no completion to say so.
            self._shown_bits[problem] |= 1 << sample
        if self._is_shown(steps[0].id):
            for _ in _rows(steps, self._measured, self._are_trials):
                pass

    def add_fault(self, sample: SampleId, message: str) -> None:
        if sample.problem_id in self.tally.problems:
            self.tally.add_fault(sample, message)
            self.tags[sample.problem_id].add("fault")
            self.hints[sample.problem_id] = -1, shortened(f"fault: {message}", LONGEST_HINT)
            self.packs[sample.problem_id].add(sample=sample.sample, fault=message)

    def add_history(self, steps: Sequence[Step]) -> None:
        _, problem, sample = steps[0].id
        if self._is_shown(steps[0].id):
            for row in _rows(steps, self._fitted, self._are_trials):
                self.packs[problem].add(sample=sample, **row)

    def _measured(self, text: str) -> str:
        self.text_lengths[len(text)] += 1
        return text

    def _count_length(self, reply: Completion, passed: bool) -> None:
        """Count the lengths of the replies, or of the patches if those were made elsewhere."""
        if reply.form != "trial" and (reply.form != "patch" or not self.has_steps):
            super()._count_length(reply, passed)

    def _failure(self, verdict: Verdict) -> Failure:
        if verdict.status == "passed":
            return Failure("", "", "")
        if verdict.rewards:
            ending = self._no_patch.get(verdict.id)
            return Failure("", "", " · ".join(filter(None, [ending, _rewards(verdict)])))
        headline = self._no_patch.get(verdict.id) or verdict.output.strip().partition("\n")[0]
        if verdict.failed_tests and verdict.id not in self._no_patch:
            first, *others = verdict.failed_tests
            headline = f"{first} and {len(others):,} more" if others else first
        return Failure("", "", shortened(headline, LONGEST_HINT))

    def _pack_reply(self, reply: Completion) -> None:
        self.packs[reply.problem_id].add(
            sample=reply.sample,
            turn=1,
            text=fitted(reply.text, LONGEST_PATCH),
            isTrial=self._are_trials or None,
            ending=reply.ending and ENDINGS[reply.ending],
            published=reply.published,
        )

    def _pack_verdict(self, verdict: Verdict, turn: int, failure: Failure) -> None:
        self.packs[verdict.problem_id].add(
            sample=verdict.sample,
            turn=turn,
            status=verdict.status,
            output=verdict.output,
            headline=failure.headline,
            testsPassed=verdict.tests_passed,
            testsTotal=verdict.tests_total,
            failedTests=verdict.failed_tests,
            touchedTests=verdict.touched_tests,
            rewards=_rewards(verdict) or None,
        )
        self._pack_output(verdict.problem_id, "\n".join([*verdict.failed_tests, verdict.output]))


def _rewards(verdict: Verdict) -> str:
    words = (f"{name} {value:g}" for name, value in (verdict.rewards or {}).items())
    return shortened(", ".join(words), LONGEST_HINT)


def _rows(
    steps: Sequence[Step], fit: Callable[[str], str], is_trial: bool
) -> Iterator[dict[str, Any]]:
    """Give a row for each step, with what the model was told after it. Texts pass through `fit`."""
    for step, following in zip_longest(steps, steps[1:]):
        reply = step.reply
        told = [message.content for message in following.messages] if following else []
        calls = () if step.commands else reply.tool_calls
        yield {
            "step": step.number,
            "asked": [fit(message.content) for message in step.messages if step.number == 1],
            "text": fit(_prose(step)),
            "reasoning": fit(reply.reasoning or ""),
            "calls": [fit(f"{call.name} {call.arguments_text}") for call in calls],
            "commands": [_command(command, fit) for command in step.commands],
            "told": [] if _only_repeats(told, step.commands) else list(map(fit, told)),
            "isMalformed": not is_trial and is_malformed(step),
            "isDropped": bool(following and following.start),
            "finish": reply.finish_reason,
            "promptTokens": reply.prompt_tokens,
            "cachedTokens": reply.cached_tokens,
            "tokens": reply.completion_tokens,
            "reasoningTokens": reply.reasoning_tokens,
            "cost": reply.cost,
            "seconds": step.seconds,
        }


def _prose(step: Step) -> str:
    """Give the reply's text, without a last fenced block that the page shows as its command."""
    text = step.reply.text
    if len(step.commands) != 1 or not step.commands[0].command:
        return text
    before, _, after = text.rpartition(step.commands[0].command)
    fence = _OPENING_FENCE.search(before)
    return before[: fence.start()].rstrip() if fence and after.strip() == "```" else text


def _command(result: CommandResult, fit: Callable[[str], str]) -> dict[str, Any]:
    gap = f"\n\n[{result.omitted:,} characters were not stored.]\n\n" if result.omitted else ""
    return {
        "command": fit(result.command),
        "output": fit(gap.join(_halves(result.output))),
        "characters": len(result.output) + result.omitted,
        "exitCode": result.exit_code,
        "timedOut": result.timed_out,
        "seconds": result.seconds,
    }


def _only_repeats(told: Sequence[str], commands: Sequence[CommandResult]) -> bool:
    """Whether each message holds the stored output of a command that ran to its end."""
    return len(told) == len(commands) and all(
        not result.timed_out and all(half.strip() in message for half in _halves(result.output))
        for message, result in zip(told, commands, strict=True)
    )


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]
