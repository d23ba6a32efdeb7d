"""Where the samples that `score` judges come from: a file, a run, or the benchmark itself."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from overt.errors import InputError
from overt.files import file_error
from overt.records import Completion, Form, RenderedPrompt, Step
from overt.run_record import RunRecord
from overt.runs.formats.read import ROWS, read_samples
from overt.runs.pipeline.plan import RunRequest, blank_record
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.stored_tasks import resolve_stored, task_of, with_history
from overt.runs.store.files import COMPLETIONS, STEPS
from overt.runs.store.run import Run
from overt.settings.layers import Entry
from overt.tasks.answers import code_of
from overt.tasks.builtin.livecodebench.task import is_left_out
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask

log = logging.getLogger(__name__)

_REDRAWN = "samples that a server drew anew under a higher budget, which favours short replies"


@dataclass(frozen=True)
class SampleSource:
    """Samples to score, and what is known of how they were made."""

    record: RunRecord
    """The record to store, still without its tasks."""
    tasks: Sequence[ResolvedTask]
    completions: Callable[[], Iterable[Completion]]
    """Reads the samples from the start on each call, so that they are never all in memory."""
    prompts: Sequence[RenderedPrompt] = ()
    histories: Callable[[], Iterable[list[Step]]] = tuple
    """Reads the steps, without their verdicts, of each sample that has more than one."""
    origin: Sequence[RunRecord] = ()
    """The record of the run that the samples come from, if they do."""


def file_source(path: Path, tasks: Sequence[ResolvedTask]) -> SampleSource:
    warn_once = cache(log.warning)
    read = partial(
        read_samples, path, [resolved.task for resolved in tasks], tasks[0].chat, warn_once
    )
    return SampleSource(_record_of(path, path), tasks, read)


def collection_source(samples: Path | list[object], tasks: Sequence[ResolvedTask]) -> SampleSource:
    """Another tool's folder, or rows given in Python. The samples that they hold identify them."""
    warn_once = cache(log.warning)
    read = partial(
        read_samples, samples, [resolved.task for resolved in tasks], tasks[0].chat, warn_once
    )
    digest = hashlib.sha256()
    for sample in read():
        digest.update(json.dumps([sample.problem_id, sample.text, sample.reasoning]).encode())
    name = str(samples.resolve()) if isinstance(samples, Path) else ROWS
    known = {"samples_file": name, "samples_sha256": digest.hexdigest()}
    return SampleSource(blank_record("score").model_copy(update=known), tasks, read)


def reference_source(tasks: Sequence[ResolvedTask]) -> SampleSource:
    def references() -> Iterator[Completion]:
        for resolved in tasks:
            task = resolved.task
            form: Form = "patch" if resolved.workspace else "solution"
            for problem in task.problems():
                yield Completion(task.name, problem.id, 0, task.reference(problem), form=form)

    if tasks[0].chat:
        log.warning("references are whole programs and not replies, so chat has no effect")
    without_chat = [resolved.with_entries({"chat": Entry(False)}) for resolved in tasks]
    return SampleSource(blank_record("references"), without_chat, references)


def run_source(run: Run, request: RunRequest) -> SampleSource:
    """A run's samples, for its own tasks or for others on the same problems, as a plus task."""
    stored = run.record
    tasks = resolve_stored(run, request.tasks, request.layers)
    chosen = [resolved.task for resolved in tasks]
    origin = {task.name: _origin_of(task, run) for task in chosen}
    # Another task, or other data, may have other prompts than those that the texts continue.
    authors = {
        task.name: task_of(run, origin[task.name], request.layers)
        for task in chosen
        if task.name != origin[task.name]
        or task.data_sha256() != stored.tasks[task.name].data_sha256
    }

    def for_task(task: AnyTask, replies: Iterable[Completion]) -> Iterator[Completion]:
        own = (reply for reply in replies if reply.task == origin[task.name])
        return _carried_over(own, authors[task.name], task) if task.name in authors else own

    def completions() -> Iterator[Completion]:
        return (reply for task in chosen for reply in for_task(task, run.completions()))

    def histories() -> Iterator[list[Step]]:
        for steps, task in ((steps, task) for steps in run._histories() for task in chosen):
            if replies := list(for_task(task, (step.reply for step in steps))):
                pairs = zip(steps, replies, strict=True)
                yield [replace(step, reply=reply, verdict=None) for step, reply in pairs]

    record = _record_of(run.path, run.path / COMPLETIONS, *run.path.glob(STEPS))
    libraries = {**stored.libraries, **record.libraries}
    record = record.model_copy(update={"model": stored.model, "libraries": libraries})
    prompts = [p for p in run.prompts() if origin.get(p.task) == p.task]
    described, redrawn = [], Counter(sample.task for sample in run._redrawn())
    for resolved in tasks:
        name = origin[resolved.task.name]
        facts = {"redrawn": Entry(redrawn[name], note=_REDRAWN)} if redrawn[name] else {}
        described.append(with_history(resolved, run, name).with_entries(facts))
    return SampleSource(record, described, completions, prompts, histories, [stored])


def _origin_of(task: AnyTask, run: Run) -> str:
    if task.name in run.record.tasks:
        return task.name
    if len(run.record.tasks) > 1:
        raise InputError(
            f"{run.path} holds no samples of {task.name}",
            f"leave out --tasks, or choose among {', '.join(run.record.tasks)}",
        )
    return next(iter(run.record.tasks))


def _carried_over(
    completions: Iterable[Completion], old: AnyTask, new: AnyTask
) -> Iterator[Completion]:
    """Give the samples of `old` to `new`, as whole programs, since its prompts may differ."""
    for completion in completions:
        if is_left_out(new, completion.problem_id):
            continue
        counterpart = new.find(completion.problem_id)
        if counterpart is None or _answers(old) != _answers(new):
            raise InputError(
                f"{new.name} has no counterpart of {completion.problem_id} in {old.name}",
                f"pass --tasks {old.name}",
            )
        # A published verdict is that of the old task's tests.
        published = completion.published if new.name == old.name else None
        moved = replace(completion, task=new.name, problem_id=counterpart.id, published=published)
        if completion.form == "continuation" and isinstance(old, Task):
            problem, extractor = old.find(completion.problem_id), new.settings.extractor
            assert problem, "the run's data has been checked"
            code = code_of(old, problem, completion.text, completion.form, extractor)
            moved = replace(moved, text=code, form="solution")
        yield moved


def _answers(task: AnyTask) -> str:
    return task.language if isinstance(task, Task) else "patches"


def _record_of(named: Path, *contents: Path) -> RunRecord:
    digest = hashlib.sha256()
    for content in contents:
        try:
            if content.exists() and not content.is_file():
                raise InputError(
                    f"{content} is not a plain file", "save the samples to a file first"
                )
            with content.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise file_error("read", str(content), error) from None
    known = {"samples_file": str(named.resolve()), "samples_sha256": digest.hexdigest()}
    return blank_record("score").model_copy(update=known)
