"""Leaves a setting out of the cells whose task or backend cannot take it.

That happens only if another cell gets the same value and can take it. A value that suits no cell
stays, so that the check refuses it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from overt.errors import ConfigError, OvertError, some_of
from overt.models.spec import ModelSpec
from overt.runs.experiments.grid_cell import GridCell, identity
from overt.runs.pipeline.resolve import resolve_tasks
from overt.runs.pipeline.workspace_rules import refuse_unsuited
from overt.settings.base import pick
from overt.settings.groups import TURN_SETTINGS, TaskSettings, declared
from overt.settings.loading import LoadSettings
from overt.tasks.configuring import honours
from overt.tasks.protocols.protocol import load_protocol
from overt.tasks.task import Task

log = logging.getLogger(__name__)

Misfits: TypeAlias = Iterator[tuple[str, str]]
"""The settings that a cell cannot take, each with the reason."""


def suited(cells: Sequence[GridCell], spec_of: Callable[[GridCell], ModelSpec]) -> list[GridCell]:
    """Take from each cell what suits only others, and warn of it. Equal cells then run once."""
    for misfits in (_for_task, _for_address, _for_loading, partial(_for_backend, spec_of)):
        cells = _without(cells, misfits)
    where: dict[tuple[str, str], dict[str, None]] = {}
    for cell in cells:
        for name, reason in cell.left_out.items():
            where.setdefault((name, reason), {})[cell.name] = None
    for (name, reason), names in where.items():
        runs = f" of {some_of(list(names), 4)}" if any(names) else ""
        log.warning("%s is left out of some cells%s, as %s", name, runs, reason)
    return list({identity([cell.name, cell.shown()]): cell for cell in cells}.values())


def _without(cells: Sequence[GridCell], misfits: Callable[[GridCell], Misfits]) -> list[GridCell]:
    unfit = {cell: dict(misfits(cell)) for cell in cells}
    taken = {v for cell in cells for name, v in cell.values.items() if name not in unfit[cell]}

    def trimmed(cell: GridCell, reasons: dict[str, str]) -> GridCell:
        for name, reason in reasons.items():
            if cell.get(name) is not None and cell.values[name] in taken:
                rest = cell.without(name, reason)  # A value of lower priority may now be in force.
                return trimmed(rest, dict(misfits(rest)))
        return cell

    return [trimmed(cell, unfit[cell]) for cell in cells]


def _for_task(cell: GridCell) -> Misfits:
    task = cell.task
    assert task, "only a cell with one task is trimmed"
    prompt_settings = declared([TaskSettings])
    for name in cell.values:
        try:
            refuse_unsuited([task], [layer.only([name]) for layer in cell.layers])
            fits = name not in prompt_settings or honours(task, name)
        except ConfigError:
            fits = False
        if not fits or (name in TURN_SETTINGS and not isinstance(task, Task)):
            yield name, f"it has no effect on {task.name}"
    with suppress(ConfigError):  # The check reports a protocol that cannot be read.
        if (protocol := cell.get("protocol")) and not load_protocol(protocol).suits(task):
            yield "protocol", f"{cell.values['protocol'].shown} does not suit {task.name}"


def _for_address(cell: GridCell) -> Misfits:
    if cell.get("backend") and cell.get("base_url") and _load(cell) is None:
        yield "backend", f"{cell.get('backend')} uses no server"


def _for_loading(cell: GridCell) -> Misfits:
    if (load := _load(cell)) is None:
        return
    reason = "a running server cannot take it"
    if load.base_url is None:
        reason = f"the {load.backend} backend cannot take it"
    else:
        yield "devices", reason
    if load.base_url is None and not (load.is_served and cell.get("prices")):
        yield "max_cost", "no cost is known"
    for name in declared([LoadSettings]):
        if name in cell.values and _load(cell, name) is None:
            yield name, reason


def _load(cell: GridCell, *names: str) -> LoadSettings | None:
    """Resolve the cell's backend and address with its values for `names`. None if they clash."""
    try:
        return pick(LoadSettings, [la.only(["backend", "base_url", *names]) for la in cell.layers])
    except ConfigError:
        return None


def _for_backend(spec_of: Callable[[GridCell], ModelSpec], cell: GridCell) -> Misfits:
    try:
        spec = spec_of(cell)
        [resolved] = resolve_tasks(spec, cell.get("tasks"), cell.layers)
    except OvertError:  # The check reports it.
        return
    for name, entry in resolved.entries.items():
        if entry.active and entry.support == "unsupported":
            yield name, f"the {spec.load.backend} backend cannot take it"
