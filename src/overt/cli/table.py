"""`overt table`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from overt.analysis.report.table_page import board_page
from overt.analysis.scoreboard.board import make_board
from overt.analysis.scoreboard.formats import TEXT_FORMATS
from overt.analysis.scoreboard.labels import parse_headings
from overt.analysis.scoreboard.metrics import parse_metrics
from overt.errors import InputError
from overt.files import read_json, write_atomic
from overt.runs.pages import report_links
from overt.runs.store.destinations import check_destination
from overt.runs.store.files import RUN_FILES, SWEEP
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import list_runs

log = logging.getLogger(__name__)

EXAMPLES = (
    "overt table runs/a runs/b",
    "overt table runs/grid --metric pass@1,pass@8 --format latex",
    "overt table runs/release --metric avg@4,tokens,cost --group_by difficulty --format json",
    "overt table runs/* --rows model,temperature --output scores.csv",
)

_FORMATS = {
    "md": "markdown", "tex": "latex", "csv": "csv", "json": "json", "html": "html", "htm": "html",
}  # fmt: skip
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
        help="With commas: pass@K, base_pass@K, avg@K, majority, reward, tokens, cost, steps or "
        "truncated (default: pass@1)",
    )
    parser.add_argument(
        "--group_by",
        action="append",
        metavar="LIST",
        help="Fields whose groups get columns, or none (default: the runs' own group_by)",
    )
    parser.add_argument(
        "--rows",
        action="append",
        default=[],
        metavar="LIST",
        help="What names a row: run, name, model or settings, with commas. tasks turns the table",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="Default: stdout")


def run(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower() if args.output else ""
    if suffix in (".json", ".jsonl"):
        _check_json_name(args.output)
    format = args.format or _FORMATS.get(suffix[1:], "markdown")
    metrics, runs = parse_metrics(_items(args.metric)), list_runs(args.runs)
    if args.output:
        folders = [Run(listed.run.path) for listed in runs if listed.run]
        check_destination(args.output, folders)
    fields = args.group_by and [field for field in _items(args.group_by) if field != "none"]
    board = make_board(runs, metrics, parse_headings(_items(args.rows), runs), fields)
    if format == "html":
        title = args.runs[0].resolve().name if len(args.runs) == 1 else "Runs"
        text = board_page(board, title, report_links(runs, args.output))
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


def _check_json_name(path: Path) -> None:
    """Refuse a name that Overt would read as something else, or that another kind of file has."""
    fix = "pass another name, that ends with .md, .tex, .csv, .json or .html"
    if path.suffix.lower() == ".jsonl" or path.name.lower() in (*RUN_FILES, SWEEP):
        raise InputError(f"{path} is named like a part of a run", fix)
    # A shell or `mktemp` may have made an empty file for it.
    if path.is_file() and path.stat().st_size:
        content = None
        with suppress(InputError):
            content = read_json(path)
        if not (isinstance(content, dict) and "scores" in content):
            raise InputError(f"{path} holds something other than a table", fix)


def _items(flags: Sequence[str]) -> list[str]:
    return [item.strip() for flag in flags for item in flag.split(",") if item.strip()]
