"""Where a user's rows come from: a file, or the memory of the calling program."""

import hashlib
import json
import os
import pickle
import re
import tempfile
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from overt.errors import InputError
from overt.files import file_error, read_json_records
from overt.tasks.cells import plain
from overt.tasks.data import sha256_of
from overt.tasks.own_file.spreadsheet import read_csv
from overt.tasks.tables import is_parquet, read_parquet

IN_MEMORY = "<rows given in Python>"
"""What a run stores as the `spec` of such rows."""

_SPREADSHEET = re.compile(r"(?i)\.[ct]sv(\.[gx]z)?$")
_ENDING = re.compile(r"(?<=.)(\.(jsonl|ndjson|json|txt|(?i:csv|tsv|parquet)))?(\.[gx]z)?$")


@runtime_checkable
class RowSequence(Protocol):
    """Rows that can be read in order or by their index, as those of a list or a `Dataset`."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: int, /) -> Any: ...


class RowSource(ABC):
    """Names the rows of a task. Making one reads nothing."""

    name: str
    spec: str
    label: str
    """What messages call it."""

    @abstractmethod
    def read(self, columns: Collection[str]) -> RowSequence:
        """Return the rows. `columns` are those that are looked for, which mark a header."""

    def place(self, rows: RowSequence, index: int) -> str:
        """Say where the user finds one of the `rows` that `read` gave."""
        return f"index {index}"

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for row in self.read(()):
            digest.update(json.dumps(row, default=_as_json).encode())
        return digest.hexdigest()

    def provenance(self) -> dict[str, str]:
        """Return the fields of a `TaskRecord` that are known only once the rows are read."""
        return {}


class MemoryRows(RowSource):
    """A list of rows or a `datasets.Dataset`, which is never copied."""

    name, spec, label = "rows", IN_MEMORY, "the data set"

    def __init__(self, rows: RowSequence) -> None:
        self._rows = rows

    def read(self, columns: Collection[str]) -> RowSequence:
        return self._rows


class FileRows(RowSource):
    """A file of JSON, CSV or Parquet, which gives the task its name."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser()
        if not self._path.is_file():
            what = "is not a regular file" if self._path.exists() else "does not exist"
            raise InputError(
                f"the task file {path} {what}",
                "pass --tasks with the file's path on this machine, "
                "or with a name that `overt tasks` lists",
            )
        if self._path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError(f"{path} is a workbook", "save its sheet as CSV in UTF-8")
        self.name = _ENDING.sub("", self._path.name)
        self.spec, self.label = str(self._path.absolute()), str(self._path)

    def read(self, columns: Collection[str]) -> RowSequence:
        return _Spool(self.records(columns))

    def records(self, columns: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Stream the rows, each after its place. A damaged one is given as its `InputError`."""
        if self.is_spreadsheet:
            return read_csv(self._path, columns)
        if is_parquet(self._path):
            rows = read_parquet(self._path, "datasets")
            return ((f"index {index}", row) for index, row in enumerate(rows))
        records = enumerate(read_json_records(self._path, keep_going=True), start=1)
        return ((f"item {number} on line {line}", row) for number, (line, row) in records)

    @property
    def is_spreadsheet(self) -> bool:
        return bool(_SPREADSHEET.search(self._path.name))

    def place(self, rows: RowSequence, index: int) -> str:
        assert isinstance(rows, _Spool)
        return rows.record(index)[0]

    def sha256(self) -> str:
        return sha256_of(self._path)


class _Spool:
    """Holds a file's records in a temporary file, so that memory does not grow with their size."""

    def __init__(self, records: Iterable[tuple[str, Any]]) -> None:
        self._offsets = array("q", [0])
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for record in records:
                self._offsets.append(self._offsets[-1] + self._file.write(pickle.dumps(record)))
            self._file.flush()
        except OSError as error:
            raise file_error("write", f"to {tempfile.gettempdir()}", error) from None

    def record(self, index: int) -> tuple[str, Any]:
        # `pread` moves no shared position, so threads and forked copies may read at once.
        start, end = self._offsets[index : index + 2]
        place, row = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return place, row

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Any:
        return self.record(index)[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Spool, (list(map(self.record, range(len(self)))),)


def _as_json(value: object) -> object:
    converted = plain(value)
    return repr(value) if converted is value else converted
