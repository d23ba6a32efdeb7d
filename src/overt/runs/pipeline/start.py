"""The steps that `run` and `score` share: start the scorer, then begin or resume the record."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from overt.run_record import RunRecord, format_record
from overt.runs.pipeline.judging import Scorer
from overt.runs.pipeline.plan import RunRequest, TaskPlan
from overt.runs.store.resume import ResumePlan, continuation
from overt.runs.store.writer import RunWriter
from overt.sandbox.sandbox import Sandbox
from overt.settings.base import pick
from overt.settings.groups import ScoreSettings, TaskSettings

if TYPE_CHECKING:
    from overt.runs.cluster.connection import Cluster

log = logging.getLogger(__name__)


@contextmanager
def open_scorer(order: RunRequest, connected: "Cluster | None" = None) -> Iterator[Scorer]:
    """This machine's sandbox, or with `scheduler` those of its workers."""
    settings, address = pick(ScoreSettings, order.layers), order.settings.scheduler
    data_dir = pick(TaskSettings, order.layers).data_dir
    hidden = (Path(data_dir).expanduser().absolute(),) if data_dir else ()
    if address is None:
        with Sandbox(settings, hidden=hidden) as sandbox:
            yield sandbox
        return
    from overt.runs.cluster.connection import connect
    from overt.runs.cluster.scorer import ClusterScorer

    with nullcontext(connected) if connected else connect(address) as cluster:
        yield ClusterScorer(cluster, settings, hidden)


def with_scorer(record: RunRecord, plans: Mapping[str, TaskPlan], scorer: Scorer) -> RunRecord:
    """`record` with the scorer's layers and toolchains, each of which has to prove itself first."""
    languages = {plan.identity.language for plan in plans.values() if plan.scored}
    versions = {language: scorer.check(language) for language in sorted(languages)}
    tasks = {
        name: task.model_copy(update={"toolchain": versions.get(task.language)})
        for name, task in record.tasks.items()
    }
    return record.model_copy(update={"tasks": tasks, "sandbox_layers": scorer.layers})


def continuation_in(writer: RunWriter, wanted: RunRecord) -> ResumePlan:
    stored = writer.earlier.record if writer.earlier else None
    return continuation(stored, wanted, writer.completed)


def begin(writer: RunWriter, step: ResumePlan) -> None:
    """Show every setting, and store the record."""
    log.info("%s", format_record(step.record))
    if step.record.sandbox_layers:
        log.info("Sandbox: %s", ", ".join(step.record.sandbox_layers))
    if writer.completed:
        log.info("Resuming %s, which holds %d samples.", writer.path, len(writer.completed))
    for task, reason in step.rescore.items():
        log.info("Scoring %s again: %s.", task, reason)
    writer.begin(step.record, step.rescore)
