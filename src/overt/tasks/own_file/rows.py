"""Reads one row of a user's benchmark: checks it, and turns its tests into one script."""

import ast
import builtins
import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from overt.errors import InputError
from overt.tasks.extraction.python_source import Statement, join, parse, salvage
from overt.tasks.own_file.cases import (
    TEST_FORMS,
    are_calls,
    call_asserts,
    named_function,
    script_cases,
)
from overt.tasks.own_file.mending import able_to_fail

FORMAT = "each line needs task_id, prompt and test; entry_point and canonical_solution are optional"

_TEST_FIELDS = ("test", "tests", "test_list", "test_cases")
_SETUP_FIELDS = ("test_imports", "test_setup_code")
_HELPERS = ("call_each", "report_answer", "report_base", "run_script")
"""The names that the sandbox gives to all tests, beside the built-in ones."""
_STARTS_AS_CODE = re.compile(
    r"(\s*#.*\n)*\s*((async +)?def +\w+ *\(|class +\w+ *[(:]|import +[\w.]+( +as +\w+)? *[\n,;]"
    r"|from +[\w.]+ +import |@\w|\"\"\"|'''|\w+ *= )"
)
_CHECKS = re.compile(r"\b_?(assert|raise|exit|testmod|fail|warns)|\.assert|_assert")


@dataclass(frozen=True)
class OwnRow:
    prompt: str
    entry_point: str | None
    """An expression for what the tests call."""
    tests: str
    """One script. Empty if there are `cases`."""
    cases: dict[str, list[str]] | None
    """The `inputs` and `outputs` of a program that reads standard input."""

    @cached_property
    def is_prose(self) -> bool:
        statements = parse(self.prompt)
        if statements is None:
            return not _STARTS_AS_CODE.match(self.prompt)
        # A few words may happen to parse, as "Task: add" does.
        words = (ast.Expr, ast.AnnAssign)
        is_words = all(isinstance(s.node, words) for s in statements)
        return bool(statements) and is_words and not _STARTS_AS_CODE.match(self.prompt)

    @cached_property
    def continues(self) -> bool:
        """Whether the model continues code, and does not write a whole program."""
        if self.is_prose or self.cases:
            return False
        return bool(self.entry_point or _last_function(self.prompt))

    @cached_property
    def quoted_code(self) -> str:
        """The imports, classes and helpers that a prose prompt quotes."""
        quoted = (s for s in salvage(self.prompt) if s.is_import or s.is_definition)
        wanted = re.findall(r"\w+", self.entry_point or "")[:1]
        kept = (s for s in quoted if not s.is_stub and s.binds.isdisjoint(wanted))
        # Without an entry point, quoted code may be the very thing to repair.
        return join(kept) if wanted and not self.cases else ""

    @cached_property
    def needed_names(self) -> list[str]:
        """The names that the tests use and do not define, or take from `solution`, in order."""
        statements = parse(self.tests) or []
        own = [s for s in statements if getattr(s.node, "module", "") != "solution"]
        free = {name for s in own for name in s.reads}.difference(*(s.binds for s in own))
        words = dict.fromkeys(re.findall(r"\w+", self.tests))
        return [word for word in words if word in free and not _is_predefined(word)]

    def asked_builtin(self, code: str) -> str | None:
        """The built-in that `code` was asked to define anew, as `sum` in "Write sum(a, b)".

        The tests take no other built-in from the code. Prose asks for one by naming it, if the
        tests use nothing else that could be the answer.
        """
        for name in re.findall(r"(?m)^(?:def|class) +(\w+)", code):
            if _is_predefined(name) and re.search(rf"\b{name}\(", self.tests):
                is_named = not self.needed_names and re.search(rf"\b{name}\b", self.prompt)
                if is_named or name == _last_function(self.prompt):
                    return str(name)
        return None


