"""Leaves out of a cell the settings that are only for another kind of task, or for loading a model.

That happens only if another cell takes the same value. A value that suits no cell stays, so that
the check refuses it. So does any setting of decoding, as the rows must be comparable.
"""

import logging
from collections.abc import Iterator, Sequence

from overt.errors import ConfigError, some_of
from overt.runs.experiments.grid_cell import GridCell, identity
from overt.runs.pipeline.workspace_rules import refuse_unsuited
from overt.settings.base import pick
from overt.settings.groups import TaskSettings, declared
from overt.settings.loading import LoadSettings
from overt.tasks.configuring import honours

log = logging.getLogger(__name__)


def suited(cells: Sequence[GridCell]) -> list[GridCell]:
    """Take from each cell what suits only others, and say so. Equal cells then run once."""
    unfit = {cell: dict([*_for_task(cell), *_for_loading(cell)]) for cell in cells}
    taken = {v for cell in cells for name, v in cell.values.items() if name not in unfit[cell]}
    places: dict[str, dict[str, None]] = {}
    trimmed: dict[str, GridCell] = {}
    for cell in cells:
        names = [name for name in unfit[cell] if cell.values[name] in taken]
        for name in names:
            places.setdefault(name, {})[unfit[cell][name]] = None
        rest = cell.without(names)
        trimmed.setdefault(identity([rest.name, rest.shown()]), rest)
    for name, where in places.items():
        log.warning("%s does not apply to %s, and is left out there", name, some_of(list(where), 4))
    return list(trimmed.values())


def _for_task(cell: GridCell) -> Iterator[tuple[str, str]]:
    """Give each setting that the cell's task has no use for, with the task's name."""
    task = cell.task
    assert task, "only a cell with one task is trimmed"
    for name in cell.values:
        try:
            refuse_unsuited([task], [layer.only([name]) for layer in cell.layers])
        except ConfigError:
            yield name, task.name
        if name in declared([TaskSettings]) and not honours(task, name):
            yield name, task.name


def _for_loading(cell: GridCell) -> Iterator[tuple[str, str]]:
    """Give each setting of loading that the cell's backend has no use for, with the run's name."""
    if not cell.name or not _can_load(cell):
        return
    for name in cell.values:
        if (name == "devices" and cell.get("base_url")) or (
            name in declared([LoadSettings]) and not _can_load(cell, name)
        ):
            yield name, cell.name


def _can_load(cell: GridCell, *names: str) -> bool:
    """Whether the cell's backend and address go with its values for `names`."""
    try:
        pick(LoadSettings, [layer.only(["backend", "base_url", *names]) for layer in cell.layers])
    except ConfigError:
        return False
    return True
