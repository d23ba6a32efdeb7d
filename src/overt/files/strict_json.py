"""JSON without second meanings: every mistake is refused with its line."""

import json
import re
from typing import Any

from overt.errors import InputError
from overt.files.limits import MAX_DEPTH

_LONGEST_WORD = len(r"\ud83d\ude00") + 1
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[][{}]', re.DOTALL)


class _RepeatedKeyError(Exception):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKeyError
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def parse_json(text: str, label: str, *, first_line: int = 1) -> Any:
    """The value of `text`, which starts on line `first_line` of the file `label`.

    A trailing comma, a repeated key and nesting past `MAX_DEPTH` are errors. `NaN` and `Infinity`
    pass, because Python writes them into models' files.
    """
    try:
        value = _DECODER.decode(text)
        if not too_deep(value):
            return value
        position, problem, fix = _structural_fault(text)
    except json.JSONDecodeError as error:
        position, problem, fix = _syntax_fault(text, error)
    except (_RepeatedKeyError, RecursionError):
        position, problem, fix = _structural_fault(text)
    except ValueError:
        position, problem, fix = 0, "a number has too many digits", "shorten it"
    line = first_line + text.count("\n", 0, position)
    raise InputError(f"{label}, line {line}: {problem}", fix)


def end_of_value(text: str, start: int) -> int | None:
    """Where the value at `start` ends; None if more text is needed to tell.

    For a broken value it is the end of `text`, and `parse_json` says what is wrong.
    """
    try:
        end = _DECODER.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        cut = error.msg.startswith("Unterminated") or len(text) - error.pos < _LONGEST_WORD
        return None if cut else len(text)
    except (_RepeatedKeyError, RecursionError, ValueError):
        return len(text)
    return end if end < len(text) else None


def too_deep(value: Any) -> bool:
    """Whether lists and objects are nested past `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return True


def _syntax_fault(text: str, error: json.JSONDecodeError) -> tuple[int, str, str]:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    if not text.strip():
        return 0, "there is no JSON here, only an empty file", "write {} for an empty object"
    # Python 3.13 points at a trailing comma, and earlier versions at the bracket after it.
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        comma = error.pos if rest.startswith(",") else len(before) - 1
        return comma, "a trailing comma, which JSON does not allow", "remove that comma"
    if not rest.strip() or error.msg.startswith("Unterminated"):
        return len(before), "the JSON is cut short", "complete it, or remove the broken part"
    fix = "correct the JSON there"
    if rest.startswith(("//", "/*", "#")):
        fix = "remove the comment; JSON has none"
    elif rest.startswith(("'", "\u201c")):
        fix = "write plain double quotes"
    elif rest.startswith(("True", "False", "None")):
        fix = "write true, false and null"
    reason = error.msg.removesuffix(" at")
    return error.pos, f"not valid JSON at {rest[:20]!r} ({reason})", fix


def _structural_fault(text: str) -> tuple[int, str, str]:
    """Find the repeated key or the deep nesting that the decoder met, as it tells no position."""
    open_keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[2]:
            key = json.loads(token[1])
            if key in open_keys[-1]:
                return token.start(), f"the key {token[1]} is repeated", "keep only one of them"
            open_keys[-1].add(key)
        elif token[0] in "[{":
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH:
                break
        elif not token[1]:
            open_keys.pop()
    problem = f"the JSON is nested more deeply than the limit of {MAX_DEPTH} levels"
    return token.start(), problem, "check that this is the right file"
