"""Finds the tests that a prompt shows, so that they can be run without the hidden ones."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from overt.records import Program
from overt.tasks.extraction.python_source import parse

NO_TESTS = "assert True"
"""The tests of a program that only loads its code."""

_LONGEST_LINE = 1000
_GIVES = re.compile(r"(?<=\))\s*(?:#\s*)?(?:={1,2}>|==?|->|➞|(?:should )?returns?)\s*")
_LABEL = re.compile(
    r"(?im)^[-#*` \t]*+(?:(?:sample|example) )?(input|output)(?: #?\d+)?(?:-{2,}|[:*` \t])*+"
)


def shown_part(whole: Program, code: str, prompt: str, entry_point: str | None) -> Program:
    """`whole` if `prompt` shows all of its tests, and else `code` with those that it does show."""
    is_plain = type(whole) is Program and whole.oracle is None and whole.code == code
    if is_plain and whole.tests.strip() in prompt and whole.setup.strip() in prompt:
        return whole
    return examples_program(code, prompt, entry_point, whole.tests)


def examples_program(code: str, prompt: str, entry_point: str | None, tests: str) -> Program:
    """`code` with the asserts and example calls in `prompt`. Of `tests`, nothing else is taken."""
    lines = [line.strip().removesuffix('"""')[:_LONGEST_LINE] for line in prompt.splitlines()]
    own_lines = {line.strip() for line in tests.splitlines()}
    found = []
    for line, following in pairwise([*lines, ""]):
        line = line.removeprefix(">>>").strip("`*- ")
        calls = entry_point and re.search(rf"\b{re.escape(entry_point)}\s*\(", line)
        if line.startswith("assert"):
            found += [line] if (calls or line in own_lines) and parse(line) else []
        elif calls:
            found += _example(line[calls.start() :], following)
    imports = ["import math"] if any("math." in line for line in found) else []
    shown = "\n".join([*imports, *dict.fromkeys(found)])
    return Program(code, shown or NO_TESTS, entry_point=entry_point if found else None)


def syntax_check(code: str) -> Program:
    """For a script of whose cases none is shown: a program that compiles it, and never runs it."""
    return Program(code, NO_TESTS, script=True)


def _example(line: str, following: str) -> list[str]:
    """The assert for `f(1) => 2` and the like, or for `f(1)` with its value on the next line."""
    splits = [(line[: mark.start()], line[mark.end() :]) for mark in _GIVES.finditer(line)]
    for call, value in [*splits, (line, following)]:
        left, right = _expression(call), _expression(value.rstrip(".,"))
        if not (isinstance(left, ast.Call) and isinstance(left.func, ast.Name) and right):
            continue
        arguments = [*left.args, *(keyword.value for keyword in left.keywords)]
        # Prose rounds its floats, so a right answer might not equal them.
        rounded = any(isinstance(getattr(node, "value", 0), float) for node in ast.walk(right))
        if all(map(_is_literal, [*arguments, right])) and not rounded:
            return [f"assert {ast.unparse(left)} == {ast.unparse(right)}"]
    return []


def _expression(text: str) -> ast.expr | None:
    nodes = [statement.node for statement in parse(text) or ()]
    return nodes[0].value if len(nodes) == 1 and isinstance(nodes[0], ast.Expr) else None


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
        (given, wanted)
        for given, wanted in zip(cases["inputs"], cases["outputs"], strict=False)
        if any(_words(given) == words and _words(wanted) in ends for words, ends in examples)
    ]
    return {"inputs": [case[0] for case in shown], "outputs": [case[1] for case in shown]}


def _labelled(prompt: str) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The words of each input, and what its output may be, as nothing marks where that ends."""
    parts = _LABEL.split(re.sub(r"```\w*", "", prompt))
    labelled = zip(map(str.lower, parts[1::2]), parts[2::2], strict=True)
    for (first, given), (second, wanted) in pairwise(labelled):
        if (first, second) == ("input", "output"):
            yield given.split(), list(accumulate(map(str.split, wanted.strip().splitlines())))


def _words(value: Any) -> list[str]:
    return (" ".join(map(str, value)) if isinstance(value, list) else str(value)).split()
