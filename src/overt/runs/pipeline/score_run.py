"""The pipeline that judges samples which exist already: a file's, a run's or a task's own."""

import logging
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from overt.errors import InputError, OvertError, some_of
from overt.records import Completion, RenderedPrompt
from overt.runs.formats.layouts import sample_files
from overt.runs.harbor.imported import is_job
from overt.runs.pages import refresh_sweep_page
from overt.runs.pipeline.driver import Driver
from overt.runs.pipeline.episodes import Episodes
from overt.runs.pipeline.folder import open_run
from overt.runs.pipeline.instances import made_ready, with_empty_patches
from overt.runs.pipeline.job_import import import_job
from overt.runs.pipeline.plan import RunRequest, TaskPlan, plan_tasks
from overt.runs.pipeline.reopening import check_feedback_holds, unjudged_tries
from overt.runs.pipeline.sources import (
    SampleSource,
    collection_source,
    file_source,
    reference_source,
    run_source,
)
from overt.runs.pipeline.start import (
    AnyScorer,
    begin,
    open_scorer,
    with_failed_references,
    with_scorer,
)
from overt.runs.pipeline.stored_tasks import resolve_stored, with_history
from overt.runs.pipeline.workspaces import Workspaces, open_workspaces
from overt.runs.store.files import RECORD
from overt.runs.store.journal import writing
from overt.runs.store.resume import check_origin, with_tasks
from overt.runs.store.run import Run, run_with_tasks
from overt.runs.store.writer import RunWriter
from overt.tasks.prompts import own_prompt

log = logging.getLogger(__name__)


def score_samples(
    samples: Path | list[object] | None, references: bool, request: RunRequest
) -> Run:
    if references == (samples is not None):
        raise InputError(
            "both a samples file and --references were given" if references else "nothing to score",
            "pass either a samples file or --references",
        )
    if isinstance(samples, Path) and not (samples / RECORD).exists() and is_job(samples):
        return import_job(samples, request)
    if isinstance(samples, Path) and samples.is_dir() and not _is_other_tools_folder(samples):
        run = run_with_tasks(samples)
        in_place = request.output is None or request.output.resolve() == samples.resolve()
        if in_place or not request.tasks:
            _refuse_trials(name for name, task in run.record.tasks.items() if task.harbor)
        if in_place:
            return _score_in_place(samples, request)
        return score_source(run_source(run, request), request)
    tasks = request.resolve()
    if samples is None:
        if any(resolved.harbor for resolved in tasks):
            from overt.runs.pipeline.solutions import run_solutions  # Only Linux can import it.

            return run_solutions(tasks, request)
        return score_source(reference_source(tasks), request)
    _refuse_trials(resolved.task.name for resolved in tasks if resolved.harbor)
    if isinstance(samples, list) or samples.is_dir():
        return score_source(collection_source(samples, tasks), request)
    return score_source(file_source(samples, tasks), request)


def _refuse_trials(tasks: Iterable[str]) -> None:
    for name in tasks:
        raise InputError(
            f"the trials of {name} cannot be graded again, as their containers are gone",
            "use overt run for new trials, or give overt score a job folder of Harbor's",
        )


def _is_other_tools_folder(path: Path) -> bool:
    return path.is_dir() and not (path / RECORD).exists() and bool(sample_files(path))


def score_source(source: SampleSource, request: RunRequest) -> Run:
    """Import the samples of `source` into a folder, and judge them.

    All samples are read before the folder is touched, so that a bad line changes nothing.
    """
    _refuse_trials(resolved.task.name for resolved in source.tasks if resolved.harbor)
    with (
        _spooled(source.completions()) as (counts, completions),
        open_run(request.folder()) as writer,
    ):
        plans = plan_tasks(source.tasks, request, writer.started)
        plans = {name: _with_samples(plan, counts, source) for name, plan in plans.items()}
        with open_scorer(source.tasks) as scorer, open_workspaces(source.tasks) as workspaces:
            earlier = list(source.origin)
            if writer.earlier and writer.started:
                check_origin(writer.earlier.record, source.record)  # The check can take hours.
                earlier.append(writer.earlier.record)
            # A run of the gold patches is itself half of the check, which so comes after it.
            plans = made_ready(plans, workspaces, earlier, check=source.record.kind != "references")
            record = with_tasks(source.record, (plan.record(None) for plan in plans.values()))
            begin(writer, writer.plan_resume(with_scorer(record, plans, scorer)), plans)
            chosen = (c for c in completions if c.problem_id in plans[c.task].problems)
            writer.import_completions(chain(chosen, *map(_missing_patches, plans.values())))
            writer.import_steps(
                steps for steps in source.histories() if steps[0].id in writer.completed
            )
            if source.prompts:
                writer.set_prompts(plans, source.prompts)
            _store_task_prompts(writer, plans)
            _judge(scorer, workspaces, plans, writer, request)
    return Run(writer.path)


@contextmanager
def _spooled(
    completions: Iterable[Completion],
) -> Iterator[tuple[Counter[tuple[str, str]], Iterator[Completion]]]:
    """Count each problem's samples, and hold them in a temporary file to be read once more.

    A problem that a scored file left out is counted with 0.
    """
    counts = Counter[tuple[str, str]]()
    with ExitStack() as stack:
        with writing(Path(tempfile.gettempdir())):
            file = stack.enter_context(tempfile.TemporaryFile())
            for completion in completions:
                is_sample = completion.ending != "missing"
                counts[completion.task, completion.problem_id] += is_sample
                if is_sample:
                    pickle.dump(completion, file)
            file.seek(0)
        yield counts, (pickle.load(file) for _ in range(counts.total()))


