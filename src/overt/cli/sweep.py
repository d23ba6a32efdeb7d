"""`overt sweep`."""

import argparse
import sys
from pathlib import Path

from overt.analysis.formatting import percent
from overt.analysis.scoreboard.formats import as_json, as_markdown
from overt.cli import options
from overt.cli.dry_run import print_dry_run
from overt.cli.results import show_running
from overt.runs.experiments.sweep import Sweep
from overt.runs.store.files import REPORT
from overt.runs.store.run import Run
from overt.settings.groups import GROUPS

EXAMPLES = (
    "overt sweep grid.yaml --output runs/grid",
    "overt sweep release.yaml --limit 5 --output runs/trial",
    "overt sweep grid.yaml --devices all --output runs/grid",
)
COMMON = ("n_samples", "limit", "devices", "scheduler")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="Settings in YAML, TOML or JSON, with models under runs: or lists to vary under grid:",
    )
    options.add_output_option(
        parser,
        "The folder of runs, which the same command resumes (default: runs/ and FILE's name)",
    )
    parser.add_argument("--model", help="The model, in place of the file's")
    options.add_tasks_option(parser)
    options.add_dry_run_option(parser)
    options.add_printing_options(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    output = args.output or Path("runs", args.file.stem)
    named = {name: value for name in ("model", "tasks") if (value := getattr(args, name))}
    typed = named | options.typed_settings(args)
    if args.dry_run:
        with show_running(args):
            planned = Sweep(args.file, typed, output).dry_run()
        print_dry_run(planned, args.json)
        return
    with show_running(args) as progress:
        sweep = Sweep(args.file, typed, output)
        board = sweep.run(progress, (lambda _: None) if args.quiet else _print_scores)
    if not args.quiet:
        print(file=sys.stderr)
    print(as_json(board) if args.json else as_markdown(board), end="", flush=True)
    if not args.quiet:
        print(f"Stored in {output}; open {output / REPORT}", file=sys.stderr)
    sweep.raise_failures()


def _print_scores(result: Run) -> None:
    for name, task in result.summary["tasks"].items():
        if "pass@1" in task:
            print(f"{name}: pass@1 {percent(task['pass@1'])}", file=sys.stderr)
