"""`overt run`."""

import argparse
import sys
from pathlib import Path

from overt.cli import options
from overt.cli.dry_run import print_dry_run
from overt.cli.results import print_run, show_running
from overt.errors import InputError
from overt.models.spec import specify
from overt.runs.dry_run import DryRun, dry_run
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
    options.add_dry_run_option(parser)
    options.add_printing_options(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    if args.dry_run:
        print_dry_run(_dry_run(args), args.json)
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
    request = RunRequest(args.tasks, args.output, [options.typed_layer(args)])
    with show_running(args):
        return dry_run(specify(args.model, args.generation_config, request.layers), request)
