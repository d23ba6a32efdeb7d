"""Where a run's workspaces are: in this process, or on a cluster's workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol, TypeVar

from overt.runs.pipeline.resolve import ResolvedTask
from overt.sandbox.cores import usable_cores
from overt.workspaces.spec import RuntimeFacts, Survey, WorkspaceSpec
from overt.workspaces.workspace import Workspace, runtime_facts

if TYPE_CHECKING:
    from overt.runs.cluster.connection import Cluster

T = TypeVar("T")

_MOST_THREADS = 4096
"""Each open episode may wait for a command. A thread starts only if no other is idle."""


class Workspaces(Protocol):
    """Runs workspaces. The last four methods are those of `Pool`, but do not wait."""

    @property
    def workers(self) -> int:
        """How many patches are graded at once."""

    def check(
        self, spec: WorkspaceSpec, grader: Callable[[], str] | None
    ) -> tuple[RuntimeFacts, str | None]:
        """Check the runtime and the grader, and say what they are."""

    def survey(self, images: Mapping[str, str | None], spec: WorkspaceSpec) -> Survey: ...

    def open(
        self, name: str, spec: WorkspaceSpec, prepare: Callable[[Workspace], T]
    ) -> Future[T]: ...

    def call(self, name: str, function: Callable[[Workspace], T]) -> Future[T]: ...

    def once(self, spec: WorkspaceSpec, function: Callable[[Workspace], T]) -> Future[T]: ...

    def release(self, name: str) -> None: ...


class LocalWorkspaces:
    """This machine's workspaces. At most `workers` run tests at once, as their limit is a clock."""

    def __init__(self, workers: int | None) -> None:
        from overt.workspaces.pool import Pool  # It imports what only Linux has, as does `survey`.

        self.workers = workers or usable_cores()
        self._pool = Pool()
        self._agents = ThreadPoolExecutor(_MOST_THREADS, "overt-workspace")
        self._tests = ThreadPoolExecutor(self.workers, "overt-tests")

    def check(
        self, spec: WorkspaceSpec, grader: Callable[[], str] | None
    ) -> tuple[RuntimeFacts, str | None]:
        version = grader() if grader else None  # First, as the runtime may have to be installed.
        return runtime_facts(spec), version

    def survey(self, images: Mapping[str, str | None], spec: WorkspaceSpec) -> Survey:
        from overt.workspaces.images.store import survey

        return survey(images, spec.runtime, spec.image_cache_gb)

    def open(self, name: str, spec: WorkspaceSpec, prepare: Callable[[Workspace], T]) -> Future[T]:
        return self._agents.submit(self._pool.open, name, spec, prepare)

    def call(self, name: str, function: Callable[[Workspace], T]) -> Future[T]:
        return self._agents.submit(self._pool.call, name, function)

    def once(self, spec: WorkspaceSpec, function: Callable[[Workspace], T]) -> Future[T]:
        return self._tests.submit(self._pool.once, spec, function)

    def release(self, name: str) -> None:
        self._agents.submit(self._pool.release, name)

    def close(self) -> None:
        with self._agents, self._tests:
            self._tests.shutdown(wait=False, cancel_futures=True)
            self._pool.close()


@contextmanager
def open_workspaces(
    tasks: Sequence[ResolvedTask], connected: "Cluster | None" = None
) -> Iterator[Workspaces | None]:
    """What runs the workspaces of `tasks`, or None if they have none. Leaving ends them all."""
    first = next((resolved for resolved in tasks if resolved.workspace), None)
    if first is None:
        yield None
    elif first.run.scheduler is None:
        with closing(LocalWorkspaces(first.scoring.workers)) as workspaces:
            yield workspaces
    else:
        from overt.runs.cluster.connection import connect
        from overt.runs.cluster.workspaces import ClusterWorkspaces

        with (
            nullcontext(connected) if connected else connect(first.run.scheduler) as cluster,
            closing(ClusterWorkspaces(cluster)) as remote,
        ):
            yield remote
