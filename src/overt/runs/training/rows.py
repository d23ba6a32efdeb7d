"""Makes problems of a training set's rows, for a `Judge` that has no task."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from overt.errors import InputError
from overt.settings.groups import TaskSettings
from overt.tasks.cells import cell
from overt.tasks.own_file.columns import SETUP_FIELDS, Columns
from overt.tasks.own_file.rows import has_tests
from overt.tasks.own_file.sources import MemoryRows, RowSequence
from overt.tasks.own_file.task import OwnFile

_NAME = "the training set"
_NO_PROMPT = "(no prompt)"
_READ = ("entry_point", "files", "fn_name", "func_name", "metadata", "starter_code")


class _RowsOfCall(MemoryRows):
    """The rows of one call. A trainer shuffles them, so errors name them by their content."""

    name = label = _NAME

    def place(self, rows: RowSequence, index: int) -> str:
        return f"the row {rows[index]['task_id']}"


def empty_task() -> OwnFile:
    """Return a task with no rows, for which the settings are resolved."""
    task = OwnFile(_RowsOfCall([]))
    task.reads_all_tests = False
    return task


def rows_of(columns: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Turn a trainer's columns into `count` rows. Its other arguments are no lists."""
    cells = {name: values for name, values in columns.items() if _is_column(values)}
    if uneven := [name for name, values in cells.items() if len(values) != count]:
        raise InputError(
            f"there are {count} completions, but {len(cells[uneven[0]])} values of {uneven[0]}",
            "give one value for each completion, repeating it for those of the same row",
        )
    return [{name: values[at] for name, values in cells.items()} for at in range(count)]


def task_for(rows: Sequence[Any], settings: TaskSettings) -> tuple[OwnFile, list[str | None]]:
    """Return a task of the `rows`, and the id of each in it, or None for one without tests."""
    columns = Columns(settings.column_map)
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError(
            "this Judge has no task, so it knows no problem by its id",
            'pass rows, such as {"test": "assert add(1, 2) == 3"}, or make it with a task',
        )
    names = dict.fromkeys(name for row in rows for name in row)
    columns.check(_NAME, [name for name in names if name != "completion_ids"], ["test"])
    problems: dict[str, dict[str, Any]] = {}
    ids = [_added(problems, row, columns) for row in rows]
    task = OwnFile(_RowsOfCall([problem | {"task_id": id} for id, problem in problems.items()]))
    task.settings, task._renderings = settings.override(column_map={}), {}
    return task, ids


def _added(
    problems: dict[str, dict[str, Any]], row: Mapping[str, Any], columns: Columns
) -> str | None:
    """Add the row's problem unless it is there already, and return its id."""
    data = columns.data(row)
    test = columns.test(data)
    # A row's own solution is left out, as nothing checks it here.
    problem = {field: data[field] for field in (*_READ, *SETUP_FIELDS) if field in data}
    problem |= {"prompt": data.get("prompt") or _NO_PROMPT, "test": test}
    with suppress(InputError):  # The task names the row whose files are wrong.
        if not has_tests(problem, test):
            return None
    own_ids = (cell(row, column) for column in columns.id_columns)
    name = next((str(id) for id in own_ids if id is not None), "")
    id = name.strip() or repr(f"...{str(problem['prompt'])[-60:]}")
    while problems.setdefault(id, problem) != problem:
        id += "'"
    return id


def _is_column(values: object) -> bool:
    is_one_value = isinstance(values, str | bytes | Mapping)
    return isinstance(values, Iterable) and hasattr(values, "__len__") and not is_one_value
