"""`ClusterScorer`: runs programs in the sandboxes of a cluster's workers."""

from concurrent.futures import Future
from dataclasses import astuple
from functools import partial
from pathlib import Path

from overt.records import Outcome, Program
from overt.runs.cluster import worker
from overt.runs.cluster.connection import Cluster
from overt.sandbox.interpreter import Interpreter, anchored
from overt.settings.groups import ScoreSettings


class ClusterScorer:
    """A `Scorer` whose workers each run one program in each of their threads."""

    def __init__(self, cluster: Cluster, settings: ScoreSettings, hidden: tuple[Path, ...]) -> None:
        self._cluster, self._settings = cluster, settings
        # The rest comes with each program, so runs that differ in it share a sandbox.
        lasting = ScoreSettings(sandbox=settings.sandbox, workers=settings.workers)
        self._box = worker.Confinement(lasting, hidden)
        self._toolchains: dict[worker.Runtime, str] = {}
        self._interpreters: dict[worker.Runtime, list[Interpreter]] = {}
        first, *others = cluster.everywhere(partial(worker.layers, self._box))
        self.layers = tuple(name for name in first if all(name in other for other in others))
        """The sandbox layers that every worker has."""

    @property
    def workers(self) -> int:
        return max(sum(self._cluster.threads.values()), 1)

    def check(self, language: str, settings: ScoreSettings | None = None) -> str:
        runtime = _runtime(language, settings or self._settings)
        if runtime not in self._toolchains:
            call = partial(worker.toolchain, self._box, runtime)
            versions = sorted(set(self._cluster.everywhere(call)))
            worker.require_same_version(versions)
            self._toolchains[runtime] = "; ".join(versions)
        return self._toolchains[runtime]

    def interpreters(self, settings: ScoreSettings) -> list[Interpreter]:
        """Each different interpreter that a worker has for `settings`."""
        runtime = _runtime("python", settings)
        if runtime not in self._interpreters:
            distinct = set(
                self._cluster.everywhere(partial(worker.interpreter, self._box, runtime))
            )
            self._interpreters[runtime] = sorted(distinct, key=astuple)
        return self._interpreters[runtime]

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]:
        runtime = _runtime(program.language, limits)
        toolchain = self.check(program.language, limits)
        digests = tuple(interpreter.digest for interpreter in self._interpreters.get(runtime, ()))
        recorded = worker.Recorded(self.layers, toolchain, digests)
        call = partial(worker.run, self._box, recorded, runtime, program, limits)
        return self._cluster.submit(call)


def _runtime(language: str, settings: ScoreSettings) -> worker.Runtime:
    return worker.Runtime(language, anchored(settings.python) if language == "python" else None)
