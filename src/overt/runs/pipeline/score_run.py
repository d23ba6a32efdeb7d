"""The pipeline that judges samples which exist already: a file's, a run's or a task's own."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from overt.errors import InputError, some_of
from overt.runs.pipeline.judging import Judging
from overt.runs.pipeline.plan import RunRequest, TaskPlan, plan_task
from overt.runs.pipeline.sources import SampleSource, file_source, reference_source, run_source
from overt.runs.pipeline.start import begin, continuation_in, open_scorer, with_scorer
from overt.runs.store.resume import with_tasks
from overt.runs.store.run import Run
from overt.runs.store.stored_tasks import tasks_of
from overt.runs.store.writer import open_run
from overt.settings.layers import Entry, layers_from

log = logging.getLogger(__name__)

_SHOWN_RUN_SETTINGS = ("limit", "limit_start", "generation_only", "scheduler")


def score_samples(samples: Path | None, references: bool, order: RunRequest) -> Run:
    if references == (samples is not None):
        raise InputError(
            "both a samples file and --references were given" if references else "nothing to score",
            "pass either a samples file or --references",
        )
    if samples is None:
        return score_source(reference_source(order), order)
    if not samples.is_dir():
        return score_source(file_source(samples, order), order)
    run = Run(samples)
    if order.output is None or order.output.resolve() == samples.resolve():
        return _score_in_place(run, order)
    return score_source(run_source(run, order), order)


def score_source(source: SampleSource, order: RunRequest) -> Run:
    """All samples are read once before the folder is touched, so a bad line changes nothing."""
    counts = Counter((c.task, c.problem_id) for c in source.completions())
    with open_run(order.folder()) as writer:
        plans = {
            task.name: _with_samples(plan_task(task, order, False, writer.completed), counts)
            for task in source.tasks
        }
        records = (
            plan.record({**source.entries[name], **_run_entries(order)}, None)
            for name, plan in plans.items()
        )
        with open_scorer(order) as scorer:
            record = with_scorer(with_tasks(source.record, records), plans, scorer)
            begin(writer, continuation_in(writer, record))
            writer.import_completions(
                c for c in source.completions() if c.problem_id in plans[c.task].problems
            )
            if source.prompts:
                writer.set_prompts(plans, source.prompts)
            Judging(scorer, plans, writer, order.progress).finish()
    return Run(writer.path)


def _run_entries(order: RunRequest) -> dict[str, Entry]:
    entries = order.settings.explain()
    return {name: entries[name] for name in _SHOWN_RUN_SETTINGS}


def _with_samples(plan: TaskPlan, counts: Mapping[tuple[str, str], int]) -> TaskPlan:
    """Only the problems that have samples. The others, and uneven counts, are named."""
    name = plan.task.name
    if not plan.scored:
        raise InputError(f"{name} writes text, so it has nothing to score", "choose another task")
    found = {id: counts[name, id] for id in plan.problems if (name, id) in counts}
    if not found:
        raise InputError(
            f"there is no sample for any of the {len(plan.problems)} chosen problems of {name}",
            "check --tasks, --limit and --limit_start",
        )
    if missing := [id for id in plan.problems if id not in found]:
        log.warning("%s: the score is partial. There is no sample for %s", name, some_of(missing))
    usual = Counter(found.values()).most_common(1)[0][0]
    if uneven := [f"{id} has {count}" for id, count in found.items() if count != usual]:
        log.warning("%s: sample counts are uneven. Most have %d; %s", name, usual, some_of(uneven))
    return replace(plan, problems={id: plan.problems[id] for id in found})


def _score_in_place(run: Run, order: RunRequest) -> Run:
    """Give verdicts to a run's own samples. Its limits stay, unless the user sets others."""
    _check_same_extent(run, order)
    with open_run(run.path) as writer:
        stored = Run(run.path).record
        plans, records = {}, []
        for task in tasks_of(run, order.layers):
            settings = stored.settings_of(task.name)
            # A stored `sandbox none` may be somebody else's choice, so it is never inherited.
            kept = {k: entry for k, entry in settings.items() if k in ("timeout", "memory_mb")}
            again = replace(
                order,
                layers=[*layers_from(kept), *order.layers],
                problem_ids={task.name: stored.tasks[task.name].problem_ids},
            )
            plan = plans[task.name] = plan_task(task, again, False, writer.completed)
            settings["generation_only"] = Entry(False)
            records.append(plan.record(settings, stored.tasks[task.name].n_samples))
        with open_scorer(order) as scorer:
            record = with_scorer(with_tasks(stored, records), plans, scorer)
            begin(writer, continuation_in(writer, record))
            Judging(scorer, plans, writer, order.progress).finish()
    return Run(run.path)


def _check_same_extent(run: Run, order: RunRequest) -> None:
    chosen = {task.name for task in order.load_tasks()} if order.tasks else None
    limited = order.settings.limit is not None or order.settings.limit_start
    if limited or chosen not in (None, set(run.record.tasks)):
        raise InputError(
            f"{run.path} is scored in place only as a whole, for {', '.join(run.record.tasks)}",
            "pass another --output to score a part of it, or other tasks",
        )
