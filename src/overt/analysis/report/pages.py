"""The HTML pages of a run and of a comparison: gathers their values, and fills the templates."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import ceil
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from platformdirs import user_cache_path

from overt.analysis import formatting
from overt.analysis.comparison import Comparison, TaskComparison, shared_problems
from overt.analysis.differences import BEARINGS
from overt.analysis.report import charts
from overt.analysis.report.contents import TaskContents, read_contents
from overt.analysis.summary import summarize_task
from overt.analysis.tally import STATUSES, RunData
from overt.run_record import RunRecord
from overt.settings.layers import Entry, show

_PACKAGE = "overt.analysis.report"
_STATUS_ORDER = (*STATUSES, "unscored", "pending")
_CHANGES = ("lost", "gained", "worse", "better", "same")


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
    tasks = [_run_task(record, name, task) for name, task in read_contents(run).items()]
    return _render("run.html", title=formatting.subject(record), record=record, tasks=tasks)


def comparison_page(comparison: Comparison, a: RunData, b: RunData) -> str:
    """The scores, the differences, and each problem with both runs' samples side by side."""
    first, second = read_contents(a), read_contents(b)
    tasks = []
    for task in comparison.tasks:
        old, new = first[task.task_a], second[task.task_b]
        cautions = [*task.notes, *_cautions("A", a, old), *_cautions("B", b, new)]
        tasks.append({**_compared_task(task, old, new), "cautions": cautions})
    return _render(
        "comparison.html",
        title=f"{a.path.resolve().name} → {b.path.resolve().name}",
        subjects=(formatting.subject(a.record), formatting.subject(b.record)),
        comparison=comparison,
        tasks=tasks,
        bearings=BEARINGS,
        left_over=formatting.LEFT_OVER,
    )


def _problem_row(task: TaskContents, problem_id: str) -> ProblemRow:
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


def _run_task(record: RunRecord, name: str, contents: TaskContents) -> dict[str, Any]:
    summary = summarize_task(record, contents.tally)
    settings = record.settings_of(name)
    rows = {problem: _problem_row(contents, problem) for problem in contents.tally.problems}
    totals = {s: sum(row.statuses.get(s, 0) for row in rows.values()) for s in _STATUS_ORDER}
    return {
        "name": name,
        "record": record.tasks[name],
        "summary": summary,
        "extent": formatting.extent(summary),
        "scores": formatting.estimates_of(summary),
        "groups": formatting.group_scores(summary),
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


def _cautions(side: str, run: RunData, task: TaskContents) -> list[str]:
    cautions = formatting.limits_reached(summarize_task(run.record, task.tally))
    return [f"In {side}, {caution}" for caution in cautions]


def _compared_task(task: TaskComparison, a: TaskContents, b: TaskContents) -> dict[str, Any]:
    problems = shared_problems(a.tally, b.tally)
    rows = {name: (_problem_row(a, name), _problem_row(b, name)) for name in problems}
    changes = {name: _change(*sides) for name, sides in rows.items()}
    counts = Counter(changes.values())
    causes = task.attribution.causes if task.attribution else ()
    scores = [*task.scores.values(), *(c.scores["pass@1"] for c in causes if c.scores)]
    return {
        "result": task,
        "language": a.tally.record.language,
        "reach": ceil(20 * max(max(-score.low, score.high) for score in scores)) / 20,
        "rows": [
            (name, changes[name], *rows[name])
            for name in sorted(rows, key=lambda name: _CHANGES.index(changes[name]))
        ],
        "changes": {change: counts[change] for change in _CHANGES},
    }


def _change(a: ProblemRow, b: ProblemRow) -> str:
    if bool(a.passed) != bool(b.passed):
        return "lost" if a.passed else "gained"
    before, after = a.passed / a.samples, b.passed / b.samples
    return "same" if before == after else "better" if after > before else "worse"


def _render(template: str, **values: Any) -> str:
    """Render a page. Lone surrogates are escaped, so that it can be written as UTF-8."""
    page = _environment().get_template(template).render(values)
    return page.encode(errors="backslashreplace").decode()


class _TemplateCache(jinja2.FileSystemBytecodeCache):
    """Keeps the compiled templates if it can, since compiling them outlasts a small run."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(Exception):  # A damaged file fails in many ways, and is then written again.
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    """Every value is escaped, and the page may run only its own script."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        bytecode_cache=_TemplateCache(str(user_cache_path("overt") / "templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=formatting.percent,
        points=formatting.points,
        counted=formatting.counted,
        score_label=formatting.score_label,
        judgement=formatting.judgement,
        show=show,
        with_arrow=lambda title: title.replace(" -> ", " → "),
        around_flags=re.compile(r"(--\w+)").split,
        thousands="{:,}".format,
        share="{:.2%}".format,
    )
    script = _asset("highlight.js") + _asset("problems.js")
    environment.globals.update(
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return environment


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text(encoding="utf-8")
