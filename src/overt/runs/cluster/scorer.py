"""`ClusterScorer`: runs programs in the sandboxes of a cluster's workers."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path

from overt.records import Outcome, Program
from overt.runs.cluster import worker
from overt.runs.cluster.connection import Cluster
from overt.settings.groups import ScoreSettings


class ClusterScorer:
    """A `Scorer` whose workers each run one program in each of their threads."""

    def __init__(self, cluster: Cluster, settings: ScoreSettings, hidden: tuple[Path, ...]) -> None:
        self._cluster = cluster
        # The limits come with each program, so runs that differ in them share a sandbox.
        lasting = ScoreSettings(sandbox=settings.sandbox, workers=settings.workers)
        self._box = worker.Confinement(lasting, hidden)
        self._toolchains: dict[str, str] = {}
        first, *others = cluster.everywhere(partial(worker.layers, self._box))
        self.layers = tuple(name for name in first if all(name in other for other in others))
        """The sandbox layers that every worker has."""

    @property
    def workers(self) -> int:
        return max(sum(self._cluster.threads.values()), 1)

    def check(self, language: str) -> str:
        if language not in self._toolchains:
            call = partial(worker.toolchain, self._box, language)
            versions = sorted(set(self._cluster.everywhere(call)))
            worker.require_same_version(versions)
            self._toolchains[language] = "; ".join(versions)
        return self._toolchains[language]

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        toolchain = self.check(program.language)
        call = partial(worker.run, self._box, self.layers, toolchain, program, limits)
        return self._cluster.submit(call)
