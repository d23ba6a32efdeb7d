"""`overt run`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from rich import filesize

from overt.analysis.formatting import counted
from overt.cli import options
from overt.cli.results import print_run, show_running
from overt.errors import InputError
from overt.models.spec import specify
from overt.runs.dry_run import DryRun
from overt.runs.evaluate import run_named
from overt.runs.experiments.repeat import repeat, repetition
from overt.runs.pipeline.plan import RunRequest
from overt.runs.store.run import run_with_tasks
from overt.settings.groups import GROUPS

EXAMPLES = (
    "overt run --model MODEL --tasks humaneval --chat --output runs/greedy",
    "overt run --like runs/greedy --temperature 0.8 --n_samples 10",
    "overt run --model MODEL --tasks mbppplus --chat --protocol evalplus",
    "overt run --model MODEL --tasks mbpp --chat --base_url http://localhost:8000",
)
COMMON = (
    *("chat", "protocol", "n_samples", "temperature", "max_new_tokens"),
    *("limit", "base_url", "precision"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="A folder, a Hub id, or a model's name on a server")
    options.add_tasks_option(parser)
    options.add_output_option(parser)
    parser.add_argument(
        "--like",
        type=Path,
        metavar="RUN",
        help="Repeat that run, given by its folder or its run.json, with the other flags on top",
    )
    options.add_config_option(parser)
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="Only check the run, and say what it would generate and download",
    )
    options.add_printing_options(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    if args.dry_run:
        _print_dry_run(_dry_run(args), args.json)
        return
    like, choice = args.like and run_with_tasks(args.like), args.generation_config
    with show_running(args) as progress:
        request = RunRequest(args.tasks, args.output, [options.typed_layer(args)], progress)
        if like:
            result = repeat(like, args.model, choice, request)
        else:
            result = run_named(args.model, choice, request)
    print_run(result, args)
    if like:
        print(repetition(like, result), file=sys.stderr if args.json else sys.stdout)


def _dry_run(args: argparse.Namespace) -> DryRun:
    if args.like or args.model is None:
        raise InputError("a dry run needs --model, and takes no --like", "name the model and tasks")
    request, planned = RunRequest(args.tasks, args.output, [options.typed_layer(args)]), DryRun()
    with show_running(args):
        planned.check(specify(args.model, args.generation_config, request.layers), request)
    return planned


def _print_dry_run(planned: DryRun, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(planned), indent=2))
        return
    for name, task in planned.tasks.items():
        amount = f"{task.to_generate:,} of {counted(task.samples, 'sample')}"
        budget = f", up to {task.max_new_tokens:,} tokens a reply" if task.max_new_tokens else ""
        print(f"{name}: would generate {amount} for {counted(task.problems, 'problem')}{budget}")
        if task.rescore:
            print(f"{name}: would score the stored samples again: {task.rescore}")
    downloads = (
        f"{what} ({filesize.decimal(size)})" if size else what
        for what, size in planned.downloads.items()
    )
    print(f"Would download {'; '.join(downloads) or 'nothing'}.")
    if planned.unchecked:
        print(f"Not checked: {'; '.join(dict.fromkeys(planned.unchecked))}.")
