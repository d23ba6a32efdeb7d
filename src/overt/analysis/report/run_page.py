"""The page of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from overt.analysis import formatting
from overt.analysis.report import charts
from overt.analysis.report.contents import TaskContents, read_contents
from overt.analysis.report.html import render
from overt.analysis.run_data import RunData, subject
from overt.analysis.summary import summarize_tallies
from overt.analysis.tally import STATUSES
from overt.run_record import RunRecord
from overt.settings.layers import Entry

_STATUS_ORDER = (*STATUSES, "unscored", "pending")


@dataclass(frozen=True)
class ProblemRow:
    """One problem's results in one run, for the list of problems."""

    statuses: dict[str, int]
    passed: int
    samples: int
    truncated: int
    hint: str
    pack: str


def run_page(run: RunData) -> str:
    """`report.html` for `run`, finished or not."""
    record = run.record
    contents = read_contents(run)
    summary = summarize_tallies(record, {name: task.tally for name, task in contents.items()})
    tasks = [_task(record, name, contents[name], task) for name, task in summary["tasks"].items()]
    return render("run.html", title=subject(record), record=record, tasks=tasks)


def problem_row(task: TaskContents, problem_id: str) -> ProblemRow:
    problem = task.tally.problems[problem_id]
    samples, generated = task.tally.wanted(problem), problem.generated_bits.bit_count()
    counts = {
        **problem.statuses,
        "unscored": generated - problem.counts.samples,
        "pending": samples - generated,
    }
    return ProblemRow(
        {status: counts[status] for status in _STATUS_ORDER if counts.get(status)},
        problem.passed,
        samples,
        task.truncated_bits[problem_id].bit_count(),
        task.hints.get(problem_id, (0, ""))[1],
        task.packs[problem_id].encoded(),
    )


def _task(
    record: RunRecord, name: str, contents: TaskContents, summary: Mapping[str, Any]
) -> dict[str, Any]:
    settings = record.settings_of(name)
    rows = {problem: problem_row(contents, problem) for problem in contents.tally.problems}
    totals = {s: sum(row.statuses.get(s, 0) for row in rows.values()) for s in _STATUS_ORDER}
    return {
        "name": name,
        "record": record.tasks[name],
        "summary": summary,
        "extent": formatting.extent(summary),
        "scores": formatting.estimates_of(summary),
        "cautions": formatting.cautions(summary),
        "decoding": _decoding(settings),
        "statuses": {status: count for status, count in totals.items() if count},
        "exceptions": sorted(contents.exceptions.items(), key=lambda e: (-e[1], e[0]))[:4],
        "curve": charts.curve(contents.tally),
        "histogram": charts.histogram(contents, _budget(settings)),
        "counts_prompt": contents.counts_prompt,
        "shown_samples": contents.shown_samples,
        "rows": rows,
    }


def _budget(settings: Mapping[str, Entry]) -> int | None:
    limits = (settings[name].value for name in ("max_length", "max_new_tokens") if name in settings)
    return next(filter(None, limits), None)


def _decoding(settings: Mapping[str, Entry]) -> list[str]:
    """The few settings that a reader wants beside a score."""
    values = {name: entry.value for name, entry in settings.items()}
    if "do_sample" not in values:
        return []
    words = [f"temperature {values['temperature']}" if values["do_sample"] else "greedy"]
    if values.get("num_beams", 1) > 1:
        words = [f"{values['num_beams']} beams"]
    if budget := _budget(settings):
        words.append(
            f"{budget:,} tokens in all" if values.get("max_length") else f"{budget:,} new tokens"
        )
    if values.get("chat"):
        words.append("chat")
    return words + [str(values[name]) for name in ("precision", "backend") if values.get(name)]
