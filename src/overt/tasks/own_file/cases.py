"""Reads a user's cases of input and output: for a program's standard input, or for a function."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from overt.errors import InputError

TEST_FORMS = 'write it as text, a list of asserts, or a list of {"input": ..., "output": ...}'

_INPUT_KEYS, _OUTPUT_KEYS = ("input", "stdin"), ("output", "stdout", "expected_output", "expected")
_AS_JSON = """
def _as_json(value):
    if isinstance(value, (list, tuple)):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    return value
"""


def listed_cases(test: Any) -> list[Any]:
    """The cases of `test`, which may hold them as a list of inputs and one of outputs."""
    if _is_by_column(test):
        test = {"inputs": test["input"], "outputs": test.get("output")}
    if not (isinstance(test, dict) and test.get("inputs") is not None):
        return test if isinstance(test, list) else [test]
    inputs, outputs = test["inputs"], test.get("outputs", ())
    are_lists = isinstance(inputs, list) and isinstance(outputs, list)
    if not (are_lists and inputs and len(inputs) == len(outputs)):
        raise InputError("test needs as many outputs as inputs, and at least one", TEST_FORMS)
    return [{"input": i, "output": o} for i, o in zip(inputs, outputs, strict=True)]


def _is_by_column(test: Any) -> bool:
    """Whether `input` lists whole inputs, as in CodeContests, and not the lines of one."""
    inputs = test.get("input") if isinstance(test, dict) else None
    if not isinstance(inputs, list) or test.get("fn_name") or test.get("func_name"):
        return False
    return any(isinstance(text, str) and text.endswith("\n") for text in inputs)


def named_function(row: Mapping[str, Any], test: Any) -> str | None:
    """The function that the cases call, as APPS or LiveCodeBench names it."""
    metadata = row.get("metadata")
    with suppress(ValueError):
        metadata = json.loads(metadata) if isinstance(metadata, str) else metadata
    places = (place for place in (test, row, metadata, *listed_cases(test)) if type(place) is dict)
    names = (place.get(key) for place in places for key in ("fn_name", "func_name"))
    return next((name for name in names if name and isinstance(name, str)), None)


def are_calls(test: Any) -> bool:
    return any(type(c) is dict and c.get("testtype") == "functional" for c in listed_cases(test))


def script_cases(test: Any) -> dict[str, list[str]]:
    numbered = list(enumerate(listed_cases(test), start=1))
    return {
        "inputs": [_case_text(number, case, _INPUT_KEYS) for number, case in numbered],
        "outputs": [_case_text(number, case, _OUTPUT_KEYS) for number, case in numbered],
    }


def call_asserts(test: Any, function: str) -> str:
    """An assert for each case. Its input lists the arguments, or has one as JSON on each line."""
    lines, is_of_apps = [_AS_JSON], isinstance(test, dict) and test.get("inputs") is not None
    for number, case in enumerate(listed_cases(test), start=1):
        try:
            inputs, wanted = (_field(case, keys) for keys in (_INPUT_KEYS, _OUTPUT_KEYS))
            if isinstance(inputs, str):
                inputs = [json.loads(line) for line in inputs.strip().split("\n")]
                accepted = [json.loads(wanted) if isinstance(wanted, str) else wanted]
            elif is_of_apps and type(wanted) is list and len(wanted) == 1:
                accepted = [wanted, *wanted]  # APPS wraps some of its expected values in a list.
            else:
                accepted = [wanted]
        except (ValueError, LookupError) as error:
            raise InputError(
                f"case {number} of test is a call of {function}, but cannot be read: {error}",
                "give its input as a list of arguments, or as text with a JSON value on each line",
            ) from None
        arguments = ", ".join(map(repr, inputs if isinstance(inputs, list) else [inputs]))
        expected = f"in {accepted!r}" if len(accepted) > 1 else f"== {accepted[0]!r}"
        lines.append(f"assert _as_json({function}({arguments})) {expected}")
    script = "\n".join(lines)
    return f"from math import inf, nan\n{script}" if re.search(r"\b(inf|nan)\b", script) else script


def _field(case: Any, keys: tuple[str, ...]) -> Any:
    """Return the first of `keys` that is filled. Arrow gives a case the keys of all others."""
    if not (values := [case[key] for key in keys if type(case) is dict and key in case]):
        raise LookupError(f"it has no {keys[0]}")
    return next((value for value in values if value is not None), None)


def _case_text(number: int, case: Any, keys: tuple[str, ...]) -> str:
    value = None
    with suppress(LookupError):
        value = _field(case, keys)
    lines = value if isinstance(value, list) and all(type(v) is str for v in value) else [value]
    if not all(type(line) in (str, int, float) for line in lines):
        raise InputError(
            f"case {number} of test has no text as its {keys[0]}",
            f"a case is standard input and output, unless fn_name names a function; {TEST_FORMS}",
        )
    return "\n".join(map(str, lines)).replace("\r\n", "\n")
