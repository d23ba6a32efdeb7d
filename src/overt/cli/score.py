"""`overt score`."""

import argparse
from pathlib import Path

from overt.cli import options
from overt.cli.results import print_run, show_running
from overt.runs.pipeline.plan import RunRequest
from overt.runs.pipeline.score_run import score_samples
from overt.settings.groups import GROUPS, SCORING_NAMES

EXAMPLES = (
    "overt score samples.jsonl --tasks humanevalplus --output runs/mine",
    "overt score replies.jsonl --tasks mbpp --chat",
    "overt score runs/mine --timeout 10",
    "overt score --references --tasks humaneval",
)
COMMON = (
    *("chat", "protocol", "extractor", "grader", "problems", "limit"),
    *("timeout", "workers"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "samples",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="Samples of human-eval, EvalPlus (also its results or its folder), the bigcode "
        "harness, lm-evaluation-harness, MultiPL-E (a folder), CRUXEval, LiveCodeBench, "
        "BigCodeBench or DS-1000, Inspect's JSON log, or SWE-bench's predictions; a job folder of "
        "Harbor's; or a run folder, which is scored in place unless --output names another",
    )
    parser.add_argument(
        "--references", action="store_true", help="Score the benchmark's own solutions"
    )
    options.add_tasks_option(parser)
    options.add_output_option(parser)
    options.add_printing_options(parser)
    options.add_settings(parser, GROUPS, SCORING_NAMES)


def run(args: argparse.Namespace) -> None:
    with show_running(args) as progress:
        request = RunRequest(args.tasks, args.output, [options.typed_layer(args)], progress)
        result = score_samples(args.samples, args.references, request)
    print_run(result, args)
