"""Reads samples stored as rows with an id, as human-eval, EvalPlus and SWE-bench write them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias, TypeVar, get_args

from overt.errors import InputError, some_of
from overt.records import Completion, Ending, FinishReason, Form, Problem
from overt.runs.formats.forms import real_form
from overt.runs.formats.layouts import ID_FIELDS, Records, is_null, plain_rows
from overt.runs.formats.predictions import is_prediction
from overt.runs.formats.verdicts import published_verdicts
from overt.settings.layers import show
from overt.tasks.builtin.livecodebench.task import is_left_out
from overt.tasks.builtin_task import benchmark_of, other_versions
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

Row: TypeAlias = Mapping[str, Any]
T = TypeVar("T", bound=AnyTask)

_REPLY_FIELDS = ("response", "responses", "output_list")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_CODE_FIELDS: dict[str, Form] = {
    "solution": "solution",
    "completion": "completion",
    "completions": "completion",
    "code_list": "solution",
}
_EXAMPLE = 'write each sample as {"task_id": "HumanEval/0", "completion": "    return 1"}'
_PATCH_EXAMPLE = 'write each prediction as {"instance_id": "...", "model_patch": "diff --git ..."}'


def read_rows(
    records: Records,
    label: str,
    tasks: Sequence[AnyTask],
    chat: bool,
    warn: Callable[[str], object],
) -> Iterator[tuple[Completion, str]]:
    """The samples of `records`, all numbered 0, each with its row's prompt.

    Raises at the end if any id belongs to no task.
    """
    unknown: dict[str, str] = {}
    notices: dict[str, None] = {}
    code_tasks = [task for task in tasks if isinstance(task, Task)]
    for where, row in plain_rows(records):
        place = f"{label}, {where}"
        if not isinstance(row, Mapping):
            example = _EXAMPLE if code_tasks else _PATCH_EXAMPLE
            raise InputError(f"{place}: {show(row)[:40]} is not a JSON object", example)
        if is_prediction(row) or not code_tasks:
            problem_id, patches = _patches(row, tasks, place)
            if not patches:
                unknown.setdefault(problem_id, where)
            yield from ((patch, "") for patch in patches)
            continue
        problem_id = _problem_id(row, place)
        has_replies = chat and not _holds_only_code(row)
        if chat and not has_replies:
            notices.setdefault("holds code_list without replies, so that is scored as code")
        texts, form = _texts(row, has_replies, place)
        owners = _owners(problem_id, _tasks_for(row, code_tasks, place), place)
        if not owners and not any(is_left_out(task, problem_id) for task in code_tasks):
            unknown.setdefault(problem_id, where)
        prompt, ending = row.get("prompt"), _finish_reason(row) if form == "reply" else None
        for task, problem in owners:
            reasonings = _reasonings(row, len(texts), place)
            verdicts = published_verdicts(row, task, len(texts), notices.setdefault)
            for text, reasoning, passed in zip(texts, reasonings, verdicts, strict=True):
                real = (
                    form
                    if "form" in row
                    else real_form(task, problem, text, form, notices.setdefault)
                )
                key = task.name, problem.id, 0
                sample = Completion(
                    *key, text, ending, form=real, reasoning=reasoning, published=passed
                )
                yield sample, prompt if isinstance(prompt, str) else ""
    if unknown:
        raise _unknown_ids(unknown, label, tasks)
    for notice in notices:
        warn(f"{label} {notice}")


def _patches(row: Row, tasks: Sequence[AnyTask], place: str) -> tuple[str, list[Completion]]:
    """The id of a prediction, and its sample for each task that has that instance."""
    names = " or ".join(task.name for task in tasks)
    if not is_prediction(row):
        is_instance = "problem_statement" in row
        raise InputError(
            f"{place}: {names} grades patches, and there is no model_patch among {_fields(row)}",
            "to grade the gold patches, pass --references" if is_instance else _PATCH_EXAMPLE,
        )
    graders = [task for task in tasks if isinstance(task, WorkspaceTask)]
    if not graders:
        raise InputError(
            f"{place} holds a patch, and {names} scores code",
            "pass --tasks with the set that it is for, such as swebench-verified",
        )
    problem_id = _problem_id(row, place, ("instance_id", "problem_id"), _PATCH_EXAMPLE)
    field = "model_patch" if "model_patch" in row else "text"
    patch = "" if is_null(row.get(field)) else row[field]
    if not isinstance(patch, str):
        raise InputError(
            f"{place}: {field} is {show(patch)[:40]}, which is not text", _PATCH_EXAMPLE
        )
    verdict = _first_field(row, ("resolved", "published") if field == "text" else ("resolved",))
    if verdict and row[verdict] not in (True, False):
        raise InputError(
            f"{place}: {verdict} is {show(row[verdict])[:40]}",
            "write true or false, or leave it out",
        )
    published = bool(row[verdict]) if verdict else None
    ending = row["ending"] if field == "text" and row.get("ending") in get_args(Ending) else None
    named = [task for task in graders if task.name == row.get("task")]
    return problem_id, [
        Completion(
            task.name, problem.id, 0, patch, form="patch", ending=ending, published=published
        )
        for task, problem in _owners(problem_id, named or graders, place)
    ]


def _tasks_for(row: Row, tasks: Sequence[Task], place: str) -> Sequence[Task]:
    """The tasks that a row may be for. MultiPL-E's ids are the same in all its languages."""
    if named := [task for task in tasks if task.name == row.get("task")]:
        return named
    if "completions" not in row or not isinstance(row.get("language"), str):
        return tasks
    language = row["language"].rpartition(".")[2].lower()  # Go's is "go_test.go".
    fitting = [
        task
        for task in tasks
        if not task.name.startswith("multiple-")
        or language in (task.name.rpartition("-")[2], task.language)
    ]
    if not fitting:
        raise InputError(
            f"{place}: the language is {show(row['language'])[:40]}, not {tasks[0].language}",
            "pass --tasks with the MultiPL-E task of that language",
        )
    return fitting


