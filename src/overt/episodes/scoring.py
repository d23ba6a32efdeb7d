"""The one path from a reply to its verdict, for a model's run, `score` and `Judge` alike."""

import hashlib
from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache

from overt.episodes.actions import Episode, RunProgram
from overt.records import Completion, Outcome, Problem, Program, Verdict
from overt.settings.groups import ScoreSettings
from overt.tasks.answers import code_of
from overt.tasks.task import Task

_REMEMBERED_PROGRAMS = 16
"""A problem's samples follow each other and are often alike, but a program can be large."""
_EVERY_CASE = "\n_count_every_case()"


class Scoring:
    """Scores replies to `task` under `limits`. With `every_case`, tests go on after a failure."""

    def __init__(
        self,
        task: Task,
        problem: Callable[[str], Problem],
        limits: ScoreSettings,
        *,
        every_case: bool = False,
    ) -> None:
        self.task, self.problem, self.limits = task, problem, limits
        self._every_case = every_case
        self._program = lru_cache(_REMEMBERED_PROGRAMS)(self._make_program)

    def verdict(self, reply: Completion) -> Episode[Verdict]:
        if unanswered := _outcome_without_program(reply):
            return Verdict(*reply.id, **vars(unanswered))
        code = self._code(reply)
        program, sha256 = self._program(reply.problem_id, code)
        outcome: Outcome = yield RunProgram(program, self.limits, (reply.task, sha256))
        # Line numbers in the output refer to the program, in which a task may have moved the code.
        is_moved = outcome.status != "passed" and not program.code.startswith(code)
        moved = program.code if is_moved else ""
        return Verdict(
            *reply.id, **vars(outcome), code=code, program_sha256=sha256, program_code=moved
        )

    def judged_as(self, reply: Completion) -> set[tuple[str, str]]:
        """The `code` and `program_sha256` with which a stored verdict still holds for `reply`."""
        if _outcome_without_program(reply):
            return {("", "")}
        code = self._code(reply)
        # The first release stored no hash. There, the task's version covers the tests.
        return {(code, self._program(reply.problem_id, code)[1]), (code, "")}

    def _code(self, reply: Completion) -> str:
        return code_of(self.task, self.problem(reply.problem_id), reply.text, reply.form)

    def _make_program(self, problem_id: str, code: str) -> tuple[Program, str]:
        program = self.task.program(self.problem(problem_id), code)
        if self._every_case and program.language == "python":
            program = replace(program, setup=program.setup + _EVERY_CASE)
        return program, _sha256(program)


def _outcome_without_program(reply: Completion) -> Outcome | None:
    """The outcome of a sample that has no answer. The prompt alone might pass weak tests."""
    unwritten = reply.completion_tokens == 0 and not reply.text
    if reply.finish_reason == "context" and unwritten:
        return Outcome("context", "the prompt left no room to write")
    if reply.finish_reason == "content_filter":
        why = reply.block_reason or reply.finish_reason
        return Outcome("failed", f"the provider blocked the reply: {why}")
    reasoned = reply.reasoning is not None or reply.reasoning_tokens
    if reasoned and not reply.text.strip():
        return Outcome("failed", "the reply has reasoning, but no answer")
    return None


def _sha256(program: Program) -> str:
    """Hash the fields that are set, so that adding a field to `Program` outdates no verdict."""
    digest = hashlib.sha256()
    for field in fields(program):
        if (value := getattr(program, field.name)) != field.default or field.name == "tests":
            text = _sha256(value) if isinstance(value, Program) else str(value)
            digest.update(f"{field.name} {len(text)} {text}".encode(errors="surrogatepass"))
    return digest.hexdigest()
