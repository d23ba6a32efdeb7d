"""The decoding loop: prompts join as rows leave, until every sample has ended."""

import logging
from collections import deque

from overt.backends.engine.decoder import Advance, Decoder
from overt.backends.engine.prefixes import PrefixCache
from overt.backends.engine.runner import BatchLimits, Runner
from overt.backends.engine.scheduler import Scheduler
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.interface import Job
from overt.backends.sessions import Computation, take_request
from overt.errors import MachineError, some_of
from overt.records import Request, SampleId

_log = logging.getLogger(__name__)

_MORE_ROOM = (
    "free some of the device's memory, lower --max_new_tokens, or pass --precision bfloat16"
)


def decode(
    job: Job,
    waiting: deque[Request],
    decoder: Decoder,
    runner: Runner,
    limits: BatchLimits,
    *,
    prefixes: PrefixCache | None = None,
    invariant: bool = False,
) -> Computation:
    """Run the `waiting` requests, step by step. `invariant` says that the batch changes no sample.

    `prefixes` holds what earlier rows left in the runner's KV cache, and gets what these leave.
    Samples that outgrow a fixed KV cache are named in an error, after all others have ended.
    """
    lost: list[SampleId] = []
    keep_all, prefixes = prefixes is not None, PrefixCache() if prefixes is None else prefixes
    share = job.decoding.share_rows
    scheduler = Scheduler(decoder.rows, limits, prefixes, share=share, keep_all=keep_all)
    admission = _Admission(job, waiting, decoder, scheduler)
    try:
        while True:
            while admission.admit():
                if not scheduler:
                    yield decoder.take_finished()
            if not scheduler:
                break
            if rows := scheduler.outgrown():
                lost += decoder.give_up(rows)
                scheduler.finish(Advance([], rows))
                continue
            untouched = scheduler.limits is limits
            yield from _step(scheduler, decoder, runner)
            if untouched and scheduler.limits is not limits:
                warn_of_smaller_batch(invariant=invariant)
    except (Exception, KeyboardInterrupt):
        yield decoder.take_finished()
        raise
    yield decoder.take_finished()
    if lost:
        problems = some_of(list(dict.fromkeys(f"{s.task} {s.problem_id}" for s in lost)))
        message = f"the device has room for {limits.slots} tokens in the KV cache"
        raise MachineError(f"{message}, and samples of {problems} need more", _MORE_ROOM)


def warn_of_smaller_batch(*, invariant: bool) -> None:
    effect = "changes no sample" if invariant else "rounds differently, and so can change a text"
    _log.warning("out of memory; going on with a smaller batch, which %s", effect)


class _Admission:
    """Starts requests while the batch has room for them."""

    def __init__(
        self, job: Job, waiting: deque[Request], decoder: Decoder, scheduler: Scheduler
    ) -> None:
        self._waiting = waiting
        self._decoder = decoder
        self._scheduler = scheduler
        self._share = job.decoding.share_rows
        self._one_row = self._share and not job.config.do_sample
        """Greedy samples that share a row never fork."""
        self._most_rows = scheduler.limits.table_rows
        self._has_warned = False

    def admit(self) -> bool:
        """Start the next request, if there is one and it can start now."""
        if not (self._waiting and self._scheduler.wants_more()):
            return False
        request = take_request(self._waiting, None if self._one_row else self._most_rows)
        samples = self._decoder.samples + len(request.samples)
        rows = len(self._scheduler) + 1 if self._one_row else samples
        if self._most_rows and rows > self._most_rows:
            self._waiting.appendleft(request)
            return False
        started = self._decoder.start(request, share=self._share)
        self._scheduler.add(started)
        self._warn_of_little_room(int(self._decoder.rows.end[started].max(initial=0)))
        return True

    def _warn_of_little_room(self, longest: int) -> None:
        limits = self._scheduler.limits
        if limits.fixed and longest > limits.slots + 1 and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "a sample may grow to %d tokens, but the KV cache holds %d. One that outgrows it "
                "stays unfinished; to prevent that, %s",
                *(longest, limits.slots, _MORE_ROOM),
            )


def _step(scheduler: Scheduler, decoder: Decoder, runner: Runner) -> Computation:
    plan = scheduler.plan()
    try:
        scores = runner.run(plan.step)
        if scheduler.limits.asynchronous:
            # The caller stores the last step's samples while the device computes this one.
            yield decoder.take_finished()
        chosen = decoder.choose(scores, plan.choosing, plan.drafts)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        runner.clear()
        if not scheduler.shrink(plan):
            raise no_memory(error) from error
        return
    scheduler.finish(decoder.accept(chosen))
    if not scheduler.limits.asynchronous:
        yield decoder.take_finished()