def _reasonings(row: Row, count: int, place: str) -> list[str | None]:
    """The reasoning that a row holds apart from each of its `count` texts."""
    field = next((f for f in _REASONING_FIELDS if isinstance(row.get(f), str | list)), None)
    if field is None:
        return [None] * count
    reasonings = row[field] if isinstance(row[field], list) else [row[field]] * count
    if len(reasonings) != count:
        raise InputError(
            f"{place}: {field} has {len(reasonings)} items for {count} samples",
            "give one for each sample, or one text",
        )
    return [text if isinstance(text, str) and text else None for text in reasonings]


def _finish_reason(row: Row) -> FinishReason | None:
    """How the row's reply ended, if it says so in OpenAI's words or in Overt's."""
    reason: FinishReason | None = row.get("finish_reason")
    return reason if reason in get_args(FinishReason) else None


def _problem_id(
    row: Row, place: str, fields: Sequence[str] = ID_FIELDS, example: str = _EXAMPLE
) -> str:
    field = _first_field(row, fields)
    if field is None:
        raise InputError(f"{place}: there is no {fields[0]} among {_fields(row)}", example)
    problem_id = row[field]
    # A table that went through pandas may hold its whole numbers as floats.
    if isinstance(problem_id, float) and problem_id.is_integer():
        problem_id = int(problem_id)
    if isinstance(problem_id, bool) or not isinstance(problem_id, str | Integral):
        raise InputError(f"{place}: {field} is {show(problem_id)[:40]}, which is no id", example)
    return str(problem_id)


def _holds_only_code(row: Row) -> bool:
    """LiveCodeBench's grader repeats the code under `output_list` if it was given no replies."""
    code, field = row.get("code_list"), _first_field(row, _REPLY_FIELDS)
    if not isinstance(code, list) or any("```" in str(text) for text in code):
        return False
    return field is None or (any(code) and isinstance(row[field], list) and row[field] == code)


def _texts(row: Row, chat: bool, place: str) -> tuple[list[str], Form]:
    """A row's texts and their form. A field that holds a list gives several samples."""
    forms: dict[str, Form] = dict(_CODE_FIELDS)
    if row.get("form") in get_args(Form):
        forms["text"] = row["form"]
    if chat:
        forms = dict.fromkeys([*_REPLY_FIELDS, *forms], "reply")
    field = _first_field(row, forms)
    if field is None:
        # A server gives no content for a reply that ran out while it was still reasoning.
        reasoned = any(row.get(f) and isinstance(row[f], str) for f in _REASONING_FIELDS)
        if chat and forms.keys() & row.keys() and reasoned:
            return [""], "reply"
        raise _no_text(row, forms, place)
    texts = list(row[field]) if isinstance(row[field], list | tuple) else [row[field]]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            f"{place}: {field} is {show(row[field])[:40]}, which is not text", _EXAMPLE
        )
    return texts, forms[field]


def _no_text(row: Row, fields: Iterable[str], place: str) -> InputError:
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


def _owners(problem_id: str, tasks: Sequence[T], place: str) -> list[tuple[T, Problem]]:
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


def _family(task: AnyTask, problem: Problem) -> str:
    """The benchmark that an id belongs to: `mbpp` for both MBPP's `11` and MBPP+'s `Mbpp/11`."""
    letters = re.match(r"[^\W\d_]+", problem.id)
    return (letters[0] if letters else benchmark_of(task)).casefold()


def _unknown_ids(lines: dict[str, str], label: str, tasks: Sequence[AnyTask]) -> InputError:
    named = [f"{show(key)[:60]} ({where})" for key, where in lines.items()]
    count = "an id that is" if len(lines) == 1 else f"{len(lines)} ids that are"
    fix = f"remove those rows, or check --tasks; its ids look like {tasks[0].problems()[0].id}"
    if versions := [spec for task in tasks for spec in other_versions(task)]:
        fix += f". The samples may be for another version: {', '.join(versions)}"
    names = " or ".join(task.name for task in tasks)
    return InputError(f"{label} has {count} not in {names}: {some_of(named)}", fix)


def _first_field(row: Row, fields: Iterable[str]) -> str | None:
    return next((field for field in fields if not is_null(row.get(field))), None)


def _fields(row: Row) -> str:
    return f"its fields ({', '.join(map(str, list(row)[:12])) or 'none'})"
