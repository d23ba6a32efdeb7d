"""`ClusterBackend`: generates on the workers of a cluster, each of which holds the model."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from overt.backends.protocol import Backend, Description, Job, Rendered
from overt.backends.registry import is_server
from overt.backends.spec import ModelSpec
from overt.config.decoding import DecodeSettings
from overt.config.generation import GenerationConfig
from overt.config.running import RunSettings
from overt.errors import InputError, OvertError
from overt.records import Completion, Prompt, Request
from overt.runs import cluster_worker
from overt.runs.cluster import Cluster, connect
from overt.runs.cluster_local import local_cluster
from overt.runs.cluster_worker import Finished, Weights

_ROWS_IN_A_SHARE = 128
"""Enough to fill a batch. It is also the most that a lost worker or driver makes us redo."""
_SHARES_PER_WORKER = 2


@contextmanager
def open_generator(
    spec: ModelSpec, settings: RunSettings, loaded: Backend | None = None
) -> Iterator[Backend]:
    """The backend of a run: on the cluster that `settings` name, or else in this process."""
    _check(spec, settings)
    # The driver asks a server itself, so that keys stay here and `max_requests` holds.
    if is_server(spec.load.backend) or (settings.scheduler is None and not settings.devices):
        with nullcontext(loaded) if loaded else closing(spec.open()) as backend:
            yield backend
        return
    assert spec.files is not None, "only a server can do without the model's files"
    weights = Weights(spec.files, spec.record(), spec.load)
    devices = [f"cuda:{name}" if name.isdecimal() else name for name in settings.devices]
    address = settings.scheduler
    with local_cluster(devices) if address is None else connect(address) as cluster:
        yield ClusterBackend(cluster, weights)


class ClusterBackend:
    """Follows `overt.backends.protocol.Backend`. The driver needs no ML framework."""

    def __init__(self, cluster: Cluster, weights: Weights) -> None:
        self._cluster, self._weights = cluster, weights

    def load(self) -> None:
        self._cluster.everywhere(partial(cluster_worker.load, self._weights))

    def describe(self, config: GenerationConfig, decoding: DecodeSettings) -> Description:
        call = partial(cluster_worker.describe, self._weights, config, decoding)
        told = self._cluster.everywhere(call)
        first = told[0]
        device = _joined(each.entries["device"].value for each in told)
        libraries = {
            name: _joined(each.libraries[name] for each in told if name in each.libraries)
            for name in first.libraries
        }
        entries = dict(first.entries)
        entries["device"] = replace(entries["device"], value=device, note="on the workers")
        return Description(entries, libraries)

    def render(
        self, prompt: Prompt, config: GenerationConfig, decoding: DecodeSettings
    ) -> Rendered:
        call = partial(cluster_worker.render, self._weights, prompt, config, decoding)
        return self._cluster.submit(call).result()

    def generate(self, job: Job) -> Generator[Completion, None, None]:
        """Each worker has one share at a time, so a fast worker takes more of them."""
        workers = len(self._cluster.workers())
        waiting = deque(shares(list(job.requests), workers, job.decoding.batch_size))
        busy: dict[Future[Finished], str] = {}
        failure = None
        while busy or (waiting and not failure):
            try:
                self._hand_out(job, deque() if failure else waiting, busy)
            except OvertError as error:
                failure = error
            # The timeout lets a worker that has just joined get its share.
            for future in wait(busy, timeout=1, return_when=FIRST_COMPLETED).done:
                del busy[future]
                finished, fault = _outcome(future)
                failure = failure or fault
                for completion in finished:
                    if job.on_text and completion.text:
                        job.on_text(completion.id, completion.text)
                    yield completion
        if failure:
            raise failure

    def close(self) -> None:
        """The workers keep the model, for the next run, until one asks for another."""

    def _hand_out(
        self, job: Job, waiting: deque[list[Request]], busy: dict[Future[Finished], str]
    ) -> None:
        present = self._cluster.threads if busy else self._cluster.workers()
        for worker in present:
            if waiting and worker not in busy.values():
                arguments = self._weights, waiting.popleft(), job.config, job.decoding
                future = self._cluster.submit(partial(cluster_worker.generate, *arguments), worker)
                busy[future] = worker


def shares(
    requests: Sequence[Request], workers: int, batch_size: int | None
) -> Iterator[list[Request]]:
    """Runs of whole requests: a problem's samples stay together, as they share its prompt."""
    total = sum(len(request.samples) for request in requests)
    most = 2 * batch_size if batch_size else _ROWS_IN_A_SHARE
    wanted = min(most, math.ceil(total / (_SHARES_PER_WORKER * workers)))
    share: list[Request] = []
    for request in requests:
        share.append(request)
        if sum(len(each.samples) for each in share) >= wanted:
            yield share
            share = []
    if share:
        yield share


def _outcome(future: Future[Finished]) -> Finished:
    try:
        return future.result()
    except OvertError as error:
        return [], error


def _joined(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values)))


def _check(spec: ModelSpec, settings: RunSettings) -> None:
    if not settings.devices:
        return
    if settings.scheduler is not None:
        raise InputError(
            "devices starts a cluster on this machine, but scheduler names another",
            "remove one of them",
        )
    if is_server(spec.load.backend):
        raise InputError(
            f"devices is set, but the {spec.load.backend} server picks its own", "remove --devices"
        )
    if spec.load.device != "auto" or "device_map" in spec.load.automodel_kwargs:
        raise InputError(
            "devices gives each worker its device, so neither device nor a device_map can",
            "remove one of them",
        )
