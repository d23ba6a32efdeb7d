"""`overt report`."""

import argparse
from pathlib import Path

from overt.analysis.comparison import compare_runs
from overt.runs.pages import check_page_path, write_comparison, write_report, write_sweep_page
from overt.runs.store.files import REPORT
from overt.runs.store.run import Run, folder_of, run_with_tasks
from overt.runs.store.sweep_folder import is_sweep

EXAMPLES = (
    "overt report runs/a",
    "overt report runs/a runs/b --output a-vs-b.html",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="A run or a sweep, finished or not"
    )
    parser.add_argument(
        "other", type=Path, nargs="?", metavar="OTHER", help="A run folder to compare it with"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="The page to write (default: DIR/report.html, or comparison.html for two runs)",
    )


def run(args: argparse.Namespace) -> None:
    if args.output:
        check_page_path(args.output, None if args.other else folder_of(args.folder))
    if args.other is None and is_sweep(args.folder):
        write_sweep_page(args.folder, args.output)
        print(args.output or args.folder / REPORT)
        return
    if args.other is None:
        print(write_report(Run(args.folder), args.output))
    else:
        comparison = compare_runs(run_with_tasks(args.folder), run_with_tasks(args.other))
        print(write_comparison(comparison, args.output or Path("comparison.html")))
