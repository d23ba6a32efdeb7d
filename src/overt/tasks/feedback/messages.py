"""Words the feedback on a failed try, and builds the conversation for the next."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from overt.errors import InputError
from overt.records import (
    Completion,
    Message,
    Outcome,
    Problem,
    Program,
    Prompt,
    Status,
    Step,
    Verdict,
    message_of,
)
from overt.tasks.feedback.redaction import compiler_errors, python_error
from overt.tasks.prompts import prefill_for, prefilled_answer, question_for
from overt.tasks.shown_tests import NO_TESTS, shown_program
from overt.tasks.task import Task

_AGAIN = "Find the mistake, and give the whole corrected answer in the format that was asked for."
_NO_ANSWER = "(no answer)"
"""Stands for an empty reply, which some servers refuse in a conversation."""
_ENDINGS: dict[Status, str] = {
    "failed": "gave a wrong result",
    "error": "raised an error",
    "timeout": "took too long",
    "memory": "ran out of memory",
    "output": "printed too much",
    "exited": "exited early",
}
_VARYING = re.compile(r" at 0x[0-9a-f]+|(?<![\w)\]])(?:/[\w.-]+)+/(?=\w+\.\w+)")
"""Addresses and folders, which would make one run's feedback differ from another's."""
_NOT_FOR_THE_MODEL = re.compile(r"(?m)^.*(?:--isolation|node:internal).*\n?")


@dataclass(frozen=True)
class FailedTry:
    """A failed try, and what may be said about it."""

    task: Task
    problem: Problem
    reply: Completion
    verdict: Verdict
    compiled_file: str | None = None
    """The name under which the task's language is compiled, if it is."""

    def shown_program(self) -> Program | None:
        """The answer with no hidden test, so that all of its output may be shown."""
        task, code = self.task, self.verdict.code
        if not code.strip() or self.compiled_file:
            return None
        if task.language == "python":
            program = shown_program(task, self.problem, code, self._prompt)
            only_loads = program is not None and program.tests == NO_TESTS
            return (
                None if only_loads and self.verdict.status not in ("syntax", "error") else program
            )
        if self.verdict.status != "syntax":
            return None
        closes = task.program(self.problem, code).tests.lstrip().startswith("}")
        return Program(code, "}" if closes else "", task.language)

    def reference_program(self) -> Program | None:
        """The reference with the shown tests. If it fails them, the prompt's examples are wrong."""
        try:
            code = self.task.reference(self.problem) if self.task.language == "python" else ""
        except InputError:
            return None
        program = shown_program(self.task, self.problem, code, self._prompt) if code else None
        return program if program and program.tests != NO_TESTS else None

    def feedback(self, shown: Outcome | None, reference: Outcome | None) -> str:
        """The default feedback. It takes the outcomes of the two programs, where they exist."""
        misleads = reference and reference.status != "passed" and self.verdict.status != "syntax"
        if shown and not misleads and (failure := self._on_shown_tests(shown)):
            return self._framed(*failure)
        verdict, detail = self.verdict, ""
        if verdict.status == "syntax" and self.compiled_file:
            program = self.task.program(self.problem, verdict.code)
            if not (detail := compiler_errors(verdict.output, program, self.compiled_file)):
                what = "does not compile with the tests. Check its names, types and brackets"
                return self._framed(what, "")
        elif verdict.status == "error" and self.task.language == "python":
            detail = python_error(verdict.output, verdict.code, self._prompt)
        return self._framed(_ending(verdict.status, "a hidden test"), detail)

    def full_feedback(self) -> str:
        """The verdict's whole output, which may show a hidden test."""
        return self._framed(_ending(self.verdict.status, "a test"), self.verdict.output)

    def _on_shown_tests(self, shown: Outcome) -> tuple[str, str] | None:
        """What went wrong without the hidden tests, unless their absence may be the cause."""
        what = _ending(shown.status, "an example from the problem")
        real, lines = (
            set(_steady(self.verdict.output).split("\n")),
            _steady(shown.output).split("\n"),
        )
        if self.task.language != "python":
            same = "\n".join(line for line in lines if line in real)
            return (what, same) if shown.status == "syntax" else None
        program = self.shown_program()
        if program and program.tests == NO_TESTS:
            what = "does not compile" if shown.status == "syntax" else "raised an error"
        elif shown.status in ("timeout", "memory", "output"):
            return what, ""  # How far the program came differs from run to run.
        elif shown.status not in ("passed", "syntax") and "NameError" not in shown.output:
            return what, shown.output
        is_real = shown.status in ("syntax", "error") and lines[-1] in real
        return (what, shown.output) if is_real else None

    def _framed(self, what: str, detail: str) -> str:
        detail = _steady(detail)
        parts = [f"Your code {what}:\n\n```\n{detail}\n```" if detail else f"Your code {what}."]
        if not (self.verdict.code.strip() and self.reply.text.strip()):
            parts = ["Your reply held no code."]
        if self.reply.finish_reason in ("length", "context"):
            parts.append("The reply was cut off at the length limit, so keep the next one shorter.")
        return "\n\n".join([*parts, _AGAIN])

    @property
    def _prompt(self) -> str:
        return question_for(self.task, self.problem, chat=True)


def conversation(task: Task, problem: Problem, steps: Sequence[Step]) -> list[Message]:
    """The problem, then each try with its reasoning. Feedback stands between the tries."""
    messages = [Message("user", question_for(task, problem, chat=True))]
    start = prefilled_answer(task, problem)
    for step in steps:
        reply = start + step.reply.text
        if len(re.findall(r"(?m)^\s*```", reply)) % 2 and step.reply.finish_reason == "stop":
            reply = reply.removesuffix("\n") + "\n```"  # A stop string took the closing fence.
        said = replace(step.reply, text=reply if reply.strip() else _NO_ANSWER, tool_calls=())
        messages += [*step.messages, message_of(said)]
    return messages


def with_prefill(task: Task, problem: Problem, messages: Sequence[Message]) -> Prompt:
    prefill = prefill_for(task, problem)
    return (*messages, Message("assistant", prefill)) if prefill else tuple(messages)


def _ending(status: Status, tests: str) -> str:
    return f"{_ENDINGS[status]} on {tests}" if status in _ENDINGS else "does not compile"


def _steady(output: str) -> str:
    return _NOT_FOR_THE_MODEL.sub("", _VARYING.sub("", output)).strip()
