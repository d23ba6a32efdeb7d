"""`overt run`."""

import argparse
from pathlib import Path

from overt.cli import options
from overt.cli.progress import show_progress
from overt.cli.results import print_run
from overt.runs.evaluate import run_named
from overt.runs.experiments.repeat import repeat, repetition
from overt.runs.pipeline.plan import RunRequest
from overt.runs.store.run import Run
from overt.settings.groups import GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="A folder, a Hub id, or a model's name on a server")
    options.add_tasks_option(parser)
    options.add_output_option(parser)
    parser.add_argument(
        "--like", type=Path, metavar="DIR", help="Repeat that run, with the other flags on top"
    )
    options.add_config_option(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    like, choice = args.like and Run(args.like), args.generation_config
    with show_progress() as progress:
        request = RunRequest(args.tasks, args.output, [options.typed_layer(args)], progress)
        if like:
            result = repeat(like, args.model, choice, request)
        else:
            result = run_named(args.model, choice, request)
    print_run(result)
    if like:
        print(repetition(like, result))
