"""The steps that `run` and `score` share: start the scorer, then begin or resume the record."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from overt.run_record import RunRecord, format_record
from overt.runs.pipeline.judging import Scorer, still_valid
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.store.resume import ResumePlan
from overt.runs.store.writer import RunWriter
from overt.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from overt.runs.cluster.connection import Cluster

log = logging.getLogger(__name__)


@contextmanager
def open_scorer(
    tasks: Sequence[ResolvedTask], connected: "Cluster | None" = None
) -> Iterator[Scorer]:
    """Start this machine's sandbox, or with `scheduler` use those of the cluster's workers."""
    # All tasks share the settings that are read here. Their limits go with each program.
    settings, address = tasks[0].scoring, tasks[0].run.scheduler
    folders = dict.fromkeys(resolved.task.settings.data_dir for resolved in tasks)
    hidden = tuple(Path(folder).expanduser().absolute() for folder in folders if folder)
    if address is None:
        with Sandbox(settings, hidden=hidden) as sandbox:
            yield sandbox
        return
    from overt.runs.cluster.connection import connect
    from overt.runs.cluster.scorer import ClusterScorer

    with nullcontext(connected) if connected else connect(address) as cluster:
        yield ClusterScorer(cluster, settings, hidden)


def with_scorer(record: RunRecord, plans: Mapping[str, TaskPlan], scorer: Scorer) -> RunRecord:
    """Test each language's toolchain, and add their versions and the sandbox's layers."""
    languages = {plan.identity.language for plan in plans.values() if plan.scored}
    versions = {language: scorer.check(language) for language in sorted(languages)}
    tasks = {
        name: task.model_copy(update={"toolchain": versions.get(task.language)})
        for name, task in record.tasks.items()
    }
    return record.model_copy(update={"tasks": tasks, "sandbox_layers": scorer.layers})


def begin(writer: RunWriter, resume: ResumePlan, plans: Mapping[str, TaskPlan]) -> None:
    """Show every setting, drop the verdicts that no longer hold, and store the record."""
    log.info("%s", format_record(resume.record))
    if resume.record.sandbox_layers:
        log.info("Sandbox: %s", ", ".join(resume.record.sandbox_layers))
    if writer.completed:
        log.info("Resuming %s, which holds %d samples.", writer.path, len(writer.completed))
    for task, reason in resume.rescore.items():
        log.info("Scoring %s again: %s.", task, reason)
    writer.begin(resume.record, still_valid(writer, plans, resume.rescore))
