"""`overt export`: a run's samples in another tool's format, or its scores as a table."""

import argparse
import gzip
import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from overt.analysis.scoreboard.tables import csv_table, markdown_table, problems_csv
from overt.cli.options import add_settings, typed_layer
from overt.errors import InputError
from overt.files import open_atomic
from overt.runs.formats.write import SAMPLE_FORMATS, sample_lines
from overt.runs.pipeline.stored_tasks import read_from_copy, task_of
from overt.runs.store.destinations import check_destination
from overt.runs.store.files import HARBOR_JOBS
from overt.runs.store.run import Run, run_with_tasks
from overt.settings.groups import TaskSettings
from overt.tasks.task import Task
from overt.tasks.workspace_task import WorkspaceTask

log = logging.getLogger(__name__)

_SCORE_TABLES = {"markdown": markdown_table, "csv": csv_table}
_PROBLEM_TABLE = "problems-csv"

EXAMPLES = (
    "overt export runs/a --format evalplus --output samples.jsonl",
    "overt export runs/a runs/b --format csv",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="DIR", nargs="+", help="A run folder; several for scores")
    parser.add_argument(
        "--format",
        required=True,
        choices=[*SAMPLE_FORMATS, *_SCORE_TABLES, _PROBLEM_TABLE],
        type=lambda word: (
            word.lower()
            .replace("_", "-")
            .replace("humaneval", "human-eval")
            .replace("swe-bench", "swebench")
        ),
        help="Samples for that tool; a table of scores; or a table with a row for each problem",
    )
    parser.add_argument(
        "--tasks", metavar="TASK", help="The one task to export, or a copy of its file"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="Gzipped if it ends in .gz (default: stdout)"
    )
    add_settings(parser, [TaskSettings], only=["data_dir"])


def run(args: argparse.Namespace) -> None:
    runs = [run_with_tasks(path) for path in args.runs]
    if args.output:
        check_destination(args.output, runs)
        if args.format == "swebench" and args.output.suffix == ".json":
            raise InputError(
                "predictions are JSON Lines, which the authors' harness does not read from .json",
                f"pass --output {args.output}l",
            )
    pieces = _pieces(runs, args)
    if args.output is None:
        sys.stdout.writelines(pieces)
        return
    with open_atomic(args.output) as stream:
        if args.output.suffix == ".gz":
            with gzip.open(stream.buffer, "wt", encoding="utf-8", newline="") as packed:
                packed.writelines(pieces)
        else:
            stream.writelines(pieces)
    print(f"wrote {args.output}", file=sys.stderr)


def _pieces(runs: Sequence[Run], args: argparse.Namespace) -> Iterable[str]:
    if typed_layer(args).values and args.format not in SAMPLE_FORMATS:
        log.warning("--format %s reads no benchmark, so --data_dir is ignored", args.format)
    if args.tasks is not None:
        for stored in runs:
            _narrow(stored, args.tasks)
    if args.format in _SCORE_TABLES:
        return [_SCORE_TABLES[args.format]([(str(r.path), r.record, r.summary) for r in runs])]
    first, *others = runs
    if others:
        raise InputError(f"--format {args.format} takes one run", "export each run by itself")
    if args.format == _PROBLEM_TABLE:
        return [problems_csv(first.record, first.completions(), first.verdicts())]
    name, *more = first.record.tasks
    if more:
        raise InputError(
            f"{first.path} has several tasks, and a samples file holds one",
            f"pass --tasks with one of {', '.join(first.record.tasks)}",
        )
    task = None if first.record.tasks[name].harbor else task_of(first, name, [typed_layer(args)])
    if not isinstance(task, Task | WorkspaceTask):
        job = first.record.samples_file or first.path / HARBOR_JOBS / name
        raise InputError(
            f"the samples of {name} are trials, which --format {args.format} cannot hold",
            f"use Harbor's job folder, {job}",
        )
    return sample_lines(first, task, args.format)


def _narrow(run: Run, wanted: str) -> None:
    """Hide all tasks but `wanted` from `run`, in memory only."""
    if wanted not in run.record.tasks:
        read_from_copy(run, wanted)
    tasks = {name: task for name, task in run.record.tasks.items() if wanted in (name, task.spec)}
    if not tasks:
        raise InputError(
            f"{run.path} has no task {wanted}", f"pass one of {', '.join(run.record.tasks)}"
        )
    run.record = run.record.model_copy(update={"tasks": tasks})
