"""`Sweep`: checks every cell of a grid, then runs them model by model."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from overt.analysis.formatting import counted
from overt.analysis.scoreboard.board import Board
from overt.config.choosing import MODEL_DEFAULT
from overt.errors import ConfigError, InputError, MachineError, OvertError, some_of
from overt.models.spec import ModelSpec, specify
from overt.run_record import RunRecord
from overt.runs.dry_run import DryRun, WithoutWorkspaces, check_weights
from overt.runs.experiments.cell_folders import Entries, assign_folders
from overt.runs.experiments.for_tasks import OF_LOADING
from overt.runs.experiments.grid import read_grid
from overt.runs.experiments.grid_cell import GridCell, identity
from overt.runs.experiments.server_keys import refuse_shared_keys
from overt.runs.experiments.suiting import suited
from overt.runs.pages import write_sweep_page
from overt.runs.pipeline.announcing import announce, without_repeats
from overt.runs.pipeline.model_run import check_model_run, checked_scorer, run_model
from overt.runs.pipeline.plan import Phase, Progress, RunRequest, TaskPlan
from overt.runs.pipeline.resolve import ResolvedTask, resolve_tasks
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.start import with_scorer
from overt.runs.store.files import SWEEP, locked
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import SweepRecord, stored_sweep, write_sweep
from overt.runs.store.writer import RunWriter
from overt.settings.layers import Entry, Layer
from overt.settings.table import split_shared
from overt.tasks.registry import load_tasks
from overt.tasks.workspace_task import AnyTask

log = logging.getLogger(__name__)

_MOST_ERRORS = 5
_SECONDS_BETWEEN_LINES = 15
_FOR_SOME_CELLS = "A setting for only some cells goes in an item of runs:, or under for_tasks:."


@dataclass(frozen=True)
class _CellRequest(RunRequest):
    """A cell's request. With one task, it still takes `problems` that name the other tasks' too."""

    companions: Sequence[AnyTask] = ()

    def resolve(self, spec: ModelSpec | None = None) -> list[ResolvedTask]:
        tasks = super().resolve(spec)
        return [replace(task, companions=self.companions or task.companions) for task in tasks]


class Sweep:
    """The grid in `file`, with the settings `typed` on top, run into the folder `output`."""

    def __init__(self, file: Path, typed: Mapping[str, Any], output: Path) -> None:
        self._file, self._output = file, output
        self._cells = read_grid(file, typed)
        refuse_shared_keys(self._cells)
        if self._cells[0].task:
            self._cells = suited(self._cells)
        self._folders: dict[GridCell, str] = {}
        self._specs: dict[str, ModelSpec | OvertError] = {}
        self._resources = Resources()
        self._checked_scorers: dict[object, RunRecord] = {}
        self._finished: dict[GridCell, Run] = {}
        self._failures: dict[str, str] = {}
        """By folder, why each cell that failed did so."""

    def run(self, progress: Progress, on_finished: Callable[[Run], None]) -> Board:
        """Run what is missing of each cell, and write the page, also after an interrupt.

        If a cell fails, the rest go on; see `raise_failures`.
        """
        stored_sweep(self._output, self._file)  # Refuses a wrong folder before a lock is put in it.
        with locked(self._output, SWEEP), closing(self._resources), without_repeats():
            record = self._assign_folders()
            cells, counts = _by_model(self._cells), _GridProgress(progress)
            self._check(cells, counts)
            if dropped := [cell.folder for cell in record.dropped]:
                log.info("No longer in the grid, and left as they are: %s.", some_of(dropped, 5))
            write_sweep(self._output, record)
            try:
                for number, cell in enumerate(cells, 1):
                    place = f"Cell {number} of {len(cells)}, {counts.describe()}"
                    log.info("\n%s: %s", place, self._folders[cell])
                    if run := self._try(cell, partial(counts.report, cell)):
                        on_finished(run)
                    else:
                        write_sweep(self._output, self._with_failures(record))
            finally:
                board = write_sweep_page(self._output)
        return board

    def dry_run(self) -> DryRun:
        """Give each cell's tasks as `FOLDER/TASK`, or raise with every cell that cannot run."""
        planned, errors = DryRun(), {}
        with without_repeats(), closing(WithoutWorkspaces()) as resources:
            self._assign_folders()
            for cell, folder in self._folders.items():
                try:
                    planned.check(self._spec(cell), self._request(cell), resources, f"{folder}/")
                except OvertError as error:
                    errors[folder] = error
        self._refuse(errors)
        return planned

    def raise_failures(self) -> None:
        if by_cell := self._failures:
            raise MachineError(
                f"{len(by_cell)} of {counted(len(self._cells), 'cell')} failed{_listed(by_cell)}",
                "remove the cause; the same command then runs only what is missing",
            )

    def _assign_folders(self) -> SweepRecord:
        stored = stored_sweep(self._output, self._file)
        record = assign_folders(self._cells, stored, self._output, self._resolved)
        self._folders = {c: r.folder for c, r in zip(self._cells, record.cells, strict=True)}
        return record

    def _check(self, cells: Sequence[GridCell], counts: "_GridProgress") -> None:
        log.info("Checking %s.", counted(len(cells), "cell"))
        errors: dict[str, OvertError] = {}
        alike: dict[str, list[str]] = {}
        last_line = time.monotonic()
        for checked, cell in enumerate(cells):
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                log.info("Checked %d of %d.", checked, len(cells))
                last_line = time.monotonic()
            try:
                spec, request = self._spec(cell), self._request(cell)
                writer = RunWriter(request.folder())
                check_weights(spec)
                plans, is_finished = check_model_run(
                    spec, request, self._resources, writer, self._check_scorer
                )
            except OvertError as error:
                errors[self._folders[cell]] = error
                continue
            if is_finished and writer.earlier:
                self._finished[cell] = writer.earlier
            counts.expect(cell, plans, writer)
            alike.setdefault(_in_force(spec, plans), []).append(self._folders[cell])
        self._refuse(errors)
        for same in [folders for folders in alike.values() if len(folders) > 1][:_MOST_ERRORS]:
            log.warning("these cells differ in no setting that is in force: %s", some_of(same, 4))

    def _refuse(self, errors: Mapping[str, OvertError]) -> None:
        """Raise if any cell cannot run. `errors` holds the cause by its folder."""
        if errors:
            is_input = any(isinstance(error, InputError) for error in errors.values())
            is_setting = any(isinstance(error, ConfigError) for error in errors.values())
            suits_others = is_setting and self._cells[0].task and len(errors) < len(self._cells)
            cells = counted(len(self._cells), "cell")
            raise (InputError if is_input else MachineError)(
                f"{len(errors)} of {cells} cannot run, so none was started"
                + _listed({folder: str(error) for folder, error in errors.items()})
                + (f"\n{_FOR_SOME_CELLS}" if suits_others else "")
            )

    def _check_scorer(self, plans: Mapping[str, TaskPlan]) -> RunRecord:
        """Check the sandbox, the toolchains and the tests, once for all cells that share them."""
        tasks = [plan for plan in plans.values() if plan.scored and not plan.run.generation_only]
        key = tuple((p.task.spec, p.scoring, p.run.scheduler, *p.problems) for p in tasks)
        if key not in self._checked_scorers:
            self._checked_scorers[key] = checked_scorer(self._resources, with_scorer, plans)
        return self._checked_scorers[key]

    def _try(self, cell: GridCell, progress: Progress) -> Run | None:
        if run := self._finished.pop(cell, None):
            announce(run.record)
            return run
        try:
            spec, request = self._spec(cell), replace(self._request(cell), progress=progress)
            return run_model(spec, request.resolve(spec), request, resources=self._resources)
        except Exception as error:
            folder = self._folders[cell]
            known = isinstance(error, OvertError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            self._failures[folder] = reason.partition("\n")[0]
            log.warning("%s failed: %s", folder, reason if known else self._failures[folder])
        if not known:  # It may have left the model or the cluster in any state.
            self._resources.close()
        return None

    def _spec(self, cell: GridCell) -> ModelSpec:
        """The cell's model. Each is looked up once, so all its cells get the same commit."""
        choice = cell.get("generation_config")
        key = identity([_weights(cell), choice])
        if key not in self._specs:
            try:
                chosen = MODEL_DEFAULT if choice is None else choice
                self._specs[key] = specify(cell.get("model"), chosen, self._load_layers(cell))
            except OvertError as error:
                self._specs[key] = error
        if isinstance(spec_or_error := self._specs[key], OvertError):
            raise spec_or_error
        return replace(spec_or_error, user_layers=tuple(cell.layers))

    def _load_layers(self, cell: GridCell) -> Sequence[Layer]:
        """The cell's layers, with the most episodes that any cell asks of the same loaded model.

        That number sizes a started server, which would otherwise start again for an agent's task.
        """
        weights, name = _weights(cell), "max_episodes"
        asking = (other for other in self._cells if other.get(name) and _weights(other) == weights)
        busiest = max(asking, key=lambda other: other.get(name), default=cell)
        return [*cell.layers, *(layer.only([name]) for layer in busiest.layers)]

    def _resolved(self, cell: GridCell) -> Entries:
        """The cell's settings. Empty if it has a fault, which the check reports."""
        try:
            spec = self._spec(cell)
            tasks = resolve_tasks(spec, cell.get("tasks"), cell.layers)
        except OvertError:
            return {}
        shared, _ = split_shared({resolved.task.name: resolved.entries for resolved in tasks})
        return shared | {"model": Entry(spec.record().name)}

    def _request(self, cell: GridCell) -> RunRequest:
        folder, others = self._output / self._folders[cell], self._all_tasks if cell.task else ()
        return _CellRequest(cell.get("tasks"), folder, cell.layers, companions=others)

    @cached_property
    def _all_tasks(self) -> list[AnyTask]:
        tasks = []
        for cell in {identity(cell.get("tasks")): cell for cell in self._cells}.values():
            with suppress(OvertError):  # The check of that cell reports it.
                tasks += load_tasks(cell.get("tasks"), cell.layers)
        return tasks

    def _with_failures(self, record: SweepRecord) -> SweepRecord:
        cells = (
            cell.model_copy(update={"failure": self._failures.get(cell.folder, "")})
            for cell in record.cells
        )
        return record.model_copy(update={"cells": tuple(cells)})


class _GridProgress:
    """Adds each cell's progress to that of all the others."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._of_cell: dict[tuple[GridCell, Phase], tuple[int, int]] = {}
        self._done: Counter[Phase] = Counter()
        self._total: Counter[Phase] = Counter()

    def expect(self, cell: GridCell, plans: Mapping[str, TaskPlan], writer: RunWriter) -> None:
        sizes = {name: len(plan.problems) * plan.run.n_samples for name, plan in plans.items()}
        scored = [name for name, p in plans.items() if p.scored and not p.run.generation_only]
        generated = sum(sample.task in sizes for sample in writer.completed)
        judged = sum(sample.task in scored for sample in writer.judged)
        self._set(cell, "generating", generated, sum(sizes.values()))
        self._set(cell, "scoring", judged, sum(sizes[name] for name in scored))

    def report(self, cell: GridCell, phase: Phase, done: int, total: int) -> None:
        if (done, total) != self._of_cell[cell, phase] or done < total:
            self._set(cell, phase, done, total)
            self._progress(phase, self._done[phase], self._total[phase])

    def describe(self) -> str:
        return f"{self._done['generating']:,} of {self._total['generating']:,} samples generated"

    def _set(self, cell: GridCell, phase: Phase, done: int, total: int) -> None:
        done_before, total_before = self._of_cell.get((cell, phase), (0, 0))
        self._of_cell[cell, phase] = done, total
        self._done[phase] += done - done_before
        self._total[phase] += total - total_before


def _weights(cell: GridCell) -> str:
    """Equal for the cells that can share a loaded model."""
    pace = cell.get("base_url") and cell.get("max_episodes")  # It sets the requests in flight.
    return identity([pace, *(cell.get(name) for name in OF_LOADING)])


def _by_model(cells: Sequence[GridCell]) -> list[GridCell]:
    groups: dict[str, list[GridCell]] = {}
    for cell in cells:
        groups.setdefault(_weights(cell), []).append(cell)
    return [cell for group in groups.values() for cell in group]


def _in_force(spec: ModelSpec, plans: Mapping[str, TaskPlan]) -> str:
    """Equal for the cells that would do the very same work."""
    values: list[object] = [spec.name]
    for plan in plans.values():
        unused = () if plan.entries["do_sample"].value else ("seed",)
        active = {k: e.value for k, e in plan.entries.items() if e.active and k not in unused}
        values += [plan.task.spec, active]
    return identity(values)


def _listed(messages: Mapping[str, str]) -> str:
    """Each different message, under the cells that it is about."""
    folders: dict[str, list[str]] = {}
    for folder, message in messages.items():
        folders.setdefault(message, []).append(folder)
    paragraphs = [
        f"\n{some_of(cells, 3)}:\n  " + message.replace("\n", "\n  ")
        for message, cells in folders.items()
    ]
    more = len(paragraphs) - _MOST_ERRORS
    return "".join(paragraphs[:_MOST_ERRORS]) + (
        f"\nand {counted(more, 'other error')}" * (more > 0)
    )
