"""Prints a run's summary."""

import argparse
import json
import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from overt.analysis.formatting import (
    cautions,
    counted,
    describe_cost,
    estimates_of,
    extent,
    group_scores,
    percent,
    score_label,
)
from overt.analysis.patch_wording import patch_cautions, patch_facts
from overt.cli.progress import show_progress
from overt.errors import OvertError
from overt.runs.pipeline.plan import Progress
from overt.runs.store.files import REPORT, SUMMARY
from overt.runs.store.run import Run

_WIDTH = 100
_FINISHES = {
    "stop": "at a stop string",
    "eos": "at an end token",
    "length": "ran out of tokens",
    "context": "did not fit the context",
    "content_filter": "blocked by the provider",
}


@contextmanager
def show_running(args: argparse.Namespace) -> Iterator[Progress]:
    """Show a run's progress, unless it is to be quiet. If an error ends it, print its scores."""
    try:
        with _only_warnings() if args.quiet else show_progress() as progress:
            yield progress
    except OvertError as error:
        if error._unfinished_run:
            _print_stored_summary(error._unfinished_run, args.json)
            if args.quiet and not args.output:
                print(f"Stored in {error._unfinished_run}", file=sys.stderr)
        raise


def print_run(result: Run, args: argparse.Namespace | None = None) -> None:
    """Print the summary as `args` ask. Even a quiet run names a folder that the user did not."""
    _print_stored_summary(result.path, bool(args and args.json))
    if not (args and args.quiet and args.output):
        print(f"Stored in {result.path}; open {result.path / REPORT}", file=sys.stderr)


@contextmanager
def _only_warnings() -> Iterator[Progress]:
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    logger = logging.getLogger("overt")
    with ExitStack() as restore, disable_progress_bars():
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
        yield lambda *_: None


def _print_stored_summary(folder: Path, as_json: bool) -> None:
    text = (folder / SUMMARY).read_text("utf-8")
    if as_json:
        print(text, end="")
    else:
        print_summary(json.loads(text))
    sys.stdout.flush()  # In a job's log, it comes before what follows on stderr.


def print_summary(summary: Mapping[str, Any]) -> None:
    """Print each task's scores with their intervals, its counts, and any cautions."""
    parts = [_task(name, task) for name, task in summary["tasks"].items()]
    if len(parts) > 1:
        parts += [f"cost of all tasks: {cost}" for cost in describe_cost(summary)]
    print("\n\n".join(parts))


def paragraph(text: str) -> str:
    """`text` as an indented paragraph that fits the screen."""
    return textwrap.fill(
        text, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def aligned(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """`rows` as lines of text, with the columns padded to equal widths."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _task(name: str, task: Mapping[str, Any]) -> str:
    rows = aligned(
        [*_score_rows(task), *_turn_rows(task), *_group_rows(task), *_count_rows(task)], "  "
    )
    warnings = map(paragraph, [*cautions(task), *patch_cautions(task)])
    return "\n".join([f"{name}: {extent(task)}", *rows, *warnings])


def _score_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not task["scored"]:
        return [("score", f"none: {counted(task['generated'], 'sample')} generated, none scored")]
    several = task["samples_per_problem"]["max"] > 1
    rows = []
    for name, (value, low, high) in estimates_of(task).items():
        text = f"{percent(value):<6}  95% interval {percent(low)} to {percent(high)}"
        if "provisional" in task:
            text += f"  (provisional: {task['scored']:,} of {task['samples']:,} samples scored)"
        elif name == "majority" or not several:
            text += f"  ({round(value * task['problems']):,} of {task['problems']:,})"
        elif name == "pass@1":
            text += f"  ({task['passed']:,} of {task['samples']:,} samples)"
        rows.append((score_label(name), text))
    unavailable = list(task.get("unavailable", {}).items()) if several else []
    return rows + [(name, f"unavailable: {reason}") for name, reason in unavailable[:1]]


def _turn_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    scores = enumerate(task.get("pass@1_by_turn", ()), 1)
    return [(f"after turn {turn}", percent(score)) for turn, score in scores]


def _group_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for heading, groups in group_scores(task).items():
        table = [
            (name, percent(score.value).rjust(6), f"({counted(problems, 'problem')})")
            for name, (score, problems) in groups.items()
        ]
        rows += [("" if n else heading, line) for n, line in enumerate(aligned(table))]
    return rows


def _count_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    statuses = dict(task["statuses"])
    if unscored := task["pending"] - task.get("to_retry", 0):
        statuses["pending"] = unscored
    finishes = task["finish_reasons"]
    if finishes:
        finishes = {**finishes, "length": finishes.get("length", 0)}
    rows = {
        "statuses": [f"{count:,} {status}" for status, count in statuses.items()],
        "endings": [f"{count:,} {_FINISHES.get(why, why)}" for why, count in finishes.items()],
        **patch_facts(task),
    }
    if task["tokens"]["reasoning"] or task.get("cached_tokens") or "steps" in task:
        cached = f" ({task['cached_tokens']:,} cached)" if task.get("cached_tokens") else ""
        counts = ((kind, count) for kind, count in task["tokens"].items() if count is not None)
        rows["tokens"] = [f"{n:,} {kind}{cached * (kind == 'prompt')}" for kind, n in counts]
    rows["cost"] = describe_cost(task)
    return [(label, ", ".join(parts)) for label, parts in rows.items() if parts]
