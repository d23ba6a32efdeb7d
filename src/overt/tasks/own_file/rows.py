"""Reads one row of a user's benchmark: checks it, and turns its tests into one script."""

import ast
import builtins
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from overt.errors import InputError
from overt.tasks.cells import is_empty
from overt.tasks.extraction.python_source import Statement, join, parse, salvage
from overt.tasks.own_file.cases import (
    TEST_FORMS,
    are_calls,
    call_asserts,
    named_function,
    script_cases,
)
from overt.tasks.own_file.columns import SETUP_FIELDS
from overt.tasks.own_file.mending import able_to_fail
from overt.tasks.own_file.row_files import Files, is_test_file, read_files

FORMAT = "each row needs a prompt and a test; column_map says if their columns have other names"

_HELPERS = ("call_each", "report_answer", "report_base", "run_script")
"""The names that the sandbox gives to all tests, beside the built-in ones."""
_STARTS_AS_CODE = re.compile(
    r"(\s*#.*\n)*\s*((async +)?def +\w+ *\(|class +\w+ *[(:]|import +[\w.]+( +as +\w+)? *[\n,;]"
    r"|from +[\w.]+ +import |@\w|\"\"\"|'''|\w+ *= )"
)
_STARTS_AS_JSON = re.compile(r"""\s*(\[\s*)?[\[{]\s*["'\u201c]""")
_CHECKS = re.compile(r"\b_?(assert|raise|exit|testmod|fail|warns)|\.assert|_assert")


@dataclass(frozen=True)
class OwnRow:
    prompt: str
    entry_point: str | None
    """An expression for what the tests call."""
    tests: str
    """One script. Empty if there are `cases`, or if all tests are in `files`."""
    cases: dict[str, list[str]] | None
    """The `inputs` and `outputs` of a program that reads standard input."""
    files: Files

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
        tests = "\n".join([self.tests, *(text for path, text in self.files if is_test_file(path))])
        statements = parse(tests) or []
        own = [s for s in statements if getattr(s.node, "module", "") != "solution"]
        free = {name for s in own for name in s.reads}.difference(*(s.binds for s in own))
        words = dict.fromkeys(re.findall(r"\w+", tests))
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


def check_filled(row: Mapping[str, Any], test: Any) -> None:
    """Refuse a row that lacks a prompt or tests. This is quick, as it parses nothing."""
    required = {"prompt": row.get("prompt"), "test": row.get("files") if test is None else test}
    if missing := [field for field, value in required.items() if is_empty(value)]:
        is_sample = "completion" in row
        fix = f"this looks like a file of samples, not of problems: {FORMAT}"
        raise InputError(f"{', '.join(missing)} missing or empty", fix if is_sample else FORMAT)


def has_tests(row: Mapping[str, Any], test: Any) -> bool:
    """Whether the row has a `test`, or a file of tests."""
    return test is not None or any(is_test_file(path) for path, _ in _files(row))


def read_row(row: Mapping[str, Any], test: Any) -> OwnRow:
    """Raise an `InputError` that says what is wrong with the row and how to fix it, if anything."""
    if not has_tests(row, test):
        raise InputError("test missing or empty", "add one, or a file test_NAME.py to files")
    for field in ("entry_point", "canonical_solution"):
        if not isinstance(row.get(field), str | None):
            raise InputError(f"{field} must be text", "join its lines into one string")
    prompt, files = _prompt_text(row["prompt"]), _files(row)
    entry_point = (row.get("entry_point") or "").strip() or None
    if entry_point and len(parse(f"check({entry_point})") or []) != 1:
        raise InputError(
            "entry_point is not a Python name", "give the name of the function to be written"
        )
    if isinstance(test, dict) or (isinstance(test, list) and isinstance(test[0], dict)):
        function = named_function(row, test)
        if not (function or are_calls(test)):
            return OwnRow(prompt, entry_point, "", script_cases(test), files)
        starter = f"{prompt}{row.get('starter_code')}"
        function = _callee(function or entry_point or _last_function(prompt), starter)
        return OwnRow(prompt, function, call_asserts(test, function), None, files)
    parts = {field: row.get(field) for field in SETUP_FIELDS} | {"test": test}
    script = "\n".join(_script(part, field) for field, part in parts.items() if not is_empty(part))
    script = _runnable(script, entry_point or _last_function(prompt), files)
    for path, text in files:
        if is_test_file(path):
            _check_test_file(path, text, prompt)
    return OwnRow(prompt, entry_point, script, None, files)


