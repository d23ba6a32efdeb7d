"""A user's own benchmark: a JSON Lines file in HumanEval's format."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from overt.errors import InputError
from overt.files import open_text, read_json, read_json_records
from overt.records import Problem, Program
from overt.tasks.builtin.humaneval import HumanEvalFormat
from overt.tasks.data import sha256_of
from overt.tasks.extraction.python_source import Statement, parse

_FIELDS = ("task_id", "prompt", "entry_point", "test")
_FORMAT = f"each line needs {', '.join(_FIELDS)}; canonical_solution is optional"


class OwnFile(HumanEvalFormat):
    """The problems in a user's file, as a task that is named after the file."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser()
        if not self._path.is_file():
            what = "is not a regular file" if self._path.exists() else "does not exist"
            raise InputError(
                f"the task file {path} {what}",
                "give the path of a JSON Lines file, or a name that `overt tasks` lists",
            )
        self.name = re.sub(r"(?<=.)(\.(jsonl|ndjson|json|txt))?(\.gz)?$", "", self._path.name)
        self.spec = str(self._path.absolute())
        self.description = f"The problems of {path}"

    def problems(self) -> Sequence[Problem]:
        return self._problems

    def data_sha256(self) -> str:
        return sha256_of(self._path)

    def program(self, problem: Problem, code: str) -> Program:
        program = super().program(problem, code)
        if _defines_check(parse(problem.data["test"]) or []):
            return program
        return replace(program, tests=problem.data["test"])

    @cached_property
    def _problems(self) -> tuple[Problem, ...]:
        places: dict[str, str] = {}
        problems = []
        for place, row in self._rows():
            if fault := _fault_in(row):
                raise InputError(f"{self._path}, {place}: {fault[0]}", fault[1])
            problem = Problem(str(row["task_id"]), row)
            if places.setdefault(problem.id, place) != place:
                raise InputError(
                    f"{self._path}, {place}: the task_id {problem.id} is already that of "
                    f"{places[problem.id]}",
                    "give each problem an id of its own",
                )
            problems.append(problem)
        if not problems:
            raise InputError(f"{self._path} holds no problems", _FORMAT)
        return tuple(problems)

    def _rows(self) -> Iterator[tuple[str, Any]]:
        """Each row with its line or item number, from JSON Lines or from one JSON array."""
        with open_text(self._path) as stream:
            is_array = stream.read(4096).lstrip().startswith("[")
        if is_array:
            return ((f"item {n}", row) for n, row in enumerate(read_json(self._path), start=1))
        return ((f"line {n}", row) for n, row in read_json_records(self._path))


def _fault_in(row: Any) -> tuple[str, str] | None:
    """What is wrong with a row and how to fix it, or None if it is valid."""
    if not isinstance(row, dict):
        return "a problem must be a JSON object", _FORMAT
    if missing := [field for field in _FIELDS if row.get(field) in (None, "")]:
        is_sample = "completion" in row or "solution" in row
        fix = f"this looks like a file of samples, not of problems: {_FORMAT}"
        return f"{', '.join(missing)} missing or empty", fix if is_sample else _FORMAT
    if type(row["task_id"]) not in (str, int):
        return "task_id must be text or a whole number", 'write it like "mine/0"'
    for field in (*_FIELDS[1:], "canonical_solution"):
        if not isinstance(row.get(field), str | None):
            return f"{field} must be text", "join its lines into one string"
    call = parse(f"check({row['entry_point']})")
    if not call or len(call) > 1:
        return "entry_point is not a Python name", "give the name of the function to be written"
    return _fault_in_test(row["test"])


def _fault_in_test(test: str) -> tuple[str, str] | None:
    """Refuse a test with a syntax error or with no check: it would fail or pass every answer."""
    statements = parse(test)
    if statements is None:
        return "test is not valid Python", "run it by itself to see the syntax error"
    top_level = (s.node for s in statements if not s.is_definition)
    asserts = any(isinstance(part, ast.Assert) for node in top_level for part in ast.walk(node))
    if not asserts and not _defines_check(statements):
        return "test checks nothing", "define check(candidate) in it, or write assert statements"
    return None


def _defines_check(statements: list[Statement]) -> bool:
    return any(s.is_function and "check" in s.binds for s in statements)
