"""Turns a program's cases of input and output into the tests that a task's row would have."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from overt.errors import InputError
from overt.records import Program
from overt.tasks.own_file.cases import call_asserts, listed_cases, named_function, script_cases
from overt.tasks.own_file.task import script_program

_FORM = 'pass cases=[{"input": ..., "output": ...}], or a list of such pairs'


def with_cases_as_tests(program: Program) -> Program:
    """Return the program with tests in place of its cases. A built-in task's own cases stay."""
    is_listed = isinstance(program.cases, list | tuple | Mapping)
    if program.cases is None or (program.tests and not is_listed):
        return program
    if program.tests:
        raise InputError("it has both tests and cases", "make a program for each")
    if program.language != "python":
        raise InputError(f"cases need Python, and it is in {program.language}", "write tests")
    if not (is_listed and program.cases):
        raise InputError("cases is empty, or no list", _FORM)
    given = dict(program.cases) if isinstance(program.cases, Mapping) else list(program.cases)
    cases = [_as_mapping(case) for case in listed_cases(given)]
    if function := program.entry_point or named_function({}, given):
        tests = call_asserts(list(map(_as_call, cases)), function)
        return replace(program, tests=tests, entry_point=function, cases=None)
    script = script_program(program.code, script_cases(cases))
    return replace(script, setup=f"{script.setup}\n{program.setup}", files=program.files)


def _as_mapping(case: object) -> dict[str, Any]:
    if isinstance(case, list | tuple) and len(case) == 2:
        return {"input": case[0], "output": case[1]}
    if not isinstance(case, Mapping):
        raise InputError(f"the case {case!r:.60} is no input with its output", _FORM)
    return dict(case)


def _as_call(case: dict[str, Any]) -> dict[str, Any]:
    """Write a case as a file would hold it, since results are compared as JSON values."""
    if isinstance(arguments := case.get("input"), tuple):
        case["input"] = list(arguments)
    try:
        return {k: v if k == "input" else json.loads(json.dumps(v)) for k, v in case.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"a case's output is no JSON value: {error}", "write asserts") from None
