"""Reads and checks a file of instances in SWE-bench's format."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from overt.errors import InputError, suggestion
from overt.files import read_json_records
from overt.records import Problem
from overt.settings.layers import show
from overt.tasks.builtin.swebench.grader import parser_names
from overt.tasks.tables import BadRows, is_parquet, read_parquet

_TEXTS = ("instance_id", "image", "eval_script", "log_parser", "problem_statement")
_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
_OPTIONAL_TEXTS = ("repo", "base_commit", "patch", "test_patch")
_EVAL_TYPES = ("pass_and_fail", "fail_only")

FORMAT = (
    f"each row needs {', '.join(_TEXTS + _LISTS)}, as in the data sets of SWE-bench's version 5"
)


def holds_instances(first_row: object) -> bool:
    """Whether a file that starts with this row is in SWE-bench's format."""
    columns = set(first_row) if isinstance(first_row, dict) else set()
    has_others = not columns.isdisjoint(("image", "eval_script", *_LISTS))
    return "instance_id" in columns and has_others and not {"task_id", "prompt"} <= columns


def read_instances(path: Path, fix: str = FORMAT) -> tuple[Problem, ...]:
    """Return the file's instances, or raise one error that names every fault, with `fix`."""
    parsers = parser_names()
    problems: dict[str, Problem] = {}
    bad_rows = BadRows(path)
    for place, row in _records(path):
        if not isinstance(row, dict):
            bad_rows.add(place, "not a JSON object", fix)
            continue
        row = _normalised(row)
        problem = Problem(str(row.get("instance_id")), row)
        faults = list(_faults(row, parsers))
        if row.get("instance_id") and problems.setdefault(problem.id, problem) is not problem:
            faults.append(f"the instance_id {show(problem.id)[:80]} is repeated")
        for fault in faults:
            bad_rows.add(place, fault, fix)
    bad_rows.raise_any()
    if not problems:
        raise InputError(f"{path} holds no instances", fix)
    return tuple(problems.values())


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    if is_parquet(path):
        rows = read_parquet(path, "swebench")
    else:
        rows = (row for _, row in read_json_records(path))
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _normalised(row: dict[str, Any]) -> dict[str, Any]:
    """Decode the columns that may be JSON strings, and fill in those that may be left out."""
    row = row | {
        "repo": row.get("repo") or "",
        "version": str(row.get("version") or ""),
        "eval_type": row.get("eval_type") or _EVAL_TYPES[0],
    }
    for column in (*_LISTS, "image_assets"):
        if isinstance(row.get(column), str):
            with suppress(ValueError, RecursionError):
                row[column] = json.loads(row[column])
    return row


def _faults(row: dict[str, Any], parsers: Sequence[str]) -> Iterator[str]:
    if missing := [column for column in _TEXTS + _LISTS if row.get(column) in (None, "")]:
        yield f"{', '.join(missing)} missing or empty"
    for column in _TEXTS + _OPTIONAL_TEXTS:
        if not isinstance(row.get(column), str | None):
            yield f"{column} is not text"
    for column in (column for column in _LISTS if column not in missing):
        tests = row[column]
        if not (isinstance(tests, list) and all(isinstance(test, str) for test in tests)):
            yield f"{column} is not a list of tests' names"
    if isinstance(parser := row.get("log_parser"), str) and parser and parser not in parsers:
        guess = suggestion(parser, parsers) or "parse_log_pytest"
        yield f"log_parser is {show(parser)[:60]}, not one of swebench's, such as {guess}"
    if row["eval_type"] not in _EVAL_TYPES:
        yield f"eval_type is {show(row['eval_type'])[:60]}, not {' or '.join(_EVAL_TYPES)}"
    assets = row.get("image_assets")
    if isinstance(assets, dict) and (assets.get("patch") or assets.get("test_patch")):
        yield "its tests need the files of image_assets, which Overt does not download"