def read_row(row: Any) -> OwnRow:
    """Raise an `InputError` that says what is wrong with the row and how to fix it, if anything."""
    if not isinstance(row, dict):
        raise InputError("a problem must be a JSON object", FORMAT)
    test = next((row[field] for field in _TEST_FIELDS if row.get(field)), None)
    required = {"task_id": row.get("task_id"), "prompt": row.get("prompt"), "test": test}
    if missing := [field for field, value in required.items() if value in (None, "")]:
        is_sample = "completion" in row or "solution" in row
        fix = f"this looks like a file of samples, not of problems: {FORMAT}"
        raise InputError(f"{', '.join(missing)} missing or empty", fix if is_sample else FORMAT)
    if type(row["task_id"]) not in (str, int):
        raise InputError("task_id must be text or a whole number", 'write it like "mine/0"')
    for field in ("prompt", "entry_point", "canonical_solution"):
        if not isinstance(row.get(field), str | None):
            raise InputError(f"{field} must be text", "join its lines into one string")
    prompt, entry_point = row["prompt"], row.get("entry_point") or None
    if entry_point and len(parse(f"check({entry_point})") or []) != 1:
        raise InputError(
            "entry_point is not a Python name", "give the name of the function to be written"
        )
    if isinstance(test, dict) or (isinstance(test, list) and isinstance(test[0], dict)):
        function = named_function(row, test)
        if not (function or are_calls(test)):
            return OwnRow(prompt, entry_point, "", script_cases(test))
        function = _callee(function or entry_point or _last_function(prompt), row)
        return OwnRow(prompt, function, call_asserts(test, function), None)
    setup = [_script(row[field], field) for field in _SETUP_FIELDS if row.get(field)]
    script = "\n".join([*setup, _script(test, "test")])
    return OwnRow(
        prompt, entry_point, _runnable(script, entry_point or _last_function(prompt)), None
    )


def _is_predefined(name: str) -> bool:
    return hasattr(builtins, name) or name in _HELPERS


def _callee(name: str | None, row: dict[str, Any]) -> str:
    """What cases of calls call. LeetCode's problems ask for a method of `Solution`."""
    if not name or len(parse(f"check({name})") or []) != 1:
        raise InputError(
            "the cases of test are calls, but nothing names their function",
            "add entry_point, with the name of the function to be written",
        )
    in_class = "class Solution" in f"{row['prompt']}{row.get('starter_code')}" and "." not in name
    return f"Solution().{name}" if in_class else name


def _last_function(prompt: str) -> str | None:
    return next(reversed(re.findall(r"(?m)^(?:async +)?def +(\w+)", prompt)), None)


def _script(value: Any, field: str) -> str:
    if isinstance(value, str):
        return value if parse(value) is not None else textwrap.dedent(value)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f"{field} is neither text nor a list of texts", TEST_FORMS)
    script = "\n".join(value)
    return script if parse(script) is not None else "\n".join(map(textwrap.dedent, value))


def _runnable(script: str, entry_point: str | None) -> str:
    """Refuse tests that would fail or pass every answer, and call a `check` that nothing calls."""
    statements = parse(script)
    if statements is None:
        raise InputError("test is not valid Python", "run it by itself to see the syntax error")
    check = next((s for s in reversed(statements) if s.is_function and "check" in s.binds), None)
    if check and not any("check" in s.reads for s in statements if s is not check):
        script += f"\ncheck({_check_argument(check, entry_point)})"
    script = able_to_fail(script, entry_point)
    if not (check or _CHECKS.search(script) or any(map(_is_a_test, statements))):
        raise InputError(
            "test checks nothing",
            "write asserts, check(candidate), a unittest class or pytest functions",
        )
    return script


def _is_a_test(statement: Statement) -> bool:
    return statement.is_definition and bool(re.search(r"\bdef test", statement.text))


def _check_argument(check: Statement, entry_point: str | None) -> str:
    parameters: ast.arguments = check.node.args  # type: ignore[attr-defined]
    count = len(parameters.posonlyargs) + len(parameters.args)
    needed = count - len(parameters.defaults)
    if needed > 1:
        raise InputError(f"check takes {needed} arguments, and nothing calls it", "call it in test")
    if needed and not entry_point:
        raise InputError(
            "check needs an entry_point", "give the name of the function to be written"
        )
    return (entry_point or "") if count or parameters.vararg else ""