def _store_task_prompts(writer: RunWriter, plans: Mapping[str, TaskPlan]) -> None:
    """Give the report each problem's text, for the tasks whose real prompts are not stored."""
    known = {prompt.task for prompt in Run(writer.path).prompts()}
    if lacking := {name: plan for name, plan in plans.items() if name not in known}:
        prompts = (prompt for plan in lacking.values() for prompt in _prompts(plan))
        writer.set_prompts(lacking, prompts, were_sent=False)


def _prompts(plan: TaskPlan) -> Iterator[RenderedPrompt]:
    with suppress(OvertError):  # A prompt may need what scoring does not, such as `fim_tokens`.
        for problem in plan.problems.values():
            prompt = own_prompt(plan.task, problem, plan.chat)
            yield RenderedPrompt(plan.task.name, problem.id, prompt)


def _judge(
    scorer: "AnyScorer | None",
    workspaces: Workspaces | None,
    plans: Mapping[str, TaskPlan],
    writer: RunWriter,
    request: RunRequest,
) -> None:
    record = Run(writer.path).record
    episodes = Episodes(writer, record, plans, {}, request.progress)
    episodes.report_start("scoring")
    for name, plan in plans.items():
        if plan.workspace:
            Driver(None, episodes.store, workspaces=workspaces).run(episodes.of_task(name))
        elif plan.scored:
            Driver(scorer, writer.add).run(unjudged_tries(writer, plan))
            Driver(scorer, episodes.store).run(episodes.of_task(name))
    if record.kind == "references":
        verdicts = writer.samples().verdicts
        if scorer:
            record = with_failed_references(record, plans, scorer, lambda c: c.adopt(verdicts))
        if workspaces:
            record = with_empty_patches(record, plans, workspaces, verdicts)
        writer.set_record(record)
    episodes.raise_faults()


def _missing_patches(plan: TaskPlan) -> list[Completion]:
    name = plan.task.name
    return [Completion(name, id, 0, "", form="patch", ending="missing") for id in plan.missing]


def _with_samples(
    plan: TaskPlan, counts: Mapping[tuple[str, str], int], source: SampleSource
) -> TaskPlan:
    """Keep the problems that have samples. Warn of the others, and of uneven counts.

    An instance that a file of predictions leaves out stays, and fails, as in the authors' harness.
    """
    name = plan.task.name
    if not plan.scored:
        raise InputError(f"{name} writes text, so it has nothing to score", "choose another task")
    held = {id: counts[name, id] for id in plan.problems if counts.get((name, id))}
    if not held:
        raise InputError(
            f"there is no sample for any of the {len(plan.problems)} chosen problems of {name}",
            "check --tasks, --problems, --limit and --limit_start",
        )
    is_file = plan.workspace and source.record.kind == "score" and not source.origin
    problems = {id: p for id, p in plan.problems.items() if is_file or (name, id) in counts}
    if missing := [id for id in problems if id not in held]:
        log.warning(
            "%s: these instances have no patch, and count as failed: %s. --problems takes a part",
            *(name, some_of(missing)),
        )
    if absent := [id for id in plan.problems if id not in problems]:
        log.warning("%s: the score is partial. There is no sample for %s", name, some_of(absent))
    usual = Counter(held.values()).most_common(1)[0][0]
    if uneven := [f"{id} has {count}" for id, count in held.items() if count != usual]:
        log.warning("%s: sample counts are uneven. Most have %d; %s", name, usual, some_of(uneven))
    return replace(plan, problems=problems, missing=dict.fromkeys(missing))


def _score_in_place(path: Path, request: RunRequest) -> Run:
    """Give verdicts to a run's own samples. Its limits stay, unless the user sets others."""
    with open_run(path) as writer:
        run = Run(path)
        stored = run.record.tasks
        # The plain names of the run's tasks stand for the data versions that the run has.
        names = {name for choice in request.tasks for name in str(choice).split(",")}
        choices = [] if names == stored.keys() else request.tasks
        tasks = resolve_stored(run, choices, request.layers, keep_limits=True)
        limited = tasks[0].run.problems or tasks[0].run.limit or tasks[0].run.limit_start
        if limited or {resolved.task.name for resolved in tasks} != stored.keys():
            raise InputError(
                f"{path} is scored in place only as a whole, for {', '.join(stored)}",
                "pass another --output to score a part of it, or other tasks",
            )
        tasks = [with_history(resolved, run, resolved.task.name) for resolved in tasks]
        request = replace(request, problem_ids={name: stored[name].problem_ids for name in stored})
        plans = plan_tasks(tasks, request, writer.started)
        missing = [c.id for c in writer.samples().completions if c.ending == "missing"]
        for name, plan in plans.items():
            plans[name] = replace(plan, missing={s.problem_id for s in missing if s.task == name})
        with open_scorer(tasks) as scorer, open_workspaces(tasks) as workspaces:
            plans = made_ready(plans, workspaces, [run.record])
            records = (plans[name].record(task.n_samples) for name, task in stored.items())
            record = with_tasks(run.record, records)
            resume = writer.plan_resume(with_scorer(record, plans, scorer))
            if scorer and run.record.kind == "run":
                check_feedback_holds(writer, scorer, plans, resume.rescore)
            begin(writer, resume, plans)
            _store_task_prompts(writer, plans)
            _judge(scorer, workspaces, plans, writer, request)
    refresh_sweep_page(path)
    return Run(path)
