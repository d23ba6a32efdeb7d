"""A Dask cluster, as a set of workers that call Overt's functions. Only this module imports Dask.

Dask runs a task again when its worker is lost, and gives each result once.
"""

import logging
import pickle
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from overt.errors import InputError, MachineError, OvertError, require_extra
from overt.runs.cluster import worker

log = logging.getLogger(__name__)

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
"""Without a host, a Dask process looks up its route to a public address, and listens there."""
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
_PATIENT_POLLS = 20


class _Submitted(NamedTuple):
    task: Future[Any]
    on: str | None
    only: bool


class Cluster:
    """A connection to a scheduler, from `connect`. `fault` returns an error if workers died."""

    def __init__(self, client: Any, address: str, fault: Callable[[], OvertError | None]) -> None:
        self._client, self._address, self._fault = client, address, fault
        self._executor = client.get_executor(pure=False)
        self._changed = threading.Condition()
        self._unfinished: dict[Future[Any], _Submitted] = {}
        self._error: OvertError | None = None
        self._closed = threading.Event()
        self.threads: dict[str, int] = client.nthreads()
        """The number of threads of each worker, by its address. Workers may come and go."""
        self._watcher = threading.Thread(target=self._watch, name="overt-cluster", daemon=True)
        self._watcher.start()

    @property
    def lost(self) -> bool:
        """Whether the scheduler, or the last worker of a local cluster, is gone for good."""
        return self._error is not None

    def submit(self, call: "partial[T]", on: str | None = None, *, only: bool = False) -> Future[T]:
        """Start a function on a worker, by preference on `on`.

        With `only` no other worker will do, so the call fails if that one is lost.
        """
        place = {"workers": [on], "allow_other_workers": not only, "priority": 1} if on else {}
        key = f"overt-{call.func.__name__}-{uuid.uuid4()}"
        result: Future[T] = Future()
        with self._changed:
            if self._error or self._client.status != "running":
                raise self._error or self._scheduler_lost()
            # The call is pickled here, because Dask would rebuild its tuples and dataclasses.
            arguments = worker.version(), pickle.dumps(call)
            task = self._executor.submit(worker.perform, *arguments, key=key, **place)
            self._unfinished[result] = _Submitted(task, on, only)
        task.add_done_callback(partial(self._settle, result))
        return result

    def keep(self, call: "partial[Any]", on: str) -> object:
        """Keep the result of `call` on that worker, while the returned handle and we are alive."""
        arguments = worker.version(), pickle.dumps(call)
        return self._client.submit(worker.perform, *arguments, workers=[on], pure=False, priority=2)

    def unfinished_on(self) -> Counter[str]:
        """By worker, how many of the calls that could run elsewhere too were meant for it."""
        return Counter(s.on for s in list(self._unfinished.values()) if s.on and not s.only)

    def everywhere(self, call: "partial[T]") -> list[T]:
        """The result of `call` on each worker."""
        return [future.result() for future in [self.submit(call, w) for w in self.workers()]]

    def workers(self, at_least: int = 1) -> list[str]:
        """The workers' addresses, once there are enough."""
        with self._changed:
            enough = lambda: self._error or len(self.threads) >= at_least  # noqa: E731
            if not self._changed.wait_for(enough, _PATIENT_POLLS * _POLL_SECONDS):
                log.info("Waiting for workers to join %s.", self._address)
                self._changed.wait_for(enough)
            if self._error:
                raise self._error
            return list(self.threads)

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            try:
                threads = self._client.nthreads()
            except Exception:  # A client without a scheduler fails in many ways.
                self._fail(self._scheduler_lost())
                return
            if error := self._fault():
                self._fail(error)
                return
            with self._changed:
                lost, self.threads = self.threads.keys() - threads, threads
                self._changed.notify_all()
            for address in lost if self._unfinished else ():
                rest = "the others take over" if threads else "waiting for another to join"
                log.warning("the worker at %s is gone; %s", address, rest)
            self._fail_stranded()

    def _fail_stranded(self) -> None:
        """Fail the calls whose only worker is gone, as Dask would keep them waiting."""
        for result, (_, on, only) in list(self._unfinished.items()):
            if only and on not in self.threads:
                self._unfinished.pop(result, None)
                error = MachineError(f"the worker at {on} is gone, with its workspaces")
                with suppress(InvalidStateError):
                    result.set_exception(error)

    def _fail(self, error: OvertError) -> None:
        with self._changed:
            self._error, waiting = error, list(self._unfinished)
            self._changed.notify_all()
        for result in waiting:
            with suppress(InvalidStateError):
                result.set_exception(error)

    def _settle(self, result: Future[T], task: Future[T]) -> None:
        # This runs in Dask's event loop, which a `submit` that holds the lock may be waiting for.
        self._unfinished.pop(result, None)
        with suppress(InvalidStateError):
            if task.cancelled():
                result.set_exception(self._scheduler_lost())
            elif error := task.exception():
                result.set_exception(_explained(error))
            else:
                result.set_result(task.result())

    def _scheduler_lost(self) -> MachineError:
        return MachineError(
            f"the connection to the Dask scheduler at {self._address} is lost",
            "start it again; the same command then finishes the run",
        )


