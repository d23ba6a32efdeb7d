"""`overt compare`."""

import argparse
import json
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from overt.analysis.comparison import Attribution, Comparison, TaskComparison, compare_runs
from overt.analysis.differences import EFFECTS, Difference
from overt.analysis.formatting import LEFT_OVER, counted, judgement, percent, points, score_label
from overt.analysis.intervals import PairedScore
from overt.cli import options
from overt.cli.progress import show_progress
from overt.cli.results import aligned, paragraph
from overt.errors import InputError
from overt.runs.compare import refuse_unused
from overt.runs.experiments.attribution import TRIAL_SETTINGS, Study
from overt.runs.pages import check_page_path, write_comparison
from overt.runs.store.run import Run, run_with_tasks
from overt.settings.groups import GROUPS

_MOST_NAMED = 30
_REGRESSION = 3

EXAMPLES = (
    "overt compare runs/a runs/b --report a-vs-b.html",
    "overt compare runs/a runs/b --attribute",
)
COMMON = ("devices",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=Path, metavar="A", help="A run folder")
    parser.add_argument("b", type=Path, metavar="B", help="Another; differences are B minus A")
    parser.add_argument("--json", action="store_true", help="Print the comparison as JSON")
    parser.add_argument("--report", type=Path, metavar="FILE", help="Also write it as an HTML page")
    parser.add_argument(
        "--fail_on_regression",
        action="store_true",
        help="Exit with 3 if B's pass@1 on some task is lower by more than noise",
    )
    parser.add_argument(
        "--attribute",
        action="store_true",
        help="Run A again with each difference changed alone, in trials that take --devices",
    )
    parser.add_argument("--dry_run", action="store_true", help="Only say how much work that is")
    options.add_output_option(parser, "Where trials are kept (default: A-vs-B beside A)")
    options.add_settings(parser, GROUPS, only=TRIAL_SETTINGS)


def run(args: argparse.Namespace) -> None:
    if args.report:
        check_page_path(args.report)
    a, b, typed = run_with_tasks(args.a), run_with_tasks(args.b), options.typed_layer(args)
    comparison = compare_runs(a, b)
    if args.attribute:
        study = Study(a, b, comparison, typed, args.output)
        study.announce()
        if not args.dry_run:
            with show_progress() as progress:
                comparison = study.run(progress)
    else:
        refuse_unused([*typed.values, *(n for n in ("output", "dry_run") if getattr(args, n))])
    print(json.dumps(comparison.to_json(), indent=2) if args.json else _text(comparison))
    if args.report:
        print(f"Wrote {write_comparison(comparison, args.report)}", file=sys.stderr)
    if args.fail_on_regression:
        _fail_on_regression(comparison, a, b)


def _fail_on_regression(comparison: Comparison, *runs: Run) -> None:
    """Exit with 3 if B is worse. An unfinished run cannot pass, as its rest may be worse."""
    scores = {task.title: task.scores["pass@1"] for task in comparison.tasks}
    worse = [
        f"{title} ({points(score.difference)} points)"
        for title, score in scores.items()
        if score.significant and score.difference < 0
    ]
    if worse:
        print(f"regression: B is worse by more than noise on {', '.join(worse)}", file=sys.stderr)
        raise SystemExit(_REGRESSION)
    for stored in runs:
        for name, task in stored.summary["tasks"].items():
            if "pass@1" not in task and stored.record.tasks[name].metric != "none":
                raise InputError(
                    f"{name} in {stored.path} has no final score, so a regression may be hidden",
                    "finish that run with the command that began it, or with overt score",
                )


def _text(comparison: Comparison) -> str:
    heading = "\n".join([f"A: {comparison.a}", f"B: {comparison.b}", *comparison.notes])
    return "\n\n".join([heading, *map(_task, comparison.tasks)])


def _task(task: TaskComparison) -> str:
    lines = [f"{task.title}: {counted(task.problems, 'problem')} in both"]
    rows = [
        (score_label(name), f"{percent(score.a)} -> {percent(score.b)}", *_score_cells(score))
        for name, score in task.scores.items()
    ]
    lines += aligned(rows, "  ")
    lines += map(paragraph, [task.verdict, *task.notes])
    for side, problems in (("A", task.lost), ("B", task.gained)):
        rest = ", ... (--json lists all)" if len(problems) > _MOST_NAMED else ""
        named = ", ".join(problems[:_MOST_NAMED]) + rest
        lines.append(paragraph(f"Solved only in {side} ({len(problems):,}): {named or 'none'}"))
    lines += ["", *_differences(task.differences)]
    if task.attribution:
        lines += ["", *_attribution(task.attribution)]
    return "\n".join(lines)


def _score_cells(score: PairedScore) -> tuple[str, ...]:
    interval = f"95% interval {points(score.low)} to {points(score.high)}"
    return f"{points(score.difference)} points", interval, judgement(score)


def _differences(differences: Sequence[Difference]) -> list[str]:
    if not differences:
        return ["Nothing that the runs recorded differs."]
    lines = []
    width = max(len(difference.name) for difference in differences)
    for effect, group in groupby(differences, key=lambda difference: difference.effect):
        lines.append(f"Differs, and {EFFECTS[effect]}:")
        for difference in group:
            texts = filter(None, [f"A: {difference.a}", f"B: {difference.b}", difference.note])
            lines += [
                f"  {'' if row else difference.name:<{width}}  {text}"
                for row, text in enumerate(texts)
            ]
    return lines


def _attribution(attribution: Attribution) -> list[str]:
    rows = [
        (
            cause.name,
            *(_score_cells(cause.scores["pass@1"]) if cause.scores else ("not tried", "", "")),
        )
        for cause in attribution.causes
    ]
    left_over = points(attribution.left_over["pass@1"])
    *tried, rest = aligned([*rows, ("left over", f"{left_over} points", "", "")], "  ")
    lines = ["What each change alone does to A's pass@1:"]
    for line, cause in zip(tried, attribution.causes, strict=True):
        lines += [line, *(f"    {text}" for text in (cause.change, cause.note) if text)]
    return [*lines, rest, *([f"    {LEFT_OVER}"] if left_over != points(0) else [])]
