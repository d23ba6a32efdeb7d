"""Writes the HTML page of a run, or of a comparison."""

from pathlib import Path

from overt.analysis.comparison import Comparison
from overt.analysis.report.pages import comparison_page, run_page
from overt.errors import InputError
from overt.files import write_atomic
from overt.runs.store.destinations import check_destination
from overt.runs.store.files import REPORT
from overt.runs.store.run import Run


def write_report(run: Run, path: Path | None = None) -> Path:
    """Write the page of `run` to `path`, or else into its folder."""
    path = path or run.path / REPORT
    write_atomic(path, run_page(run))
    return path


def write_comparison(comparison: Comparison, path: Path) -> Path:
    write_atomic(path, comparison_page(comparison, Run(comparison.a), Run(comparison.b)))
    return path


def check_page_path(path: Path, page_of: Path | None = None) -> None:
    """Refuse a path that is no HTML file's, or is the page of a folder other than `page_of`."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(
            f"{path} is not the name of an HTML file", "pass a file's name that ends with .html"
        )
    check_destination(path, page_of=page_of)
