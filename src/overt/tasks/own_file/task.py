"""A user's own benchmark: a JSON Lines file of prompts and their tests."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from overt.errors import InputError
from overt.files import read_json_records
from overt.records import Form, Problem, Program
from overt.tasks.builtin.humaneval import STOP_STRINGS, HumanEvalFormat, trusted_helpers
from overt.tasks.data import embedded_source, sha256_of
from overt.tasks.extraction.python import python_answer
from overt.tasks.extraction.python_source import parse
from overt.tasks.own_file.rows import FORMAT, OwnRow, read_row
from overt.tasks.shown_tests import PicksShownTests, shown_cases, shown_part, syntax_check


class OwnFile(HumanEvalFormat, PicksShownTests):
    """The problems in a user's file, as a task that is named after the file."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser()
        if not self._path.is_file():
            what = "is not a regular file" if self._path.exists() else "does not exist"
            raise InputError(
                f"the task file {path} {what}",
                "give the path of a JSON Lines file, or a name that `overt tasks` lists",
            )
        self.name = re.sub(r"(?<=.)(\.(jsonl|ndjson|json|txt))?(\.[gx]z)?$", "", self._path.name)
        self.spec = str(self._path.absolute())
        self.description = f"The problems of {path}"

    def problems(self) -> Sequence[Problem]:
        return tuple(problem for problem, _ in self._by_id.values())

    def data_sha256(self) -> str:
        return sha256_of(self._path)

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        """HumanEval's stop strings end a function's body, so they would cut a whole program."""
        return STOP_STRINGS if self._all_continue else ()

    def context(self, problem: Problem) -> str:
        row = self._row(problem)
        return row.quoted_code if row.is_prose else row.prompt

    def instruction(self, problem: Problem) -> str:
        row = self._row(problem)
        if row.cases is None and (row.entry_point or not row.is_prose):
            return super().instruction(problem)
        what = "a Python program that reads standard input" if row.cases else "the Python code"
        return f"{row.prompt.strip()}\n\nWrite {what}, in a markdown code block."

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
            return _script_program(code, row.cases)
        setup = trusted_helpers(self.context(problem), row.tests, row.entry_point or "")
        entry_point = self.entry_point(problem) or row.asked_builtin(code)
        return Program(code, row.tests, entry_point=entry_point, setup=setup)

    def shown_program(self, problem: Problem, code: str, prompt: str) -> Program:
        if (cases := self._row(problem).cases) is None:
            return shown_part(self, problem, code, prompt)
        shown = shown_cases(cases, prompt)
        return _script_program(code, shown) if shown["inputs"] else syntax_check(code)

    def reference(self, problem: Problem) -> str:
        solution = problem.data.get("canonical_solution")
        if solution and not self._row(problem).continues:
            return self.code(problem, solution, "completion")
        return super().reference(problem)

    def _row(self, problem: Problem) -> OwnRow:
        return self._by_id[problem.id][1]

    @cached_property
    def _all_continue(self) -> bool:
        return all(row.continues for _, row in self._by_id.values())

    @cached_property
    def _by_id(self) -> dict[str, tuple[Problem, OwnRow]]:
        places: dict[str, str] = {}
        problems = {}
        for number, (line, data) in enumerate(read_json_records(self._path), start=1):
            place = f"item {number} on line {line}"
            try:
                row = read_row(data)
            except InputError as error:
                raise InputError(f"{self._path}, {place}: {error.message}", error.hint) from None
            problem = Problem(str(data["task_id"]), data)
            if places.setdefault(problem.id, place) != place:
                raise InputError(
                    f"{self._path}, {place}: the task_id {problem.id} is already that of "
                    f"{places[problem.id]}",
                    "give each problem an id of its own",
                )
            problems[problem.id] = problem, row
        if not problems:
            raise InputError(f"{self._path} holds no problems", FORMAT)
        return problems


def _script_program(code: str, cases: dict[str, list[str]]) -> Program:
    return Program(
        code,
        f"grade_script(run_script, {json.dumps(cases)!r}, stop_at_first=False)",
        setup=embedded_source("apps/grader"),
        script=True,
        time_factor=len(cases["inputs"]),
    )
