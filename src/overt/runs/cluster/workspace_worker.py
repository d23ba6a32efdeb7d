"""What runs on a Dask worker for a task in workspaces. Each run has a pool of its own."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from overt.errors import MachineError
from overt.runs.cluster.worker import notices_of
from overt.workspaces.images.store import survey
from overt.workspaces.pool import Pool
from overt.workspaces.spec import RuntimeFacts, Survey, WorkspaceSpec
from overt.workspaces.workspace import Workspace, runtime_facts

T = TypeVar("T")

_pools = defaultdict[str, Pool](Pool)
_pools_lock = threading.Lock()


class Checked(NamedTuple):
    """What a worker was asked to check, and what it found."""

    spec: WorkspaceSpec
    grader: Callable[[], str] | None
    facts: RuntimeFacts
    grader_version: str | None


def lease(run: str) -> object:
    """An object for Dask to keep. Once it is dropped, the run's workspaces end."""
    token = threading.Event()  # It cannot be pickled, so Dask never moves it or spills it.
    weakref.finalize(token, threading.Thread(target=_pool(run).close).start).atexit = False
    return token


@cache
def check(spec: WorkspaceSpec, grader: Callable[[], str] | None) -> Checked:
    version = grader() if grader else None
    return Checked(spec, grader, runtime_facts(spec), version)


def require_same(recorded: Checked, other: Checked) -> None:
    if recorded != other:
        both = (
            f"{c.facts.runtime}, {c.grader_version}, {c.facts.limits}" for c in (recorded, other)
        )
        raise MachineError(
            f"the workers would run workspaces in different ways: {' against '.join(both)}",
            "give all workers the same runtime and grader, as a verdict can depend on them",
        )


def find(
    images: Mapping[str, str | None], spec: WorkspaceSpec
) -> tuple[Survey, list[tuple[int, str]]]:
    return notices_of(lambda: survey(images, spec.runtime, spec.image_cache_gb))


def open_workspace(
    run: str,
    recorded: Sequence[Checked],
    name: str,
    spec: WorkspaceSpec,
    prepare: Callable[[Workspace], T],
) -> T:
    return _pool(run, recorded).open(name, spec, prepare)


def call(run: str, name: str, function: Callable[[Workspace], T]) -> T:
    return _pool(run).call(name, function)


def once(
    run: str, recorded: Sequence[Checked], spec: WorkspaceSpec, function: Callable[[Workspace], T]
) -> T:
    return _pool(run, recorded).once(spec, function)


def release(run: str, name: str) -> None:
    _pool(run).release(name)


def _pool(run: str, recorded: Sequence[Checked] = ()) -> Pool:
    """The run's pool, if this worker fits its record. It may have joined after the check."""
    for checked in recorded:
        require_same(checked, check(checked.spec, checked.grader))
    with _pools_lock:
        return _pools[run]
