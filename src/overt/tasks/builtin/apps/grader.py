"""Grades an answer by cases, for APPS and users' own files. This source runs in the sandbox.

Unlike APPS's own script, it keeps the order of the output and compares whole numbers
exactly: that script accepts the right lines in any order, and 1000001 for 1000000.
"""

import json
import math
import re
import sys
from collections.abc import Callable
from typing import Any

# The sandbox defines this for all tests. It is declared here for mypy.
# ruff: noqa: F821
_check_cases: Callable[..., None]

_WHOLE_NUMBER = re.compile(r"[+-]?\d+")


def grade_script(run: Callable[[str], str], cases: str, stop_at_first: bool = True) -> None:
    """Give each input to the program on standard input, and compare what it prints."""
    texts = [(_as_text(stdin), _as_text(wanted)) for stdin, wanted in _cases(cases)]
    _check_cases(texts, run, _same_output, stop_at_first)


def grade_calls(function: Callable[..., Any], cases: str) -> None:
    """Call the function with each input, and compare what it returns."""
    _check_cases(
        _cases(cases), lambda arguments: function(*map(_with_number_keys, arguments)), _same_value
    )


def _cases(cases: str) -> list[tuple[Any, Any]]:
    # Contests predate Python's limit on an integer's digits. This lifts it for the answer too.
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    table = json.loads(cases)
    return list(zip(table["inputs"], table["outputs"], strict=False))


def _same_value(returned: Any, wanted: Any) -> bool:
    # Some sources wrap each expected value in a list.
    accepted = [wanted, *wanted] if isinstance(wanted, list) and len(wanted) == 1 else [wanted]
    return _as_json(returned) in accepted


def _as_text(value: Any) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _same_output(printed: str, wanted: str) -> bool:
    """Whether both have the same words on the same lines, ignoring spacing and blank lines."""
    left, right = (
        [line.split() for line in t.splitlines() if line.strip()] for t in (printed, wanted)
    )
    return list(map(len, left)) == list(map(len, right)) and all(
        map(_same_word, printed.split(), wanted.split())
    )


def _same_word(word: str, wanted: str) -> bool:
    if word == wanted:
        return True
    try:
        if _WHOLE_NUMBER.fullmatch(wanted):
            return not _WHOLE_NUMBER.fullmatch(word) and abs(float(word) - int(wanted)) < 1e-6
        return math.isclose(float(word), float(wanted), rel_tol=1e-5, abs_tol=1e-8)
    except (ValueError, OverflowError):
        return False


def _with_number_keys(argument: Any) -> Any:
    """Restore the integer keys of a dict argument, which JSON stored as strings."""
    if isinstance(argument, dict) and all(map(_WHOLE_NUMBER.fullmatch, argument)):
        return {int(key): value for key, value in argument.items()}
    return argument


def _as_json(value: Any) -> Any:
    """A result as the benchmark would have stored it: lists for tuples, and text for keys."""
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(k) if type(k) is int else k: _as_json(item) for k, item in value.items()}
    return value
