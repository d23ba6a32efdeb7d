"""Splits a task's problems by the fields that `group_by` names."""

import logging
from collections.abc import Iterable, Sequence

from overt.errors import ConfigError, did_you_mean, suggestions
from overt.records import Problem
from overt.tasks.benchmark import Benchmark
from overt.tasks.cells import cell, decoded, is_empty

log = logging.getLogger(__name__)

_NO_VALUE = "(none)"


def check_group_fields(task: Benchmark, companions: Sequence[Benchmark]) -> None:
    """Refuse a field of `group_by` that no task of the command has."""
    for field in task.settings.group_by:
        if _has(task, field):
            continue
        if not any(_has(other, field) for other in companions):
            known = list(dict.fromkeys(str(name) for p in task.problems() for name in p.data))
            raise ConfigError(
                f"group_by names {field}, but no problem of {task.name} has a value for it",
                did_you_mean(suggestions(field, known)) or f"choose among {', '.join(known)}",
            )
        log.info("%s has no field %s, so it gets no scores by that.", task.name, field)


def groups_of(
    task: Benchmark, problems: Iterable[Problem]
) -> dict[str, dict[str, tuple[str, ...]]]:
    """For each field, the ids in each of its groups. A list puts a problem in several."""
    by_field: dict[str, dict[str, list[str]]] = {
        field: {} for field in task.settings.group_by if _has(task, field)
    }
    for problem in problems:
        for field, groups in by_field.items():
            for group in _values(problem, field) or [_NO_VALUE]:
                groups.setdefault(group, []).append(problem.id)
    return {
        field: {group: tuple(ids) for group, ids in groups.items()}
        for field, groups in by_field.items()
    }


def _has(task: Benchmark, field: str) -> bool:
    return any(_values(problem, field) for problem in task.problems())


def _values(problem: Problem, field: str) -> list[str]:
    value = decoded(cell(problem.data, field))
    values = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(str(item).strip() for item in values if not is_empty(item)))
