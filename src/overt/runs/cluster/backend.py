"""`ClusterBackend`: generates on the workers of a cluster, each of which holds the model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from overt.backends.interface import Description, Job, Rendered, Session
from overt.checkpoints.model_files import open_model_files
from overt.errors import MachineError
from overt.models.spec import ModelSpec
from overt.records import Prompt, Tools
from overt.runs.cluster import worker
from overt.runs.cluster.connection import Cluster
from overt.runs.cluster.session import ClusterSession
from overt.runs.cluster.worker import Weights
from overt.settings.batching import BATCH_INVARIANT, GPU_FACTS, not_invariant
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, show

_log = logging.getLogger(__name__)

_BATCH_ON_A_CARD = 512
"""The batch size that a share for a GPU is made for, since a card idles with fewer rows."""


class ClusterBackend:
    """Follows `overt.backends.interface.Backend`. The driver needs no ML framework."""

    def __init__(self, cluster: Cluster, spec: ModelSpec) -> None:
        assert spec.files is not None, "only a server can do without the model's files"
        name = spec.load.peft_model
        adapter = open_model_files(name, token=spec.files.token).record() if name else None
        self._cluster = cluster
        self._weights = Weights(spec.files, spec.record(), spec.load, adapter)
        self._usual_batch: int | None = None

    def load(self) -> None:
        by_worker = self._cluster.everywhere(partial(worker.load, self._weights))
        for level, notice in dict.fromkeys(notice for notices in by_worker for notice in notices):
            _log.log(level, "%s", notice)

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        call = partial(worker.describe, self._weights, config, decoding)
        workers = self._cluster.everywhere(call)
        _check_alike(workers)
        first = workers[0]
        self._usual_batch = _BATCH_ON_A_CARD if "gpu" in first.entries else None
        device = _joined(one.entries["device"].value for one in workers)
        libraries = {
            name: _joined(one.libraries[name] for one in workers if name in one.libraries)
            for name in first.libraries
        }
        # The entry keeps the driver's source, so that a repeat does not pin the workers' devices.
        asked = self._weights.load.explain()["device"]
        entry = replace(asked, value=device, note="on the workers")
        return Description({**first.entries, **_hardware(workers), "device": entry}, libraries)

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        call = partial(worker.render, self._weights, prompt, config, decoding, tools)
        return self._cluster.submit(call).result()

    @contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        shared = Job(job.config, job.decoding, may_continue=job.has_turns)
        batch_size = job.decoding.batch_size or self._usual_batch
        session = ClusterSession(self._cluster, (self._weights, shared), batch_size)
        yield session
        if session.failure:
            raise session.failure

    def close(self) -> None:
        """The workers keep the model, for the next run, until one asks for another."""


def _check_alike(workers: Sequence[Description]) -> None:
    """Refuse workers that differ in what can change a text, as one record describes them all."""
    for name in workers[0].entries.keys() - {
        "device",
        "decoding_path",
        BATCH_INVARIANT,
        *GPU_FACTS,
    }:
        values = {show(one.entries[name].value) for one in workers if name in one.entries}
        if len(values) > 1:
            raise MachineError(
                f"the workers do not agree on {name}: {_joined(values)}",
                "give all workers the same libraries and the same model files",
            )


def _hardware(workers: Sequence[Description]) -> dict[str, Entry]:
    """The workers' cards and kernels, and whether a text is the same on whichever one it runs."""
    facts, mixed = {}, False
    for name in GPU_FACTS:
        values = {
            str(one.entries[name].value) if name in one.entries else "none" for one in workers
        }
        if len(values) > 1:
            facts[name], mixed = Entry(_joined(values), note="the workers differ"), True
    invariance = [one.entries[BATCH_INVARIANT] for one in workers if BATCH_INVARIANT in one.entries]
    if varying := next((fact for fact in invariance if not fact.value), None):
        facts[BATCH_INVARIANT] = varying
    elif mixed and workers[0].entries["precision"].value != "float32":
        facts[BATCH_INVARIANT] = not_invariant("the workers have different cards or kernels")
    return facts


def _joined(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values)))
