"""`ClusterScorer`: runs programs in the sandboxes of a cluster's workers."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from overt.config.scoring import ScoreSettings
from overt.records import Outcome, Program
from overt.runs import cluster_worker
from overt.runs.cluster import Cluster, connect


@contextmanager
def cluster_scorer(address: str, settings: ScoreSettings) -> Iterator["ClusterScorer"]:
    with connect(address) as cluster:
        yield ClusterScorer(cluster, settings)


class ClusterScorer:
    """Follows `overt.runs.judging.Scorer`. A worker runs a program in each of its threads."""

    def __init__(self, cluster: Cluster, settings: ScoreSettings) -> None:
        self._cluster = cluster
        # The limits come with each program, so runs that differ in them share a sandbox.
        self._settings = ScoreSettings(sandbox=settings.sandbox, workers=settings.workers)
        self._toolchains: dict[str, str] = {}
        first, *others = cluster.everywhere(partial(cluster_worker.layers, self._settings))
        self.layers = tuple(name for name in first if all(name in other for other in others))
        """Those that every worker has."""

    @property
    def workers(self) -> int:
        return max(sum(self._cluster.threads.values()), 1)

    def check(self, language: str) -> str:
        if language not in self._toolchains:
            call = partial(cluster_worker.toolchain, self._settings, language)
            versions = sorted(set(self._cluster.everywhere(call)))
            if len(versions) > 1:
                raise cluster_worker.different_toolchains(versions)
            self._toolchains[language] = versions[0]
        return self._toolchains[language]

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        machine = cluster_worker.Machine(self.layers, self.check(program.language))
        call = partial(cluster_worker.run, self._settings, machine, program, limits)
        return self._cluster.submit(call)
