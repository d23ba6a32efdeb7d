"""Writes Markdown and CSV tables, with cells escaped against markup and formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from overt.analysis.formatting import estimates_of, percent, score_label, subject
from overt.analysis.tally import STATUSES, tally
from overt.printable import printable
from overt.records import Completion, Verdict
from overt.run_record import RunRecord

Summarized: TypeAlias = tuple[str, RunRecord, Mapping[str, Any]]
"""A run's label, record and summary."""

_COLUMNS = (
    "run", "model", "task", "metric", "score", "low", "high",
    "problems", "total_problems", "samples", "pending", "out_of_tokens", "timeouts", "edition",
)  # fmt: skip
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def csv_table(runs: Iterable[Summarized]) -> str:
    """Give a row for each score of each task of each run, as shares of 1.

    A task with pending samples, or with none scored, has one row without a score.
    """
    return csv_text([_COLUMNS, *([row.get(column) for column in _COLUMNS] for row in _rows(runs))])


def markdown_table(runs: Iterable[Summarized]) -> str:
    """Give the rows of `csv_table`, in percent and for reading."""
    lines = [["Run", "Model", "Task", "Metric", "Score", "95% interval", "Problems", "Samples"]]
    for row in _rows(runs):
        score = ["", f"{row['pending']:,} pending" if row["pending"] else "not scored", ""]
        if "score" in row:
            interval = f"{percent(row['low'])} to {percent(row['high'])}"
            score = [score_label(row["metric"]), percent(row["score"]), interval]
        problems = f"{row['problems']:,}"
        if row["partial"]:
            problems += f" of {row['total_problems']:,}"
        task = f"{row['task']} ({row['edition']})" if "edition" in row else row["task"]
        names = map(markdown_text, (row["run"], row["model"], task))
        lines.append([*names, *score, problems, f"{row['samples']:,}"])
    return markdown_grid(lines, left=4, padded=False)


def problems_csv(
    record: RunRecord, completions: Iterable[Completion], verdicts: Iterable[Verdict]
) -> str:
    """Give a row for each problem, with its samples counted by status."""
    rows: list[Sequence[object]] = [("task", "problem_id", "samples", *STATUSES, "unscored")]
    for name, task in tally(record, completions, verdicts).items():
        for problem_id, problem in task.problems.items():
            counts = [problem.statuses[status] for status in STATUSES]
            samples = task.wanted(problem)
            rows.append((name, problem_id, samples, *counts, samples - sum(counts)))
    return csv_text(rows)


def _rows(runs: Iterable[Summarized]) -> Iterator[dict[str, Any]]:
    for label, record, summary in runs:
        for name, task in summary["tasks"].items():
            row = {
                **task,
                "run": label,
                "model": subject(record),
                "task": name,
                "out_of_tokens": task["finish_reasons"].get("length", 0),
                "timeouts": task["statuses"].get("timeout", 0),
            }
            scores = {} if "provisional" in task else estimates_of(task)
            for metric, (value, low, high) in scores.items():
                yield row | {"metric": metric, "score": value, "low": low, "high": high}
            if not scores:
                yield row


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    # Quote all text, since a spreadsheet in some locales also splits cells at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_escape_formula(cell) for cell in row] for row in rows)
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before a formula, so that a spreadsheet takes it as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def markdown_grid(lines: Sequence[Sequence[str]], left: int, *, padded: bool) -> str:
    """Lay out a header and its rows of Markdown. The first `left` columns are aligned left."""
    columns = []
    for number, (heading, *cells) in enumerate(zip(*lines, strict=True)):
        width = max(3, *map(len, [heading, *cells])) if padded else 0
        pad, rule = (str.ljust, "---") if number < left else (str.rjust, "--:")
        columns.append([pad(cell, width) for cell in (heading, rule.rjust(width, "-"), *cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def markdown_text(value: object) -> str:
    text = " ".join(printable(value).split()) if isinstance(value, str) else value
    return _MARKUP.sub(r"\\\g<0>", str(_escape_formula(text)))