def _explained(error: BaseException) -> BaseException:
    from distributed import KilledWorker

    if isinstance(error, OvertError):
        return error
    if isinstance(error, KilledWorker):
        return MachineError(
            "several workers in a row died on the same work",
            "see their logs; if they ran out of memory, lower --batch_size, "
            "and start them with --memory-limit 0",
        )
    explained = MachineError(
        f"the cluster failed: {type(error).__name__}: {' '.join(str(error).split())[:400]}",
        "see its logs; the scheduler and every worker need the same Python, Overt and extras",
    )
    explained.__cause__ = error
    return explained


@contextmanager
def connect(
    address: str, fault: Callable[[], OvertError | None] = lambda: None
) -> Iterator[Cluster]:
    """The cluster of the scheduler at `address`. Leaving drops its unfinished work."""
    with _dask_quiet():
        client = _client(address)
        try:
            with closing(Cluster(client, address, fault)) as cluster:
                yield cluster
        finally:
            with suppress(OSError):
                client.close(timeout=_CONNECT_SECONDS)


@contextmanager
def local_scheduler() -> Iterator[str]:
    """The address of a scheduler in this process, which only this machine can reach."""
    with _dask_quiet():
        from distributed import LocalCluster

        # Dask always opens an HTTP port; this keeps it on loopback, and without a dashboard.
        http = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0", "idle_timeout": None}
        options = {"host": LOOPBACK, "protocol": "tcp", "scheduler_kwargs": http}
        with LocalCluster(n_workers=0, silence_logs=False, **options) as scheduler:  # type: ignore[no-untyped-call]
            yield scheduler.scheduler_address


def _client(address: str) -> Any:
    from distributed import Client
    from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(address, strict=False)
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, NotImplementedError) as error:
        raise InputError(
            f"scheduler is {address!r}, which is not the address of a Dask scheduler",
            "pass one such as --scheduler tcp://127.0.0.1:8786",
        ) from error
    except (OSError, RuntimeError) as error:
        raise MachineError(
            f"cannot reach a Dask scheduler at {address}: {error}",
            "check that it is running, and that this is the address that it printed",
        ) from error


@contextmanager
def _dask_quiet() -> Iterator[None]:
    """Dask logs each connection, and a traceback for each fault that Overt reports in a line."""
    require_extra("dask", "distributed")
    import distributed  # noqa: F401, as its import sets these levels

    with ExitStack() as restore:
        if not log.isEnabledFor(logging.DEBUG):
            for logger in map(logging.getLogger, ("distributed", "distributed.client")):
                restore.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield
