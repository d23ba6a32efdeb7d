"""Reads and checks a file of instances in SWE-bench's format."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from overt.errors import InputError, require_extra, some_of, suggestion
from overt.files import read_json_records
from overt.records import Problem
from overt.settings.layers import show
from overt.tasks.builtin.swebench.grader import parser_names

_TEXTS = ("instance_id", "image", "eval_script", "log_parser", "problem_statement")
_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
_OPTIONAL_TEXTS = ("repo", "base_commit", "patch", "test_patch")
_EVAL_TYPES = ("pass_and_fail", "fail_only")

FORMAT = (
    f"each row needs {', '.join(_TEXTS + _LISTS)}, as in the data sets of SWE-bench's version 5"
)


def holds_instances(path: Path) -> bool:
    """Whether the file is in SWE-bench's format, and not an ordinary task file."""
    if not path.is_file():
        return False
    if path.suffix == ".parquet":
        return True
    _, row = next(read_json_records(path), (0, None))
    return isinstance(row, dict) and "instance_id" in row and not {"task_id", "prompt"} <= set(row)


def read_instances(path: Path, fix: str = FORMAT) -> tuple[Problem, ...]:
    """Return the file's instances, or raise one error that names every fault, with `fix`."""
    parsers = parser_names()
    problems: dict[str, Problem] = {}
    places: dict[str, list[str]] = defaultdict(list)
    for place, row in _records(path):
        if not isinstance(row, dict):
            places["not a JSON object"].append(place)
            continue
        row = _normalised(row)
        problem = Problem(str(row.get("instance_id")), row)
        faults = list(_faults(row, parsers))
        if row.get("instance_id") and problems.setdefault(problem.id, problem) is not problem:
            faults.append(f"the instance_id {show(problem.id)[:80]} is repeated")
        for fault in faults:
            places[fault].append(place)
    if places:
        lines = [f"\n  {some_of(where)}: {fault}" for fault, where in places.items()]
        more = f"\n  and {len(lines) - 50} more faults" if len(lines) > 50 else ""
        raise InputError(f"{path} has rows that cannot be used:{''.join(lines[:50])}{more}", fix)
    if not problems:
        raise InputError(f"{path} holds no instances", fix)
    return tuple(problems.values())


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix != ".parquet":
        rows = (row for _, row in read_json_records(path))
    else:
        require_extra("swebench", "pyarrow")
        from pyarrow import ArrowException, parquet

        try:
            rows = parquet.ParquetFile(path).read(use_threads=False).to_pylist()
        except (ArrowException, OSError) as error:
            raise InputError(f"cannot read {path} as Parquet: {error}", "copy it again") from None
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
