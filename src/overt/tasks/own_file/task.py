"""A user's own benchmark: rows of prompts and their tests."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from overt.errors import InputError
from overt.records import Form, Problem, Program
from overt.tasks.builtin.humaneval import STOP_STRINGS, HumanEvalFormat, trusted_helpers
from overt.tasks.data import embedded_source
from overt.tasks.extraction.python import python_answer
from overt.tasks.extraction.python_source import parse
from overt.tasks.own_file.row_files import is_hidden
from overt.tasks.own_file.rows import OwnRow
from overt.tasks.own_file.sources import RowSource
from overt.tasks.own_file.table import RowTable
from overt.tasks.shown_tests import (
    PicksShownTests,
    examples_program,
    shown_cases,
    shown_part,
    syntax_check,
)


class OwnFile(HumanEvalFormat, PicksShownTests):
    """The problems in a user's file or data set, as a task that is named after it."""

    reads_all_tests = True
    """If false, the caller has `table` check the problems that it is about to use."""

    def __init__(self, source: RowSource) -> None:
        self.source, self.name, self.spec = source, source.name, source.spec
        self.description = f"The problems of {source.label}"

    @property
    def table(self) -> RowTable:
        return self._checked[0]

    def problems(self) -> Sequence[Problem]:
        return self.table.problems

    def data_sha256(self) -> str:
        return self.source.sha256()

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        """HumanEval's stop strings end a function's body, so they would cut a whole program."""
        return STOP_STRINGS if self.reads_all_tests and self._all_continue else ()

    def prompt(self, problem: Problem) -> str:
        written = problem.data["prompt"]
        if isinstance(written, list) and len(written) > 1:
            raise InputError(
                f"the prompt of {problem.id} in {self.name} has several messages, "
                "but a run sends only the user's one",
                "keep that message alone, and pass any system message as --system_prompt",
            )
        return self._row(problem).prompt

    def context(self, problem: Problem) -> str:
        row = self._row(problem)
        return row.quoted_code if row.is_prose else row.prompt

    def instruction(self, problem: Problem) -> str:
        row, prompt = self._row(problem), self.prompt(problem)
        if row.cases is None and (row.entry_point or not row.is_prose):
            return super().instruction(problem)
        what = "a Python program that reads standard input" if row.cases else "the Python code"
        return f"{prompt.strip()}\n\nWrite {what}, in a markdown code block."

    def entry_point(self, problem: Problem) -> str | None:
        row = self._row(problem)
        named = Problem(problem.id, {"entry_point": row.entry_point})
        return None if row.cases else super().entry_point(named)

    def extract(self, problem: Problem, reply: str) -> str:
        """With no entry point, the first name that the tests need marks the answer."""
        needed = [] if self.entry_point(problem) else self._row(problem).needed_names
        defined = (n for n in needed if re.search(rf"(?m)^\s*(async def|def|class) +{n}\b", reply))
        if name := next(defined, None):
            return python_answer(reply, self.context(problem), name)
        return super().extract(problem, reply)

    def code(self, problem: Problem, text: str, form: Form) -> str:
        row = self._row(problem)
        if form in ("solution", "reply"):
            return super().code(problem, text, form)
        if row.continues:
            if form == "continuation" and not self._all_continue:
                text = re.split("|".join(map(re.escape, STOP_STRINGS)), text)[0]
            return super().code(problem, text, form)
        # Even a base model may answer prose with a code block.
        if "```" in text and parse(text) is None:
            return self.extract(problem, text)
        return f"{self.context(problem)}\n{text}".lstrip("\n")

    def program(self, problem: Problem, code: str) -> Program:
        row = self._row(problem)
        if row.cases:
            return replace(script_program(code, row.cases), files=row.files)
        setup = trusted_helpers(self.context(problem), row.tests, row.entry_point or "")
        entry_point = self.entry_point(problem) or row.asked_builtin(code)
        return Program(code, row.tests, entry_point=entry_point, setup=setup, files=row.files)

    def shown_program(self, problem: Problem, code: str, prompt: str) -> Program:
        row = self._row(problem)
        if row.cases:
            shown = shown_cases(row.cases, prompt)
            program = script_program(code, shown) if shown["inputs"] else syntax_check(code)
        elif row.files:
            program = examples_program(code, prompt, self.entry_point(problem), row.tests)
        else:
            return shown_part(self, problem, code, prompt)
        return replace(program, files=tuple(file for file in row.files if not is_hidden(file[0])))

    def reference(self, problem: Problem) -> str:
        solution = problem.data.get("canonical_solution")
        if solution:
            return self.code(problem, solution, "completion")
        return super().reference(problem)

    def _row(self, problem: Problem) -> OwnRow:
        return self.table.row(problem)

    @property
    def _all_continue(self) -> bool:
        return self._checked[1]

    @cached_property
    def _checked(self) -> tuple[RowTable, bool]:
        """The table, and whether all of its prompts are code to continue."""
        table = RowTable(self.source, self.settings)
        return table, table.check(table.problems if self.reads_all_tests else ())


def script_program(code: str, cases: dict[str, list[str]]) -> Program:
    """Return a program that starts `code` anew for each input, and compares what it prints."""
    return Program(
        code,
        f"grade_script(run_script, {json.dumps(cases)!r}, stop_at_first=False)",
        setup=embedded_source("apps/grader"),
        script=True,
        time_factor=len(cases["inputs"]),
    )
