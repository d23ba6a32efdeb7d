"""Reads the verdicts that other tools store beside their samples of code."""

from collections.abc import Callable, Mapping
from typing import Any

from overt.runs.formats.layouts import is_null
from overt.tasks.builtin_task import benchmark_of
from overt.tasks.task import Task

_FIELDS = ("passed", "graded_list", "published")
_STATUSES = {"pass": True, "fail": False, "timeout": False}
"""The words of EvalPlus and BigCodeBench."""


def published_verdicts(
    row: Mapping[str, Any], task: Task, count: int, notify: Callable[[str], object]
) -> list[bool | None]:
    """Say whether each of the row's `count` samples passed, or None where the row does not."""
    field = next((field for field in _FIELDS if not is_null(row.get(field))), None)
    if field is None:
        return [_status(row, task) if count == 1 else None] * count
    verdicts = list(row[field]) if isinstance(row[field], list | tuple) else [row[field]]
    if len(verdicts) != count or any(verdict not in (True, False, None) for verdict in verdicts):
        notify(
            f"has rows whose {field} is not true or false for each sample; they are not compared"
        )
        return [None] * count
    return [None if verdict is None else bool(verdict) for verdict in verdicts]


def _status(row: Mapping[str, Any], task: Task) -> bool | None:
    """EvalPlus judges in two parts, and a plus task needs both."""
    base = _STATUSES.get(str(row.get("base_status", row.get("status"))))
    if base and "base_status" in row and benchmark_of(task).endswith("plus"):
        return _STATUSES.get(str(row.get("plus_status")))
    return base
