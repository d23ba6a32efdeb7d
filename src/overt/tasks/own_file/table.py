"""Indexes a user's rows, and reads each of them only when it is needed."""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, TypeVar

from overt.errors import InputError
from overt.records import Problem
from overt.settings.groups import TaskSettings
from overt.tasks.cells import cell, decoded, is_empty
from overt.tasks.own_file.columns import Columns
from overt.tasks.own_file.rows import FORMAT, OwnRow, check_filled, read_row
from overt.tasks.own_file.sources import RowSource
from overt.tasks.tables import BadRows

T = TypeVar("T")

_REMEMBERED_ROWS = 64


class RowTable:
    """The problems of `source`. It keeps an id for each, so its memory is not that of the rows."""

    def __init__(self, source: RowSource, settings: TaskSettings) -> None:
        self._source, self.columns = source, Columns(settings.column_map)
        self._rows = source.read([*self.columns.wanted(), *settings.group_by])
        self._data: dict[int, dict[str, Any]] = {}
        self._parsed: dict[int, OwnRow] = {}
        self._faults: dict[int, InputError] = {}
        self._id_faults: dict[int, InputError] = {}
        self._with_files: list[int] = []
        names, ids = self._scan()
        if not len(self._rows):
            raise InputError(f"{source.label} holds no problems", FORMAT)
        if names:
            self.columns.check(source.label, names, ("prompt", "test"))
        self.id_column = next((name for name in self.columns.id_columns if name in ids), None)
        self._indexes = self._indexed(ids[self.id_column] if self.id_column else None)
        self.problems = tuple(Problem(id, _RowData(self, at)) for id, at in self._indexes.items())

    def row(self, problem: Problem) -> OwnRow:
        return self._row(self._indexes[problem.id])

    def with_files(self) -> list[str]:
        """Return the ids of the problems that have files."""
        return [self.problems[index].id for index in self._with_files]

    def check(self, problems: Iterable[Problem]) -> bool:
        """Read the tests of `problems` and name all bad rows. Return whether all continue code."""
        faults, all_continue = dict(self._faults), True
        for index in (*(self._indexes[problem.id] for problem in problems), *self._id_faults):
            try:
                row = self._row(index)
                all_continue = all_continue and row.continues
            except InputError as error:
                faults[index] = InputError(error.message, error.hint)
        bad_rows = BadRows(self._source.label)
        for index, fault in sorted([*faults.items(), *self._id_faults.items()], key=itemgetter(0)):
            bad_rows.add(self._source.place(self._rows, index), fault.message, fault.hint)
        bad_rows.raise_any()
        return all_continue

    def data(self, index: int) -> dict[str, Any]:
        if (data := self._data.get(index)) is None:
            data = _remembered(self._data, index, self.columns.data(self._rows[index]))
        return data

    def _row(self, index: int) -> OwnRow:
        if (row := self._parsed.get(index)) is None:
            data = self.data(index)
            row = _remembered(self._parsed, index, read_row(data, self.columns.test(data)))
        return row

    def _scan(self) -> tuple[dict[str, None], dict[str, dict[int, Any]]]:
        """Note the faults that show at once. Return the columns' names, and all possible ids."""
        names: dict[str, None] = {}
        ids: dict[str, dict[int, Any]] = {}
        for index, row in enumerate(self._rows):
            if not isinstance(row, Mapping):
                other = InputError("a problem must be a JSON object, or in Python a dict", FORMAT)
                self._faults[index] = row if isinstance(row, InputError) else other
                continue
            names |= dict.fromkeys(row)
            data = self.columns.mapped(row)
            for name in self.columns.id_columns:
                if not is_empty(id := cell(data, name)):
                    ids.setdefault(name, {})[index] = id
            if not is_empty(decoded(data.get("files"))):
                self._with_files.append(index)
            try:
                check_filled(data, self.columns.test(data))
            except InputError as error:
                self._faults[index] = InputError(error.message, error.hint)
        return names, ids

    def _indexed(self, ids: Mapping[int, Any] | None) -> dict[str, int]:
        """Give each row's index by its id. Without ids, a row is known by its position.

        The @ keeps another tool's numbers, which may count from 1, from matching by chance.
        """
        indexes: dict[str, int] = {}
        for index in (at for at in range(len(self._rows)) if at not in self._faults):
            id = f"@{index}" if ids is None else ids.get(index)
            if type(id) not in (str, int):
                what = "missing or empty" if id is None else "must be text or a whole number"
                fault = InputError(f"{self.id_column} {what}", 'write an id like "mine/0"')
            elif (first := indexes.setdefault(str(id).strip(), index)) != index:
                fault = InputError(
                    f"the {self.id_column} {id} is already that of "
                    f"{self._source.place(self._rows, first)}",
                    "give each problem an id of its own, or take task_id from another column "
                    "with column_map",
                )
            else:
                continue
            self._id_faults[index] = fault
        return indexes


class _RowData(Mapping[str, Any]):
    """A problem's data, which stays in its table until it is read."""

    __slots__ = ("_index", "_table")

    def __init__(self, table: RowTable, index: int) -> None:
        self._table, self._index = table, index

    def __getitem__(self, field: str) -> Any:
        return self._table.data(self._index)[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.data(self._index))

    def __len__(self) -> int:
        return len(self._table.data(self._index))


def _remembered(cache: dict[int, T], index: int, value: T) -> T:
    if len(cache) >= _REMEMBERED_ROWS:
        cache.clear()
    cache[index] = value
    return value
