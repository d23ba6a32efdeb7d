"""Gives each cell of a grid its run folder: the one that it had before, or a new one."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from overt.runs.experiments.grid import GivenValue, GridCell, identity
from overt.runs.store.files import RECORD
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import CellRecord, SweepRecord
from overt.settings.layers import Entry

Entries: TypeAlias = Mapping[str, Entry]
"""The settings that all tasks of a run share, and the model's name under `model`."""

_LONGEST_VALUE = 40
_LONGEST_NAME = 160
_PATHS = ("model", "peft_model", "protocol", "generation_config", "tasks")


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
    free = {identity(old.varied): old for old in earlier}
    kept = [free.pop(identity(_shown(cell.varied)), None) for cell in cells]
    # The grid may have gained or lost a setting, which changes what is varied in every cell.
    now, before = cache(resolve), cache(partial(_stored_entries, output))
    for number, cell in enumerate(cells):
        alike = (k for k, old in free.items() if _is_same(cell, old, now(cell), before(old.folder)))
        if kept[number] is None and (key := next(alike, None)):
            kept[number] = free.pop(key)
    taken = {path.name.lower() for path in output.glob("*")}
    records = [
        CellRecord(
            folder=old.folder if old else _new_name(cell, taken),
            varied=_shown(cell.varied),
            fixed=_shown(cell.fixed),
        )
        for cell, old in zip(cells, kept, strict=True)
    ]
    return SweepRecord(cells=tuple(records), dropped=tuple(free.values()))


def _shown(values: Mapping[str, GivenValue]) -> dict[str, Any]:
    return {name: value.shown for name, value in values.items()}


def _stored_entries(output: Path, folder: str) -> Entries:
    if not (output / folder / RECORD).is_file():
        return {}
    record = Run(output / folder).record
    return {**record.settings, "model": Entry(record.model.name if record.model else None)}


def _is_same(cell: GridCell, old: CellRecord, now: Entries, before: Entries) -> bool:
    """Whether the two agree on each setting that either varies, as given or as it is resolved."""
    typed, was_typed = _shown({**cell.fixed, **cell.varied}), old.fixed | old.varied

    def resolves_alike(name: str) -> bool:
        a, b = now.get(name), before.get(name)
        return bool(a and b and (a.value, a.active) == (b.value, b.active))

    names = {*cell.varied, *old.varied}
    return all(typed.get(name) == was_typed.get(name) or resolves_alike(name) for name in names)


def _new_name(cell: GridCell, taken: set[str]) -> str:
    """A name such as `model=step-100,temperature=0.2`, new even where case is ignored."""
    parts = (f"{name}={_word(name, value.shown)}" for name, value in cell.varied.items())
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
