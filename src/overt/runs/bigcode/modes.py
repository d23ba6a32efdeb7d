"""The three things that bigcode-evaluation-harness does, through the ordinary pipeline.

That harness has no run folder, so a command that names none gets one that is named after all
that decides its samples. The same command then resumes, and no two different ones meet.
"""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from overt.backends.registry import is_server
from overt.checkpoints.model_files import open_model_files
from overt.errors import InputError
from overt.models.spec import ModelSpec
from overt.records import Completion
from overt.runs.bigcode.files import Outputs
from overt.runs.formats.read import read_samples
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import Phase, RunRequest, plan_task
from overt.runs.pipeline.score_run import score_source
from overt.runs.pipeline.sources import SampleSource, file_source, reference_source
from overt.runs.store.run import RECORD, Run
from overt.settings.base import pick
from overt.settings.groups import DecodeSettings, effect_of
from overt.settings.layers import Entry, as_json
from overt.tasks.task import Task

log = logging.getLogger(__name__)


def generate(
    spec: ModelSpec,
    tasks: Sequence[Task],
    order: RunRequest,
    outputs: Outputs,
    started: Sequence[Path],
) -> Run:
    """Generate, write the samples, and score unless told not to.

    `started` has a file of intermediate generations for each task, or none.
    """
    reuse = list(_started_samples(started, tasks, order))
    folder = order.output or _model_folder(spec, tasks, order, reuse)
    interval, saved = outputs.every * order.settings.n_samples, False

    def progress(phase: Phase, done: int, total: int) -> None:
        nonlocal saved
        order.progress(phase, done, total)
        if phase == "generating" and interval > 0 and done % interval == 0:
            outputs.save_intermediate(Run(folder), tasks)
        # That harness's users count on having the generations, however the scoring ends.
        if phase == "generating" and done == total:
            outputs.save_samples(Run(folder), tasks)
            saved = True

    run = run_model(spec, replace(order, output=folder, reuse=reuse, progress=progress))
    if not saved:
        outputs.save_samples(run, tasks)
    return run


def score_generations(path: Path, tasks: Sequence[Task], order: RunRequest) -> Run:
    """As that harness does, this takes only the first `n_samples` of each problem."""
    source, wanted = file_source(path, order), order.settings.n_samples
    chat, first = pick(DecodeSettings, order.layers).chat, order.settings.limit_start
    samples = list(read_samples(path, tasks, chat, first=first))
    if (held := 1 + max(sample.sample for sample in samples)) > wanted:
        log.warning(
            "%s holds %d samples of a problem, but n_samples is %d, so the others are left out, "
            "as in bigcode-evaluation-harness. To score all, pass --n_samples %d",
            *(path, held, wanted, held),
        )
    kept = [sample for sample in samples if sample.sample < wanted]
    return _score(replace(source, completions=lambda: kept), order)


def score_references(order: RunRequest) -> Run:
    return _score(reference_source(order), order)


def _score(source: SampleSource, order: RunRequest) -> Run:
    entries = {name: _deciding(each) for name, each in source.entries.items()}
    causes = (source.record.samples_sha256, entries)
    folder = order.output or _folder(causes, source.tasks, order)
    return score_source(source, replace(order, output=folder))


def _started_samples(
    paths: Sequence[Path], tasks: Sequence[Task], order: RunRequest
) -> Iterator[Completion]:
    if paths and len(paths) != len(tasks):
        raise InputError(
            f"--load_generations_intermediate_paths names {len(paths)} files "
            f"for {len(tasks)} tasks",
            f"pass one for each of {', '.join(task.name for task in tasks)}, in that order",
        )
    settings = order.settings
    for path, task in zip(paths, tasks, strict=False):
        chosen = plan_task(task, order, False, ()).problems
        for sample in read_samples(path, [task], False, first=settings.limit_start):
            if sample.problem_id in chosen and sample.sample < settings.n_samples:
                yield sample


def _model_folder(
    spec: ModelSpec, tasks: Sequence[Task], order: RunRequest, reuse: Sequence[Completion]
) -> Path:
    adapter, chat = spec.load.peft_model, spec.recipe().decoding.chat
    models = [spec.record(), *([open_model_files(adapter).record()] if adapter else [])]
    recipes = [_deciding(spec.recipe(task.layer(chat)).entries) for task in tasks]
    folder = _folder(([model.model_dump() for model in models], recipes, reuse), tasks, order)
    return _first_unfinished(folder) if is_server(spec.load.backend) else folder


def _deciding(entries: Mapping[str, Entry]) -> dict[str, object]:
    return {
        name: entry.value
        for name, entry in entries.items()
        if entry.active and effect_of(name) in ("text", "extent")
    }


def _folder(causes: Sequence[object], tasks: Sequence[Task], order: RunRequest) -> Path:
    described: list[object] = [*causes, _deciding(order.settings.explain())]
    for task in tasks:
        plan = plan_task(task, order, False, ())
        prompts = [task.prompt(problem) for problem in plan.problems.values()]
        identity = (task.name, task.version, plan.identity.data_sha256)
        described += [identity, _deciding(task.settings.explain()), prompts]
    digest = hashlib.sha256(json.dumps(as_json(described)).encode()).hexdigest()
    return Path("runs", f"bigcode-{digest[:12]}")


def _first_unfinished(folder: Path) -> Path:
    """A server may hold other weights under the same name, so a finished run is not reused."""
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not _is_finished(path))


def _is_finished(folder: Path) -> bool:
    tasks = Run(folder).summary["tasks"].values() if (folder / RECORD).exists() else ()
    return bool(tasks) and not any(task["pending"] for task in tasks)
