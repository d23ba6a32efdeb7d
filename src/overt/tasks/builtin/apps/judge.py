"""How an APPS answer is judged. This source runs in the sandbox, beside the tests.

Unlike the benchmark's own script, it keeps the order of the output and compares whole numbers
exactly: that script accepts the right lines in any order, and 1000001 for 1000000.
"""

import json
import math
import re
import sys
from collections.abc import Callable
from typing import Any

_WHOLE_NUMBER = re.compile(r"[+-]?\d+")


def judge_script(run: Callable[[str], str], cases: str) -> None:
    """Give each input to the program on standard input, and compare what it prints."""
    for number, given, wanted in _cases(cases):
        printed = run(_as_text(given))
        if not _same_output(printed, _as_text(wanted)):
            raise _mismatch(number, given, wanted, printed)


def judge_calls(function: Callable[..., Any], cases: str) -> None:
    """Call the function with each input, and compare what it returns."""
    for number, given, wanted in _cases(cases):
        returned = function(*map(_with_number_keys, given))
        # Some sources wrap each expected value in a list.
        accepted = [wanted, *wanted] if isinstance(wanted, list) and len(wanted) == 1 else [wanted]
        if _as_json(returned) not in accepted:
            raise _mismatch(number, given, wanted, returned)


def _cases(cases: str) -> list[tuple[int, Any, Any]]:
    sys.set_int_max_str_digits(0)
    table = json.loads(cases)
    pairs = zip(table["inputs"], table["outputs"], strict=False)
    return [(number, given, wanted) for number, (given, wanted) in enumerate(pairs, start=1)]


def _mismatch(number: int, given: Any, wanted: Any, found: Any) -> AssertionError:
    return AssertionError(f"case {number}: {given!r:.200} gave {found!r:.200}, not {wanted!r:.200}")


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
