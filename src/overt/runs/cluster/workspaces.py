"""`ClusterWorkspaces`: runs workspaces on a cluster's workers, each on the one that opened it."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar
from uuid import uuid4

from overt.errors import MachineError
from overt.runs.cluster import workspace_worker as worker
from overt.runs.cluster.connection import Cluster
from overt.workspaces.spec import RuntimeFacts, Survey, WorkspaceSpec
from overt.workspaces.workspace import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")


class ClusterWorkspaces:
    """A worker ends this run's workspaces when its lease is dropped, as when the driver dies."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._run = cluster, uuid4().hex
        self._recorded: list[worker.Checked] = []
        self._leases: dict[str, object] = {}
        self._homes: dict[str, str] = {}
        """By a workspace's name, the address of its worker."""
        self._holders: dict[str, str] = {}
        """By an image's reference, the last worker that used it, and so has it unpacked."""

    @property
    def workers(self) -> int:
        return max(sum(self._cluster.threads.values()), 1)

    def check(
        self, spec: WorkspaceSpec, grader: Callable[[], str] | None
    ) -> tuple[RuntimeFacts, str | None]:
        first, *others = self._cluster.everywhere(partial(worker.check, spec, grader))
        for other in others:
            worker.require_same(first, other)
        self._recorded.append(first)
        return first.facts, first.grader_version

    def survey(self, images: Mapping[str, str | None], spec: WorkspaceSpec) -> Survey:
        found, notices = self._cluster.submit(partial(worker.find, images, spec)).result()
        for level, message in notices:
            log.log(level, "%s", message)
        return found

    def open(self, name: str, spec: WorkspaceSpec, prepare: Callable[[Workspace], T]) -> Future[T]:
        home = self._homes[name] = self._choose(spec.image)
        call = partial(worker.open_workspace, self._run, self._recorded, name, spec, prepare)
        return self._cluster.submit(call, home, only=True)

    def call(self, name: str, function: Callable[[Workspace], T]) -> Future[T]:
        call = partial(worker.call, self._run, name, function)
        return self._cluster.submit(call, self._homes[name], only=True)

    def once(self, spec: WorkspaceSpec, function: Callable[[Workspace], T]) -> Future[T]:
        call = partial(worker.once, self._run, self._recorded, spec, function)
        return self._cluster.submit(call, self._choose(spec.image))

    def release(self, name: str) -> None:
        call = partial(worker.release, self._run, name)
        with suppress(MachineError):  # A lost scheduler has dropped every lease.
            self._cluster.submit(call, self._homes.pop(name), only=True)

    def close(self) -> None:
        self._leases.clear()

    def _choose(self, image: str) -> str:
        """The worker that has the image if it has a thread to spare, or else the least busy."""
        addresses, threads = self._cluster.workers(), self._cluster.threads
        busy = Counter(self._homes.values()) + self._cluster.unfinished_on()
        load = {address: busy[address] / threads.get(address, 1) for address in addresses}
        holder = self._holders.get(image, "")
        chosen = holder if load.get(holder, 1) < 1 else min(load, key=load.__getitem__)
        self._holders[image] = chosen
        for address in load.keys() - self._leases.keys():
            self._leases[address] = self._cluster.keep(partial(worker.lease, self._run), address)
        return chosen
