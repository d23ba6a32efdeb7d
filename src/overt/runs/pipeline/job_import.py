"""`score` for a job folder of Harbor's: stores its trials and their rewards as a run."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from overt.errors import InputError, some_of
from overt.records import Completion, SampleId, Step, Unanswered, Verdict
from overt.runs.harbor.imported import ImportedJob, ImportedTrial
from overt.runs.harbor.trajectories import read_steps
from overt.runs.pipeline.announcing import announce
from overt.runs.pipeline.folder import open_run
from overt.runs.pipeline.plan import RunRequest, blank_record
from overt.runs.store.resume import with_tasks
from overt.runs.store.run import Run
from overt.settings.base import pick
from overt.settings.groups import SCORING_NAMES, RunSettings, declared
from overt.settings.layers import Entry, as_json

log = logging.getLogger(__name__)

_AS_GRADED = "the job's trials stay as Harbor graded them"


def import_job(path: Path, request: RunRequest) -> Run:
    """A trial that a fault ended, or that never ran, is pending."""
    settings, job = _settings(request), ImportedJob(path)
    origin = {"samples_file": str(path.resolve()), "samples_sha256": job.sha256}
    record = blank_record("score").model_copy(update=origin)
    record = with_tasks(record, (job.record(name, settings) for name in job.trials))
    unread: list[str] = []
    with open_run(request.folder()) as writer:
        record = writer.plan_resume(record).record
        announce(record)
        writer.begin()
        writer.set_record(record)
        for name, task in record.tasks.items():
            for id, trials in job.trials[name].items():
                for number, trial in zip_longest(range(task.n_samples or 0), trials):
                    if (sample := SampleId(name, id, number)) not in writer.judged:
                        for line in _lines(sample, trial, unread):
                            writer.add(line)
    if unread:
        log.warning("these trials' steps are left out, as they are no ATIF: %s", some_of(unread))
    return Run(writer.path)


def _settings(request: RunRequest) -> dict[str, Entry]:
    """The settings of `score`, of which only the tracker applies."""
    typed = [k for layer in request.layers if layer.source == "argument" for k in layer.values]
    if refused := ["tasks"] * bool(request.tasks) + [n for n in typed if n != "tracker"]:
        raise InputError(f"{refused[0]} is set, but {_AS_GRADED}", f"leave out --{refused[0]}")
    unused = {
        name: Entry(as_json(declaration.default), active=False, note=_AS_GRADED)
        for name, declaration in declared().items()
        if name in (*SCORING_NAMES, "generation_only")
    }
    return unused | {"tracker": pick(RunSettings, request.layers).explain()["tracker"]}


def _lines(
    sample: SampleId, trial: ImportedTrial | None, unread: list[str]
) -> Iterator[Step | Completion | Verdict | Unanswered]:
    if trial is None or trial.result.fault:
        fault = str(trial.result.fault) if trial else "the job has no result for it"
        yield Unanswered(sample, 1, fault)
        return
    result, steps = trial.result, []
    try:
        steps = read_steps(sample, [folder / "agent" for folder in result.folders(trial.folder)])
    except (OSError, ValueError):
        unread.append(trial.folder.name)
    yield from steps
    yield replace(result.completion(sample, len(steps), None), **result.totals)
    yield result.verdict(sample, trial.folder)
