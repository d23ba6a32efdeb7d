"""Finds the tests that a prompt shows, so that they can be run without the hidden ones."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from overt.records import Problem, Program
from overt.tasks.extraction.python_source import parse, parse_expression
from overt.tasks.task import Task

NO_TESTS = "assert True"
"""The tests of a program that only loads its code."""

_LONGEST_LINE = 1000
_GIVES = re.compile(r"(?<=\))\s*(?:#\s*)?(?:={1,2}>|==?|->|➞|(?:should )?returns?)\s*")
_LABEL = re.compile(
    r"(?im)^[-#*` \t]*+(?:(?:sample|example) )?(input|output)(?: #?\d+)?(?:-{2,}|[:*` \t])*+"
)


class PicksShownTests(ABC):
    """A task whose prompts show their tests otherwise than as asserts and example calls."""

    @abstractmethod
    def shown_program(self, problem: Problem, code: str, prompt: str) -> Program | None:
        """Return `code` with the tests that `prompt` shows, or None if it is no program."""


def shown_program(task: Task, problem: Problem, code: str, prompt: str) -> Program | None:
    """Return Python `code` with only the tests that `prompt` shows. Its output becomes feedback."""
    if isinstance(task, PicksShownTests):
        return task.shown_program(problem, code, prompt)
    return shown_part(task, problem, code, prompt)


def shown_part(task: Task, problem: Problem, code: str, prompt: str) -> Program:
    """Return the whole program if `prompt` shows all its tests, else `code` with those it shows."""
    whole = task.program(problem, code)
    is_plain = whole.oracle is None and whole.code == code
    if is_plain and whole.tests.strip() in prompt and whole.setup.strip() in prompt:
        return whole
    return examples_program(code, prompt, task.entry_point(problem), whole.tests)


def examples_program(code: str, prompt: str, entry_point: str | None, tests: str) -> Program:
    """`code` with the asserts and example calls in `prompt`. Of `tests`, nothing else is taken."""
    lines = [line.strip().removesuffix('"""')[:_LONGEST_LINE] for line in prompt.splitlines()]
    own_lines = {line.strip() for line in tests.splitlines()}
    asserts = []
    for line, following in pairwise([*lines, ""]):
        line = line.removeprefix(">>>").strip("`*- ")
        calls = entry_point and re.search(rf"\b{re.escape(entry_point)}\s*\(", line)
        if line.startswith("assert"):
            asserts += [line] if (calls or line in own_lines) and parse(line) else []
        elif calls:
            asserts += _example(line[calls.start() :], following)
    imports = ["import math"] if any("math." in line for line in asserts) else []
    shown = "\n".join([*imports, *dict.fromkeys(asserts)])
    return Program(code, shown or NO_TESTS, entry_point=entry_point if asserts else None)


def syntax_check(code: str) -> Program:
    """For a script of whose cases none is shown: a program that compiles it, and never runs it."""
    return Program(code, NO_TESTS, script=True)


def _example(line: str, following: str) -> list[str]:
    """The assert for `f(1) => 2` and the like, or for `f(1)` with its value on the next line."""
    splits = [(line[: mark.start()], line[mark.end() :]) for mark in _GIVES.finditer(line)]
    for call, value in [*splits, (line, following)]:
        left, right = parse_expression(call), parse_expression(value.rstrip(".,"))
        if not (isinstance(left, ast.Call) and isinstance(left.func, ast.Name) and right):
            continue
        arguments = [*left.args, *(keyword.value for keyword in left.keywords)]
        # Prose rounds its floats, so a right answer might not equal them.
        rounded = any(isinstance(getattr(node, "value", 0), float) for node in ast.walk(right))
        if all(map(_is_literal, [*arguments, right])) and not rounded:
            return [f"assert {ast.unparse(left)} == {ast.unparse(right)}"]
    return []


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def shown_cases(cases: Mapping[str, Sequence[Any]], prompt: str) -> dict[str, list[Any]]:
    """Those `inputs` and `outputs` that `prompt` gives under the labels Input and Output."""
    examples = list(_labelled(prompt))
    shown = [
        (text, wanted)
        for text, wanted in zip(cases["inputs"], cases["outputs"], strict=False)
        if any(_words(text) == words and _words(wanted) in ends for words, ends in examples)
    ]
    return {"inputs": [case[0] for case in shown], "outputs": [case[1] for case in shown]}


def _labelled(prompt: str) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The words of each input, and what its output may be, as nothing marks where that ends."""
    parts = _LABEL.split(re.sub(r"```\w*", "", prompt))
    labelled = zip(map(str.lower, parts[1::2]), parts[2::2], strict=True)
    for (first, text), (second, wanted) in pairwise(labelled):
        if (first, second) == ("input", "output"):
            yield text.split(), list(accumulate(map(str.split, wanted.strip().splitlines())))


def _words(value: Any) -> list[str]:
    return (" ".join(map(str, value)) if isinstance(value, list) else str(value)).split()
