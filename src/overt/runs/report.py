"""Writes the HTML page of a run."""

from pathlib import Path

from overt.analysis.report.run_page import run_page
from overt.runs.disk import replace_file
from overt.runs.folder import REPORT, Run


def write_report(run: Run, path: Path | None = None) -> Path:
    """Write the page of `run` to `path`, or else into its folder."""
    path = path or run.path / REPORT
    replace_file(path, [run_page(run).encode()])
    return path
