"""A cluster's session: gives each worker one share of the requests at a time."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from overt.backends.interface import Job, futures_for
from overt.errors import OvertError
from overt.records import Completion, Request, SampleId
from overt.runs.cluster import worker
from overt.runs.cluster.connection import Cluster
from overt.runs.cluster.worker import Finished, Weights

_ROWS_IN_A_SHARE = 128
"""Samples sent to a worker at once: enough to fill a batch, and few to redo if it is lost."""
_SHARES_PER_WORKER = 2

_Futures = dict[SampleId, Future[Completion]]


class ClusterSession:
    """Follows `overt.backends.interface.Session`. After a `failure` it starts no more work."""

    def __init__(self, cluster: Cluster, work: tuple[Weights, Job], batch_size: int | None) -> None:
        self.failure: BaseException | None = None
        self._cluster, self._work = cluster, work
        self._largest_share = 2 * batch_size if batch_size else _ROWS_IN_A_SHARE
        self._unsplit: list[Request] = []
        self._shares: deque[list[Request]] = deque()
        self._unsent: _Futures = {}
        self._latest: dict[str, Future[Finished]] = {}
        """The share that each worker got last, by the worker's address."""

    @property
    def has_room(self) -> bool:
        """Requests are split a round at a time, so that no share depends on a worker's speed."""
        enough = self._largest_share * _SHARES_PER_WORKER * max(len(self._cluster.threads), 1)
        return not (self.failure or self._shares) and len(self._unsent) < enough

    def submit(self, request: Request) -> list[Future[Completion]]:
        futures = futures_for(request)
        self._unsent |= futures
        self._unsplit.append(request)
        return list(futures.values())

    def advance(self) -> bool:
        try:
            if self._unsent and not self.failure:
                return self._hand_out()
        except OvertError as error:
            self.failure = error
        while self.failure and self._unsent:
            self._unsent.popitem()[1].cancel()
        return False

    def _hand_out(self) -> bool:
        """Give an idle worker the next share. False if none is idle."""
        busy = {address for address, share in self._latest.items() if not share.done()}
        present = list(self._cluster.threads) if busy else self._cluster.workers()
        address = next((address for address in present if address not in busy), None)
        if address is None:
            return False
        if not self._shares:
            self._shares += shares(self._unsplit, len(present), self._largest_share)
            self._unsplit = []
        requests = self._shares.popleft()
        call = partial(worker.generate, *self._work, requests)
        self._latest[address] = share = self._cluster.submit(call, address)
        samples = [SampleId(r.task, r.problem_id, n) for r in requests for n in r.samples]
        futures = {sample: self._unsent.pop(sample) for sample in samples}
        share.add_done_callback(partial(self._settle, futures))
        return True

    def _settle(self, futures: _Futures, share: Future[Finished]) -> None:
        error = share.exception()
        completions, fault = ([], error) if error else share.result()
        self.failure = self.failure or fault
        for completion in completions:
            futures.pop(completion.id).set_result(completion)
        for future in futures.values():
            future.cancel()


def shares(requests: Sequence[Request], workers: int, largest: int) -> Iterator[list[Request]]:
    """Split `requests` into shares. A problem's samples stay together, as they share its prompt."""
    total = sum(len(request.samples) for request in requests)
    wanted = min(largest, math.ceil(total / (_SHARES_PER_WORKER * workers)))
    share: list[Request] = []
    for request in requests:
        share.append(request)
        if sum(len(member.samples) for member in share) >= wanted:
            yield share
            share = []
    if share:
        yield share
