"""`overt table`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from overt.analysis.report.table_page import board_page
from overt.analysis.scoreboard.board import make_board
from overt.analysis.scoreboard.formats import TEXT_FORMATS
from overt.analysis.scoreboard.labels import parse_headings
from overt.analysis.scoreboard.metrics import parse_metrics
from overt.errors import InputError
from overt.files import write_atomic
from overt.runs.store.destinations import check_destination
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import list_runs

log = logging.getLogger(__name__)

EXAMPLES = (
    "overt table runs/a runs/b",
    "overt table runs/grid --metric pass@1,pass@8 --format latex",
    "overt table runs/* --rows model,temperature --output scores.csv",
)

_FORMATS = {"md": "markdown", "tex": "latex", "csv": "csv", "html": "html", "htm": "html"}
"""By the suffix of a file."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, metavar="RUN", nargs="+", help="A run, a sweep, or a folder of runs"
    )
    parser.add_argument(
        "--format",
        choices=[*TEXT_FORMATS, "html"],
        type=lambda word: _FORMATS.get(word.lower(), word.lower()),
        help="Default: that of --output's suffix, else markdown. html adds plots",
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="LIST",
        help="pass@K for any K, base_pass@K or majority, with commas (default: pass@1)",
    )
    parser.add_argument(
        "--rows",
        action="append",
        default=[],
        metavar="LIST",
        help="What names a row: run, model or settings, with commas. tasks turns the table",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="Default: stdout")


def run(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower() if args.output else ""
    if suffix in (".json", ".jsonl"):
        raise InputError(
            f"{args.output} is named like a part of a run, and a table is not JSON",
            "pass a name that ends with .md, .tex, .csv or .html",
        )
    format = args.format or _FORMATS.get(suffix[1:], "markdown")
    metrics, runs = parse_metrics(_items(args.metric)), list_runs(args.runs)
    if args.output:
        folders = [Run(listed.run.path) for listed in runs if listed.run]
        check_destination(args.output, folders)
    board = make_board(runs, metrics, parse_headings(_items(args.rows), runs))
    if format == "html":
        text = board_page(board, args.runs[0].resolve().name if len(args.runs) == 1 else "Runs")
    else:
        text = TEXT_FORMATS[format](board)
    if format != "markdown" or args.output or not sys.stdout.isatty():  # Or it would show twice.
        for warning in board.warnings:
            log.warning("%s", warning)
    for note in board.notes if format == "csv" else ():
        log.info("%s", note)
    if args.output:
        write_atomic(args.output, text.encode(errors="backslashreplace").decode())
        print(f"wrote {args.output}", file=sys.stderr)
    else:
        sys.stdout.write(text)


def _items(flags: Sequence[str]) -> list[str]:
    return [item.strip() for flag in flags for item in flag.split(",") if item.strip()]
