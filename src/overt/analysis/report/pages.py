"""Renders the HTML pages of a run and of a comparison."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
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
from overt.analysis.differences import EFFECTS
from overt.analysis.patch_wording import patch_cautions, patch_facts
from overt.analysis.report import charts, rows, trajectories
from overt.analysis.report.contents import TaskContents
from overt.analysis.report.reading import read_contents
from overt.analysis.summary import summarize, summarize_task
from overt.analysis.tally import RunData
from overt.run_record import RunRecord
from overt.settings.layers import Entry, show

_PACKAGE = "overt.analysis.report"
_SCRIPTS = ("highlight.js", "lines.js", "samples.js", "trajectories.js", "problems.js")


def run_page(run: RunData) -> str:
    """Render `report.html` for `run`, finished or not."""
    record, contents = run.record, read_contents(run)
    summary = summarize(record, {name: task.tally for name, task in contents.items()})
    tasks = [_run_task(record, task, summary["tasks"][name]) for name, task in contents.items()]
    tags = [*rows.STANDINGS[:-1], *rows.STATUS_ORDER[1:], "truncated"]
    tags += trajectories.TAGS if any(task.workspaces for task in record.tasks.values()) else ()
    title = formatting.subject(record)
    return render_page(
        "run.html", title=title, record=record, tasks=tasks, tags=tags, summary=summary
    )


def comparison_page(comparison: Comparison, a: RunData, b: RunData) -> str:
    """Render the scores, the differences, and both runs' samples side by side."""
    first, second = read_contents(a), read_contents(b)
    tasks = []
    for task in comparison.tasks:
        old, new = first[task.task_a], second[task.task_b]
        cautions = [*task.notes, *_cautions("A", a, old), *_cautions("B", b, new)]
        tasks.append({**_compared_task(task, old, new), "cautions": cautions})
    return render_page(
        "comparison.html",
        title=f"{a.path.resolve().name} → {b.path.resolve().name}",
        subjects=(formatting.subject(a.record), formatting.subject(b.record)),
        comparison=comparison,
        tasks=tasks,
        tags=rows.CHANGES,
        effects=EFFECTS,
        left_over=formatting.LEFT_OVER,
    )


def _run_task(
    record: RunRecord, contents: TaskContents, summary: Mapping[str, Any]
) -> dict[str, Any]:
    name = contents.tally.record.name
    settings = record.settings_of(name)
    problems = rows.run_problems(contents)
    return {
        "name": name,
        "title": name,
        "record": record.tasks[name],
        "summary": summary,
        "extent": formatting.extent(summary),
        "scores": formatting.estimates_of(summary),
        "groups": formatting.group_scores(summary),
        "cautions": [*formatting.cautions(summary), *patch_cautions(summary), *_faults(contents)],
        "patch_facts": patch_facts(summary),
        "decoding": _decoding(settings),
        "statuses": rows.count_statuses(problems),
        "exceptions": sorted(contents.exceptions.items(), key=lambda e: (-e[1], e[0]))[:6],
        "curve": charts.curve(contents.tally),
        "histogram": charts.histogram(contents, _budget(settings)),
        **_list_values(problems, contents),
    }


def _faults(task: TaskContents) -> list[str]:
    return [
        f"The server gave no reply for {formatting.counted(count, 'sample')}: {message}"
        for message, count in task.faults.most_common(3)
    ]


def _budget(settings: Mapping[str, Entry]) -> int | None:
    limits = (settings[name].value for name in ("max_length", "max_new_tokens") if name in settings)
    return next(filter(None, limits), None)


def _decoding(settings: Mapping[str, Entry]) -> list[str]:
    """Name the few settings that a reader wants beside a score."""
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
    problems = rows.compared_problems(a, b, shared_problems(a.tally, b.tally))
    causes = task.attribution.causes if task.attribution else ()
    scores = [*task.scores.values(), *(c.scores["pass@1"] for c in causes if c.scores)]
    return {
        "name": task.task_a,
        "title": task.title.replace(" -> ", " → "),
        "result": task,
        "reach": ceil(20 * max(max(-score.low, score.high) for score in scores)) / 20,
        **_list_values(problems, a, b),
    }


def _list_values(problems: list[rows.ProblemLine], *runs: TaskContents) -> dict[str, Any]:
    """Gather what problems.html needs of a task, in one run or in two."""
    return {
        "contents": runs,
        "outputs": [contents.outputs.encoded() for contents in runs],
        "problems": problems,
        "marks": Counter(problem.mark for problem in problems),
    }


def render_page(template: str, **values: Any) -> str:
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
    """Set up Jinja so that every value is escaped, and a page may run only its own script."""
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
        cost=formatting.describe_cost,
        show=show,
        around_flags=re.compile(r"(--\w+)").split,
        thousands="{:,}".format,
        share="{:.2%}".format,
    )
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    script = "".join(map(_asset, _SCRIPTS))
    environment.globals.update(
        style=Markup(_asset("page.css") + _asset("problems.css")),
        link=rows.page_link,
        patch_tags=trajectories.TAGS,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return environment


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text(encoding="utf-8")
