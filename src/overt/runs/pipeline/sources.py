"""Where the samples that `score` judges come from: a file, a run, or the benchmark itself."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from overt.errors import InputError
from overt.files import file_error
from overt.records import Completion, RenderedPrompt
from overt.run_record import RunRecord
from overt.runs.formats.read import read_samples
from overt.runs.pipeline.plan import RunRequest, blank_record
from overt.runs.store.run import COMPLETIONS, Run
from overt.runs.store.stored_tasks import tasks_of
from overt.settings.base import pick
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SampleSource:
    """Samples to score, and what is known of how they were made."""

    record: RunRecord
    """Without tasks."""
    tasks: Sequence[Task]
    completions: Callable[[], Iterable[Completion]]
    """Reads the samples from their start, so that they are never all in memory."""
    entries: Mapping[str, Mapping[str, Entry]]
    """By task, the settings under which the samples were written or are read."""
    prompts: Sequence[RenderedPrompt] = field(default=())


def file_source(path: Path, order: RunRequest) -> SampleSource:
    record = _record_of(path, path)
    tasks = order.load_tasks()
    decoding = pick(DecodeSettings, order.layers)
    entries = {task.name: {"chat": decoding.explain()["chat"]} for task in tasks}
    warn_once = cache(log.warning)
    read = partial(read_samples, path, tasks, decoding.chat, warn_once)
    return SampleSource(record, tasks, read, entries)


def reference_source(order: RunRequest) -> SampleSource:
    tasks = order.load_tasks()

    def references() -> Iterator[Completion]:
        for task in tasks:
            for problem in task.problems():
                yield Completion(task.name, problem.id, 0, task.reference(problem), form="solution")

    return SampleSource(
        blank_record("references"), tasks, references, {task.name: {} for task in tasks}
    )


def run_source(run: Run, order: RunRequest) -> SampleSource:
    """A run's samples, for its own tasks or for others on the same problems, as a plus task."""
    stored = run.record
    tasks = order.load_tasks() if order.tasks else tasks_of(run, order.layers)
    origin = {task.name: _origin_of(task, run) for task in tasks}
    entries = {name: stored.settings_of(old) for name, old in origin.items()}
    if pick(DecodeSettings, order.layers).chat and not all(
        "chat" in each and each["chat"].value for each in entries.values()
    ):
        raise InputError(f"{run.path} does not hold chat replies", "remove --chat")
    texts_under = {task.name: task for task in tasks_of(run, order.layers)}

    def completions() -> Iterator[Completion]:
        for task in tasks:
            own = (c for c in run.completions() if c.task == origin[task.name])
            yield from _carried_over(own, texts_under[origin[task.name]], task)

    record = _record_of(run.path, run.path / COMPLETIONS)
    libraries = {**stored.libraries, **record.libraries}
    record = record.model_copy(update={"model": stored.model, "libraries": libraries})
    prompts = [p for p in run.prompts() if origin.get(p.task) == p.task]
    return SampleSource(record, tasks, completions, entries, prompts)


def _origin_of(task: Task, run: Run) -> str:
    if task.name in run.record.tasks:
        return task.name
    if len(run.record.tasks) > 1:
        raise InputError(
            f"{run.path} holds no samples of {task.name}",
            f"leave out --tasks, or choose among {', '.join(run.record.tasks)}",
        )
    return next(iter(run.record.tasks))


def _carried_over(completions: Iterable[Completion], old: Task, new: Task) -> Iterator[Completion]:
    """A text continues the prompt that it was written for, so another task gets whole programs."""
    if old.name == new.name and old.settings.strip_prompt == new.settings.strip_prompt:
        yield from completions
        return
    problems = {problem.id: problem for problem in old.problems()}
    for completion in completions:
        counterpart = new.find(completion.problem_id)
        if counterpart is None or old.language != new.language:
            raise InputError(
                f"{new.name} has no counterpart of {completion.problem_id} in {old.name}",
                f"pass --tasks {old.name}",
            )
        moved = replace(completion, task=new.name, problem_id=counterpart.id)
        if completion.form == "continuation":
            code = old.code(problems[completion.problem_id], completion.text, completion.form)
            moved = replace(moved, text=code, form="solution")
        yield moved


def _record_of(named: Path, content: Path) -> RunRecord:
    try:
        if content.exists() and not content.is_file():
            raise InputError(f"{content} is not a plain file", "save the samples to a file first")
        with content.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise file_error("read", str(content), error) from None
    known = {"samples_file": str(named.resolve()), "samples_sha256": digest}
    return blank_record("score").model_copy(update=known)
