"""`PinnedTask`: a task whose problems are the rows of one published file."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from overt.records import Problem
from overt.tasks.data import DataFile
from overt.tasks.task import Task


class PinnedTask(Task):
    """A subclass gives `data`; or `versions`, with the default in `data_version`."""

    data: DataFile
    versions: Mapping[str, DataFile] = {}
    id_field: str = "task_id"

    @property
    def file(self) -> DataFile:
        """The file of the chosen version."""
        return self.versions[self.data_version] if self.data_version else self.data

    def data_versions(self) -> tuple[str, ...]:
        return tuple(self.versions)

    def data_sha256(self) -> str:
        return self.file.sha256

    def problems(self) -> Sequence[Problem]:
        return self._problems

    @cached_property
    def _problems(self) -> tuple[Problem, ...]:
        return tuple(self.select(self.file.rows(self.settings.data_dir)))

    def select(self, rows: list[dict[str, Any]]) -> Iterable[Problem]:
        """The problems among the file's rows. Override it to filter, sort or number them."""
        return (Problem(str(row[self.id_field]), row) for row in rows)
