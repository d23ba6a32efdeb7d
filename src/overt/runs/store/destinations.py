"""Keeps a command's `--output` from replacing a file of a run or a sweep, or its own input."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from overt.errors import InputError
from overt.runs.store.files import RECORD, REPORT, RUN_FILES, STEPS_IN_FORMAT_1, SWEEP
from overt.runs.store.run import Run


def check_destination(path: Path, sources: Iterable[Run] = (), page_of: Path | None = None) -> None:
    """Refuse `path` if writing it would lose anything.

    `sources` are the runs that the command reads. The folder `page_of` may get its own page anew.
    """
    for place in dict.fromkeys([path.absolute(), path.resolve()]):
        folder, name = place.parent, place.name.lower()
        if name == REPORT and page_of and folder.resolve() == page_of.resolve():
            continue
        if name in (*RUN_FILES, *STEPS_IN_FORMAT_1) and (folder / RECORD).exists():
            raise InputError(f"{path} is a part of a run", "choose another name")
        if name in (SWEEP, REPORT) and (folder / SWEEP).exists():
            raise InputError(f"{path} is a part of a sweep", "choose another name")
    for run in sources if path.is_file() else ():
        if any(source.is_file() and source.samefile(path) for source in _inputs(run)):
            raise InputError(f"{path} is an input of {run.path}", "choose another name")


def _inputs(run: Run) -> Iterator[Path]:
    """The files that `run` was made from."""
    names = [run.record.samples_file]
    for task in run.record.tasks.values():
        names += [task.spec, task.spec.rpartition(":")[0]]
        for entry in run.record.settings_of(task.name).values():
            names += [entry.origin] * (entry.source in ("file", "protocol"))
        names.append(run.record.settings_of(task.name)["load_data_path"].value)
    return (Path(name) for name in names if name)
