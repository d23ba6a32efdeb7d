"""`Resources`: the cluster, model and sandbox of runs, kept open from one run to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Generic, TypeVar

from overt.backends.interface import Backend
from overt.models.spec import ModelSpec
from overt.runs.cluster.backend import ClusterBackend
from overt.runs.cluster.connection import Cluster, connect
from overt.runs.cluster.local import local_cluster
from overt.runs.pipeline.resolve import ResolvedTask, check_environment
from overt.runs.pipeline.start import AnyScorer, data_folders, open_scorer
from overt.runs.pipeline.workspaces import Workspaces, open_workspaces
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import RunSettings
from overt.tasks.harbor.process import Harbor

T = TypeVar("T")


class _Kept(Generic[T]):
    """Keeps one thing open, until one with another key is asked for."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._key: object = None
        self.current: T | None = None

    def get(self, key: object, opening: Callable[[], AbstractContextManager[T]]) -> T:
        if self.current is None or key != self._key:
            self.close()  # First, as the next one may need its memory.
            self._key, self.current = key, self._stack.enter_context(opening())
        return self.current

    def close(self) -> None:
        self.current = None
        self._stack.close()


class Resources:
    """Opens what a run asks for. Runs that follow each other with the same model load it once."""

    def __init__(self) -> None:
        self._cluster: _Kept[Cluster] = _Kept()
        self._backend: _Kept[Backend] = _Kept()
        self._sandbox: _Kept[AnyScorer | None] = _Kept()
        self._harbor: _Kept[Harbor] = _Kept()

    def scheduler(self, settings: RunSettings) -> Cluster | None:
        """The connection to the user's own cluster, if `settings` name one."""
        address = settings.scheduler
        return None if address is None else self._connected(address, lambda: connect(address))

    def backend(
        self, spec: ModelSpec, settings: RunSettings, loaded: Backend | None = None
    ) -> Backend:
        """What generates: a cluster's workers, the user's `loaded` backend, or one opened here."""
        if (devices := settings.devices) and not spec.load.starts_server:
            self._backend.close()
            return ClusterBackend(self._connected(devices, lambda: local_cluster(devices)), spec)
        cluster = self.scheduler(settings)
        # The driver asks a server itself, so that keys stay here and `max_requests` holds.
        if cluster and not spec.load.is_served:
            return ClusterBackend(cluster, spec)
        if loaded:
            return loaded
        if cluster is None:
            self._cluster.close()
        # A backend reports the sources of its settings too, so those must agree as well.
        key = spec.files, spec.record(), spec.load, spec.load.explain(), spec.devices
        return self._backend.get(key, lambda: closing(spec.open()))

    @contextmanager
    def scorer(self, tasks: Sequence[ResolvedTask]) -> Iterator["AnyScorer | None"]:
        """What runs the programs of `tasks`. An error ends a local sandbox, with its programs."""
        settings = tasks[0].scoring
        if cluster := self.scheduler(tasks[0].run):
            with open_scorer(tasks, cluster) as scorer:
                yield scorer
            return
        kinds = {bool(resolved.workspace) for resolved in tasks}
        key = settings.sandbox, settings.workers, settings.python, data_folders(tasks), kinds
        earlier, scorer = self._sandbox.current, self._sandbox.get(key, lambda: open_scorer(tasks))
        try:
            if scorer is earlier and isinstance(scorer, LocalScorer):
                for resolved in tasks:
                    check_environment(resolved)
                    scorer.refresh(resolved.scoring)
            yield scorer
        except BaseException:
            self._sandbox.close()
            raise

    def workspaces(
        self, tasks: Sequence[ResolvedTask]
    ) -> AbstractContextManager[Workspaces | None]:
        return open_workspaces(tasks, self.scheduler(tasks[0].run))

    def harbor(self, runtime: str) -> Harbor:
        if self._harbor.current and self._harbor.current.has_ended:
            self._harbor.close()
        return self._harbor.get(runtime, lambda: closing(Harbor(runtime)))

    def close(self) -> None:
        with closing(self._cluster), closing(self._backend), closing(self._harbor):
            self._sandbox.close()

    def _connected(
        self, key: object, opening: Callable[[], AbstractContextManager[Cluster]]
    ) -> Cluster:
        if self._cluster.current and self._cluster.current.lost:
            self._cluster.close()
        return self._cluster.get(key, opening)
