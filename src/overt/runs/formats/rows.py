"""Reads samples stored as rows with a problem id, as human-eval and EvalPlus write them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, get_args

from overt.errors import InputError
from overt.records import Form, Problem
from overt.settings.layers import show
from overt.tasks.task import Task

Records: TypeAlias = Iterable[tuple[int, Any]]
"""JSON values, each with the line on which it starts."""
Sample: TypeAlias = tuple[Task, Problem, str, Form]

_ID_FIELDS = ("task_id", "problem_id", "name", "id")
_REPLY_FIELDS = ("response", "responses")
_CODE_FIELDS: dict[str, Form] = {
    "solution": "solution",
    "completion": "completion",
    "completions": "completion",
}
_EXAMPLE = 'write each sample as {"task_id": "HumanEval/0", "completion": "    return 1"}'
_IDS_NAMED = 10


def read_rows(records: Records, label: str, tasks: Sequence[Task], chat: bool) -> Iterator[Sample]:
    """The samples of `records`. Raises at the end if any id belongs to no task."""
    unknown: dict[str, int] = {}
    for line, row in _rows(records):
        place = f"{label}, line {line}"
        if not isinstance(row, dict):
            raise InputError(f"{place}: {show(row)[:40]} is not a JSON object", _EXAMPLE)
        problem_id = _problem_id(row, place)
        texts, form = _texts(row, chat, place)
        named = [task for task in tasks if task.name == row.get("task")]
        owners = _owners(problem_id, named or tasks, place)
        if not owners:
            unknown.setdefault(problem_id, line)
        yield from ((task, problem, text, form) for task, problem in owners for text in texts)
    if unknown:
        raise _unknown_ids(unknown, label, tasks)


def _rows(records: Records) -> Records:
    """Yield the rows, unpacking EvalPlus's results: one object with the rows under `eval`."""
    for line, record in records:
        results = record.get("eval") if isinstance(record, dict) and "hash" in record else None
        if isinstance(results, dict) and all(isinstance(rows, list) for rows in results.values()):
            yield from ((line, row) for rows in results.values() for row in rows)
        else:
            yield line, record


def _problem_id(row: dict[str, Any], place: str) -> str:
    field = _first_field(row, _ID_FIELDS)
    if field is None:
        raise InputError(f"{place}: there is no task_id among {_fields(row)}", _EXAMPLE)
    given = row[field]
    # A table that went through pandas may hold its whole numbers as floats.
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if isinstance(given, bool) or not isinstance(given, str | int):
        raise InputError(f"{place}: {field} is {show(given)[:40]}, which is no id", _EXAMPLE)
    return str(given)


def _texts(row: dict[str, Any], chat: bool, place: str) -> tuple[list[str], Form]:
    """A row's texts and their form. A field that holds a list gives several samples."""
    forms: dict[str, Form] = dict(_CODE_FIELDS)
    if row.get("form") in get_args(Form):
        forms["text"] = row["form"]
    if chat:
        forms = dict.fromkeys([*_REPLY_FIELDS, *forms], "reply")
    field = _first_field(row, forms)
    if field is None:
        raise _no_text(row, forms, place)
    texts = row[field] if isinstance(row[field], list) else [row[field]]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            f"{place}: {field} is {show(row[field])[:40]}, which is not text", _EXAMPLE
        )
    return texts, forms[field]


def _no_text(row: dict[str, Any], fields: Iterable[str], place: str) -> InputError:
    if null := next((field for field in fields if field in row), None):
        return InputError(
            f"{place}: {null} is null",
            'generate that sample again; or write "" to have it count as a wrong answer',
        )
    reply = _first_field(row, _REPLY_FIELDS)
    return InputError(
        f"{place}: there is no completion and no solution among {_fields(row)}",
        f"pass --chat to score the replies in {reply}" if reply else _EXAMPLE,
    )


def _owners(problem_id: str, tasks: Sequence[Task], place: str) -> list[tuple[Task, Problem]]:
    """The tasks that have the problem. Raises if a bare number fits different benchmarks."""
    owners = [(task, problem) for task in tasks if (problem := task.find(problem_id))]
    if len(owners) < 2 or not problem_id.strip().isdigit():
        return owners
    exact = [owner for owner in owners if owner[1].id == problem_id]
    families = {_family(*owner) for owner in exact or owners}
    if len(families) > 1:
        raise InputError(
            f"{place}: the id {problem_id} could be a problem of "
            + " or ".join(task.name for task, _ in owners),
            "score one task at a time, or write whole ids, such as HumanEval/2",
        )
    return [owner for owner in owners if _family(*owner) in families]


def _family(task: Task, problem: Problem) -> str:
    """The benchmark that an id belongs to: `mbpp` for both MBPP's `11` and MBPP+'s `Mbpp/11`."""
    letters = re.match(r"[^\W\d_]+", problem.id)
    return (letters[0] if letters else task.benchmark or task.name).casefold()


def _unknown_ids(lines: dict[str, int], label: str, tasks: Sequence[Task]) -> InputError:
    named = [f"{show(given)[:60]} (line {line})" for given, line in lines.items()][:_IDS_NAMED]
    rest = f", and {len(lines) - len(named)} more" if len(lines) > len(named) else ""
    count = "an id that is" if len(lines) == 1 else f"{len(lines)} ids that are"
    fix = f"remove those rows, or check --tasks; its ids look like {tasks[0].problems()[0].id}"
    versions = [
        f"{task.name}@{version}"
        for task in tasks
        for version in task.data_versions()
        if version != task.data_version
    ]
    if versions:
        fix += f". The samples may be for another version: {', '.join(versions)}"
    names = " or ".join(task.name for task in tasks)
    return InputError(f"{label} has {count} not in {names}: {', '.join(named)}{rest}", fix)


def _first_field(row: dict[str, Any], fields: Iterable[str]) -> str | None:
    return next((field for field in fields if row.get(field) is not None), None)


def _fields(row: dict[str, Any]) -> str:
    return f"its fields ({', '.join(list(row)[:12]) or 'none'})"
