"""A sweep's folder: one ordinary run for each cell, and `sweep.json`, which lists them."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_serializer

from overt.analysis.scoreboard.labels import natural_order
from overt.analysis.scoreboard.listed import ListedRun
from overt.errors import InputError, some_of
from overt.files import read_json, write_atomic
from overt.runs.store.files import RECORD, REPORT, SWEEP
from overt.runs.store.run import Run, run_with_tasks

FORMAT = 1


class CellRecord(BaseModel):
    """One cell of a grid. Its values are as the settings table shows them, without secrets."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    folder: str = Field(pattern=r"^\w[\w.,=+-]*$")
    varied: dict[str, Any]
    fixed: dict[str, Any]
    own: dict[str, Any] = {}
    """The values under `runs:` and `for_tasks:`."""
    name: str = ""
    """What tables call its item of `runs:`."""
    task: str = ""
    """The name of its one task, if the file has `runs:` or `for_tasks:`."""
    failure: str = ""
    """Why the last attempt did not finish it."""

    @property
    def values(self) -> dict[str, Any]:
        return self.fixed | self.own | self.varied

    @model_serializer(mode="wrap")
    def _dump(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Leave out what a cell of a plain grid does not have."""
        return {k: v for k, v in dump(self).items() if v or k not in ("own", "name", "task")}


class SweepRecord(BaseModel):
    """The content of `sweep.json`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT
    cells: tuple[CellRecord, ...]
    dropped: tuple[CellRecord, ...] = ()
    """Cells that have a run, but that the grid no longer holds."""


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP).is_file()


def read_sweep(folder: Path) -> SweepRecord:
    try:
        record = SweepRecord.model_validate(read_json(folder / SWEEP))
    except ValidationError:
        raise InputError(
            f"{folder / SWEEP} is not the list of cells that overt sweep writes under that name",
            "restore or rename that file, or choose another folder",
        ) from None
    if record.format > FORMAT:
        raise InputError(f"{folder} has format {record.format}, a later one", "upgrade Overt")
    return record


def write_sweep(folder: Path, record: SweepRecord) -> None:
    write_atomic(folder / SWEEP, json.dumps(record.model_dump(), indent=2) + "\n")


def stored_sweep(folder: Path, beside: Path) -> SweepRecord:
    """What the output `folder` holds so far. A new one may hold only the sweep's file, `beside`."""
    fix = "pass a new or empty folder as --output"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file", fix)
    if is_sweep(folder):
        return read_sweep(folder)
    others = (p for p in folder.glob("[!.]*") if p.resolve() != beside.resolve())
    if names := sorted(path.name for path in others):
        raise InputError(f"the output {folder} holds something else: {some_of(names)}", fix)
    return SweepRecord(cells=())


def list_runs(paths: Sequence[Path]) -> list[ListedRun]:
    """The runs that `paths` name, each once: a run, a sweep's cells, or all in a folder."""
    listed: dict[Path, ListedRun] = {}
    for path in (inner for outer in paths for inner in _folders(outer)):
        if is_sweep(path):
            named = [(Path(run.name), run) for run in cells_of(path)]
        elif path.name in (SWEEP, REPORT) and is_sweep(path.parent) and len(paths) > 1:
            continue  # The shell has expanded `sweep/*`.
        else:
            named = [(path, ListedRun(_name(path), run_with_tasks(path)))]
        for folder, run in named:
            listed.setdefault(folder.resolve(), run)
    return list(listed.values())


def cells_of(folder: Path) -> Iterator[ListedRun]:
    for cell in read_sweep(folder).cells:
        path = folder / cell.folder
        run = Run(path) if (path / RECORD).is_file() else None
        yield ListedRun(_name(path), run, cell.varied, cell.failure, cell.name, cell.task)


def _folders(path: Path) -> list[Path]:
    """`path` if it is a run or a sweep or holds none, and else those at any depth inside it."""

    def within(folder: Path) -> Iterator[Path]:
        if (folder / RECORD).exists() or is_sweep(folder):
            yield folder
            return
        for inner in sorted(folder.glob("[!.]*/"), key=lambda each: natural_order(each.name)):
            # A link is followed only to a run or a sweep, as it may lead in a circle.
            if not inner.is_symlink() or (inner / RECORD).exists() or is_sweep(inner):
                yield from within(inner)

    return list(within(path)) or [path]


def _name(path: Path) -> str:
    """An absolute path, from which the table drops the folder that all its rows share."""
    return str(path.resolve() if path.name in ("", "..") else path.absolute())
