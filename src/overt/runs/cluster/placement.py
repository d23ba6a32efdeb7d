"""Where a run's work is done: in this process, or on the cluster that its settings name."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from overt.backends.protocol import Backend
from overt.backends.registry import is_server
from overt.models.spec import ModelSpec
from overt.runs.cluster.backend import ClusterBackend
from overt.runs.cluster.connection import Cluster, connect
from overt.runs.cluster.local import local_cluster
from overt.settings.groups import RunSettings


def named_cluster(settings: RunSettings) -> AbstractContextManager[Cluster | None]:
    """The cluster of `scheduler`, if that is set."""
    return nullcontext() if settings.scheduler is None else connect(settings.scheduler)


@contextmanager
def open_generator(
    spec: ModelSpec, settings: RunSettings, cluster: Cluster | None, loaded: Backend | None
) -> Iterator[Backend]:
    """The backend of a run: on `devices`, on `cluster`, or else in this process."""
    if settings.devices:
        with local_cluster(settings.devices) as own:
            yield ClusterBackend(own, spec)
    # The driver asks a server itself, so that keys stay here and `max_requests` holds.
    elif cluster and not is_server(spec.load.backend):
        yield ClusterBackend(cluster, spec)
    else:
        with nullcontext(loaded) if loaded else closing(spec.open()) as backend:
            yield backend