def _check_test_file(path: str, text: str, prompt: str) -> None:
    """Refuse a file that would fail every answer. Unlike `test`, it gets no name unless it asks."""
    statements = parse(text.removeprefix("\ufeff"))
    if statements is None:
        raise InputError(f"{path} is not valid Python", "run it to see the syntax error")
    if any("*" in statement.binds for statement in statements):
        return
    asked = dict.fromkeys(re.findall(r"\w+", prompt))
    unbound = _unbound_names(ast.Module([statement.node for statement in statements], []))
    if name := next((n for n in asked if n in unbound and not _is_predefined(n)), None):
        raise InputError(
            f"{path} uses {name} without importing it", f"add: from solution import {name}"
        )


def _unbound_names(tree: ast.Module) -> set[str]:
    """The names that `tree` reads, and binds in no scope."""
    read, bound = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        else:  # A definition, a parameter, an import, a handler or a pattern.
            names = (getattr(node, field, None) for field in ("name", "asname", "arg", "rest"))
            bound.update(name.partition(".")[0] for name in names if isinstance(name, str))
    return read - bound


def _prompt_text(prompt: Any) -> str:
    """Return the prompt, or the last user message if it is a conversation."""
    if isinstance(prompt, list) and all(isinstance(message, Mapping) for message in prompt):
        prompt = next((m.get("content") for m in reversed(prompt) if m.get("role") == "user"), None)
    if isinstance(prompt, list) and prompt and all(isinstance(part, Mapping) for part in prompt):
        prompt = "".join(part.get("text") or "" for part in prompt)
    if not isinstance(prompt, str):
        raise InputError(
            "prompt must be text, or a conversation with a user's message",
            "join its lines into one string",
        )
    return prompt


def _files(row: Mapping[str, Any]) -> Files:
    value = row.get("files")
    return () if value is None or value == "" else read_files(value)


def _is_predefined(name: str) -> bool:
    return hasattr(builtins, name) or name in _HELPERS


def _callee(name: str | None, starter: str) -> str:
    """What cases of calls call. LeetCode's problems ask for a method of `Solution`."""
    if not name or len(parse(f"check({name})") or []) != 1:
        raise InputError(
            "the cases of test are calls, but nothing names their function",
            "add entry_point, with the name of the function to be written",
        )
    in_class = "class Solution" in starter and "." not in name
    return f"Solution().{name}" if in_class else name


def _last_function(prompt: str) -> str | None:
    return next(reversed(re.findall(r"(?m)^(?:async +)?def +(\w+)", prompt)), None)


def _script(value: Any, field: str) -> str:
    if isinstance(value, str):
        if _STARTS_AS_JSON.match(value):
            raise InputError(f"{field} starts as JSON, but is not valid JSON", TEST_FORMS)
        return value if parse(value) is not None else textwrap.dedent(value)
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InputError(f"{field} is neither text nor a list of texts", TEST_FORMS)
    script = "\n".join(value)
    return script if parse(script) is not None else "\n".join(map(textwrap.dedent, value))


def _runnable(script: str, entry_point: str | None, files: Files) -> str:
    """Refuse tests that would fail or pass every answer, and call a `check` that nothing calls."""
    statements = parse(script)
    if statements is None:
        raise InputError("test is not valid Python", "run it by itself to see the syntax error")
    check = next((s for s in reversed(statements) if s.is_function and "check" in s.binds), None)
    if check and not any("check" in s.reads for s in statements if s is not check):
        script += f"\ncheck({_check_argument(check, entry_point)})"
    script = able_to_fail(script, entry_point)
    checks = check or _CHECKS.search(script) or any(map(_is_a_test, statements))
    if not (checks or any(_may_check(path, text, script) for path, text in files)):
        raise InputError(
            "test checks nothing",
            "write asserts, check(candidate), a unittest class or pytest functions",
        )
    return script


def _may_check(path: str, text: str, script: str) -> bool:
    """Whether the file holds tests, or is a module with checks that `script` names."""
    if is_test_file(path):
        return bool(re.search(r"\bdef test|\bimport\b.*\b[Tt]est", text))
    module = PurePosixPath(path).stem
    return path.endswith(".py") and module in script and bool(_CHECKS.search(text))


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
