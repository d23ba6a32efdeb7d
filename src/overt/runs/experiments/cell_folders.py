"""Gives each cell of a grid its run folder: the one that it had before, or a new one."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from operator import itemgetter
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from overt.runs.experiments.grid_cell import GridCell, identity
from overt.runs.store.files import RECORD
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import CellRecord, SweepRecord
from overt.settings.groups import effect_of
from overt.settings.layers import Entry

Entries: TypeAlias = Mapping[str, Entry]
"""The settings that all tasks of a run share, and the model's name under `model`."""

_LONGEST_VALUE = 40
_LONGEST_NAME = 160
_PATHS = ("model", "peft_model", "protocol", "generation_config", "tasks")
_KEYS: Sequence[Callable[[CellRecord], object]] = (
    lambda cell: [cell.values, cell.name],
    lambda cell: cell.values,
    lambda cell: cell.values if cell.task else cell.varied,
)
"""What finds a cell's folder without resolving its settings, the surest first."""


def assign_folders(
    cells: Sequence[GridCell],
    stored: SweepRecord,
    output: Path,
    resolve: Callable[[GridCell], Entries],
) -> SweepRecord:
    """The record of a sweep of `cells`, in their order, that goes on from `stored`.

    `resolve` gives the entries that a cell's run would have.
    """
    earlier = [old for old in (*stored.cells, *stored.dropped) if (output / old.folder).exists()]
    free = {old.folder: old for old in earlier}
    new = {cell: _record(cell) for cell in cells}
    kept: dict[GridCell, CellRecord] = {}

    def keep(cell: GridCell, old: CellRecord) -> None:
        if cell not in kept and old.folder in free:
            kept[cell] = free.pop(old.folder)

    for key in _KEYS:
        by_key = defaultdict(list)
        for old in free.values():
            by_key[identity(key(old))].append(old)
        for cell in cells:
            for old in by_key[identity(key(new[cell]))]:
                keep(cell, old)
    # The file may have gained or lost a setting, or a value may have moved to another place in it.
    now, before = cache(resolve), cache(partial(_stored_entries, output))
    near = [
        (distance, cell, old)
        for cell in cells
        if cell not in kept
        for old in free.values()
        if (distance := _distance(new[cell], old, now(cell), before(old.folder)))
    ]
    for _, cell, old in sorted(near, key=itemgetter(0)):
        keep(cell, old)
    taken = {path.name.lower() for path in output.glob("*")}
    folders = (kept[cell].folder if cell in kept else _new_name(cell, taken) for cell in cells)
    records = (new[c].model_copy(update={"folder": f}) for c, f in zip(cells, folders, strict=True))
    return SweepRecord(cells=tuple(records), dropped=tuple(free.values()))


def _record(cell: GridCell) -> CellRecord:
    """The record of `cell`, before it has its folder."""
    return CellRecord(
        folder="_",
        varied=cell.shown("varied"),
        fixed=cell.shown("fixed"),
        own=cell.shown("own"),
        name=cell.name,
        task=cell.task.name if cell.task else "",
    )


def _stored_entries(output: Path, folder: str) -> Entries:
    if not (output / folder / RECORD).is_file():
        return {}
    record = Run(output / folder).record
    return {**record.settings, "model": Entry(record.model.name if record.model else None)}


def _distance(
    new: CellRecord, old: CellRecord, now: Entries, before: Entries
) -> tuple[bool, int] | None:
    """Say whether the settings that differ alter texts, and count them. None for another cell.

    The two must agree on what either has of its own, as given or as it is resolved. But a run that
    keeps its name may change as a resumed run may, such as in its address or its budget.
    """
    typed, was_typed = new.values, old.values

    def resolves_alike(name: str) -> bool:
        a, b = now.get(name), before.get(name)
        return bool(a and b and (a.value, a.active) == (b.value, b.active))

    changes = {n for n in typed | was_typed if typed.get(n) != was_typed.get(n)}
    changes = {name for name in changes if not resolves_alike(name)}
    if changes & {*new.varied, *old.varied}:
        return None
    of_texts = {n for n in changes - {"max_new_tokens"} if n in _PATHS or effect_of(n) == "text"}
    if (of_texts if new.name == old.name else changes) & {*new.own, *old.own}:
        return None
    return bool(of_texts), len(changes)


def _new_name(cell: GridCell, taken: set[str]) -> str:
    """A name such as `model=step-100,temperature=0.2`, new even where case is ignored."""
    values = ({"name": cell.name[-_LONGEST_VALUE:]} if cell.name else {}) | cell.shown("varied")
    parts = (f"{name}={_word(name, value)}" for name, value in values.items())
    stem = ",".join(parts)[:_LONGEST_NAME].rstrip(".")
    candidates = (f"{stem},{number}" if number > 1 else stem for number in count(1))
    name = next(candidate for candidate in candidates if candidate.lower() not in taken)
    taken.add(name.lower())
    return name


def _word(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else identity(value)
    if name in _PATHS and isinstance(value, str):
        text = "+".join(PurePath(part).name for part in text.split(","))
    safe = re.sub(r"[^A-Za-z0-9.+_-]+", "_", text)[:_LONGEST_VALUE].strip("_.")
    return safe or "_"
