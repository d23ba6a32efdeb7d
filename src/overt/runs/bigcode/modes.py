"""bigcode-evaluation-harness's modes: generate, score a file, and check the references.

That harness has no run folder. Without `--output`, the folder is named by a hash of everything that
decides the samples, so the same command resumes and a different command starts afresh.
"""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from overt.checkpoints.model_files import open_model_files
from overt.errors import InputError
from overt.models.spec import ModelSpec
from overt.records import Completion
from overt.runs.bigcode.files import Outputs
from overt.runs.formats.read import read_samples
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import Phase, RunRequest, plan_task
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.score_run import score_source
from overt.runs.pipeline.sources import SampleSource, file_source
from overt.runs.store.files import RECORD
from overt.runs.store.run import Run
from overt.settings.groups import effect_of
from overt.settings.layers import Entry, as_json

log = logging.getLogger(__name__)


def generate(
    spec: ModelSpec,
    resolved: Sequence[ResolvedTask],
    request: RunRequest,
    outputs: Outputs,
    started: Sequence[Path],
) -> Run:
    """Generate, write the samples, and score unless told not to.

    `started` has a file of intermediate generations for each task, or none.
    """
    tasks = [chosen.code_task for chosen in resolved]
    reuse = list(_started_samples(started, resolved, request))
    folder = request.output or _model_folder(spec, resolved, request, reuse)
    interval, saved = outputs.every * resolved[0].run.n_samples, False

    def progress(phase: Phase, done: int, total: int) -> None:
        nonlocal saved
        request.progress(phase, done, total)
        if phase == "generating" and interval > 0 and done % interval == 0:
            outputs.save_intermediate(Run(folder), tasks)
        # That harness's users count on having the generations, however the scoring ends.
        if phase == "generating" and done == total:
            outputs.save_samples(Run(folder), tasks)
            saved = True

    run = run_model(spec, resolved, replace(request, output=folder, reuse=reuse, progress=progress))
    if not saved:
        outputs.save_samples(run, tasks)
    return run


def generations_source(path: Path, tasks: Sequence[ResolvedTask]) -> SampleSource:
    """The first `n_samples` of each problem in `path`, which is all that the harness scores."""
    run, chat = tasks[0].run, tasks[0].chat
    counted = [
        resolved.with_entries({"n_samples": run.explain()["n_samples"]}) for resolved in tasks
    ]
    source, wanted = file_source(path, counted), run.n_samples
    samples = list(
        read_samples(path, [resolved.code_task for resolved in tasks], chat, first=run.limit_start)
    )
    if (held := 1 + max(sample.sample for sample in samples)) > wanted:
        log.warning(
            "%s holds %d samples of a problem, but n_samples is %d, so the others are left out, "
            "as in bigcode-evaluation-harness. To score all, pass --n_samples %d",
            *(path, held, wanted, held),
        )
    kept = [sample for sample in samples if sample.sample < wanted]
    return replace(source, completions=lambda: kept)


def score(source: SampleSource, request: RunRequest) -> Run:
    from_file = source.record.kind == "score"
    entries = {
        resolved.task.name: {"chat": resolved.chat} if from_file else {}
        for resolved in source.tasks
    }
    causes = (source.record.samples_sha256, entries)
    folder = request.output or _folder(causes, source.tasks, request)
    return score_source(source, replace(request, output=folder))


def _started_samples(
    paths: Sequence[Path], tasks: Sequence[ResolvedTask], request: RunRequest
) -> Iterator[Completion]:
    if paths and len(paths) != len(tasks):
        names = ", ".join(resolved.task.name for resolved in tasks)
        raise InputError(
            f"--load_generations_intermediate_paths names {len(paths)} files "
            f"for {len(tasks)} tasks",
            f"pass one for each of {names}, in that order",
        )
    for path, resolved in zip(paths, tasks, strict=False):
        chosen = plan_task(resolved, request).problems
        for sample in read_samples(
            path, [resolved.code_task], False, first=resolved.run.limit_start
        ):
            if sample.problem_id in chosen and sample.sample < resolved.run.n_samples:
                yield sample


def _model_folder(
    spec: ModelSpec, tasks: Sequence[ResolvedTask], request: RunRequest, reuse: Sequence[Completion]
) -> Path:
    adapter = spec.load.peft_model
    models = [spec.record(), *([open_model_files(adapter).record()] if adapter else [])]
    settings = [_sample_settings(task.generation.entries) for task in tasks if task.generation]
    folder = _folder(([model.model_dump() for model in models], settings, reuse), tasks, request)
    return _first_unfinished(folder) if spec.load.is_served else folder


def _sample_settings(entries: Mapping[str, Entry]) -> dict[str, object]:
    """Return the settings that decide the samples. Today's date is left out, for a resume."""
    return {
        name: entry.value
        for name, entry in entries.items()
        if entry.active and effect_of(name) in ("text", "extent")
        if (name, entry.source) != ("template_date", "default")
    }


def _folder(causes: Sequence[object], tasks: Sequence[ResolvedTask], request: RunRequest) -> Path:
    described: list[object] = [*causes, _sample_settings(tasks[0].run.explain())]
    for resolved in tasks:
        task, plan = resolved.task, plan_task(resolved, request)
        prompts = [task.prompt(problem) for problem in plan.problems.values()]
        identity = (task.name, task.version, plan.identity.data_sha256)
        described += [identity, _sample_settings(task.settings.explain()), prompts]
    digest = hashlib.sha256(json.dumps(as_json(described)).encode()).hexdigest()
    return Path("runs", f"bigcode-{digest[:12]}")


def _first_unfinished(folder: Path) -> Path:
    """The first numbered folder with no finished run. A server's weights may have changed since."""
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not _is_finished(path))


def _is_finished(folder: Path) -> bool:
    tasks = Run(folder).summary["tasks"].values() if (folder / RECORD).exists() else ()
    return bool(tasks) and not any(task["pending"] for task in tasks)
