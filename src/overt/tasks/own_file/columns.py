"""Finds a problem's fields among the columns of a user's row, as `column_map` says."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from overt.errors import InputError, did_you_mean, suggestions
from overt.settings.groups import PROBLEM_FIELDS
from overt.tasks.cells import cell, decoded, is_empty, plain

SETUP_FIELDS = ("test_imports", "test_setup_code")

_ID_FIELDS = ("task_id", "problem_id", "question_id", "id", "name")
_TEST_FIELDS = ("test", "tests", "test_list", "test_cases")
_MAY_BE_JSON = (*_TEST_FIELDS, *SETUP_FIELDS, "files")


class Columns:
    """Applies `column_map` to rows."""

    def __init__(self, column_map: Mapping[str, str]) -> None:
        self._map = column_map
        self.test_fields = ("test",) if "test" in column_map else _TEST_FIELDS
        self.id_columns = (column_map["task_id"],) if "task_id" in column_map else _ID_FIELDS

    def wanted(self) -> list[str]:
        """Return the names of all columns that may hold a field."""
        return [*PROBLEM_FIELDS, *_ID_FIELDS, *_TEST_FIELDS, *self._map.values()]

    def mapped(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the row's own columns, and each mapped field beside them."""
        data = {name: plain(value) for name, value in row.items()}
        return data | {field: cell(data, column) for field, column in self._map.items()}

    def data(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the mapped row, with the lists and mappings that its fields hold as text."""
        data = self.mapped(row)
        return data | {field: decoded(data[field]) for field in _MAY_BE_JSON if field in data}

    def test(self, data: Mapping[str, Any]) -> Any:
        """Return the first of the row's fields of tests that is filled, or None."""
        return next((data[f] for f in self.test_fields if not is_empty(data.get(f))), None)

    def check(self, label: str, names: Collection[str], needed: Iterable[str]) -> None:
        """Refuse the columns `names` if they lack one that is mapped, or a `needed` field."""
        has = f"its columns are {', '.join(map(str, names))}"
        for field, column in self._map.items():
            if column not in names and column.partition(".")[0] not in names:
                raise InputError(
                    f"column_map takes {field} from {column}, but {label} has no such column",
                    did_you_mean(suggestions(column, map(str, names))) or has,
                )
        holders = {"prompt": ("prompt",), "test": (*self.test_fields, "files")}
        known = {*names, *self._map}
        if missing := [field for field in needed if known.isdisjoint(holders[field])]:
            example = ", ".join(f'"{field}": "COLUMN"' for field in missing)
            is_samples = "completion" in names and "test" in missing
            raise InputError(
                f"{label} has no column called {' or '.join(missing)}; {has}",
                "this looks like a file of samples, not of problems"
                if is_samples
                else f"say where to look, with column_map: {{{example}}}",
            )
