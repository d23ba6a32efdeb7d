"""Writes the HTML page of a run, a comparison or a sweep."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from overt.analysis.comparison import Comparison
from overt.analysis.report.conversations import conversations_page
from overt.analysis.report.pages import comparison_page, run_page
from overt.analysis.report.table_page import board_page
from overt.analysis.scoreboard.board import Board, make_board
from overt.analysis.scoreboard.listed import ListedRun
from overt.analysis.scoreboard.metrics import usual_metrics
from overt.errors import InputError
from overt.files import write_atomic
from overt.runs.store.destinations import check_destination
from overt.runs.store.files import REPORT
from overt.runs.store.run import Run
from overt.runs.store.steps import step_journal
from overt.runs.store.sweep_folder import cells_of, is_sweep


def write_report(run: Run, path: Path | None = None) -> Path:
    """Write the page of `run` to `path`, or else into its folder."""
    path = path or run.path / REPORT
    if run.record.kind == "serve":
        exchanges = ((line.as_step(), line.fault) for line in step_journal(run.path))
        write_atomic(path, conversations_page(run.record, exchanges))
    else:
        write_atomic(path, run_page(run))
    return path


def write_comparison(comparison: Comparison, path: Path) -> Path:
    write_atomic(path, comparison_page(comparison, Run(comparison.a), Run(comparison.b)))
    return path


def write_sweep_page(folder: Path, path: Path | None = None) -> Board:
    """Write the page of the sweep in `folder` to `path`, or else into that folder."""
    runs, path = list(cells_of(folder)), path or folder / REPORT
    board = make_board(runs, usual_metrics(runs))
    write_atomic(path, board_page(board, folder.resolve().name, report_links(runs, path)))
    return board


def report_links(runs: Iterable[ListedRun], page: Path | None) -> dict[ListedRun, str]:
    """Give the address of each run's report, relative to `page` or else to the working folder."""
    start = (page.parent if page else Path()).resolve()
    reports = {listed: listed.run.path.resolve() / REPORT for listed in runs if listed.run}
    return {
        listed: quote(os.fsencode(os.path.relpath(report, start)))
        for listed, report in reports.items()
        if report.is_file()
    }


def refresh_sweep_page(cell: Path) -> None:
    """Write the page of the sweep again, if the run `cell` belongs to one."""
    if is_sweep(folder := cell.resolve().parent):
        write_sweep_page(folder)


def check_page_path(path: Path, page_of: Path | None = None) -> None:
    """Refuse a path that is no HTML file's, or is the page of a folder other than `page_of`."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(
            f"{path} is not the name of an HTML file", "pass a file's name that ends with .html"
        )
    check_destination(path, page_of=page_of)
