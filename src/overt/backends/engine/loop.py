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
    Samples that outgrow a fixed KV cache are named in an error, after all others have ended. Among
    many callers they end with `context`, since an error would end the others' session too.
    """
    lost: list[SampleId] = []
    keep_all, prefixes = prefixes is not None, PrefixCache() if prefixes is None else prefixes
    share = job.decoding.share_rows
    scheduler = Scheduler(decoder.rows, limits, prefixes, share=share, keep_all=keep_all)
    has_warned = False
    try:
        while True:
            while _admit(waiting, decoder, scheduler, share=share):
                if limits.fixed and not has_warned:
                    has_warned = _warn_of_little_room(int(decoder.rows.end.max(initial=0)), limits)
                if not scheduler:
                    yield decoder.take_finished()
            if not scheduler:
                break
            if rows := decoder.end_abandoned(decoder.rows.owners):
                scheduler.finish(Advance([], rows))
                yield decoder.take_finished()
                continue
            if rows := scheduler.outgrown():
                if job.has_many_callers:
                    decoder.cut_short(rows, "context")
                else:
                    lost += decoder.give_up(rows)
                scheduler.finish(Advance([], rows))
                continue
            untouched = scheduler.limits.tokens == limits.tokens
            yield from _step(scheduler, decoder, runner)
            if untouched and scheduler.limits.tokens < limits.tokens:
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


def _admit(waiting: deque[Request], decoder: Decoder, scheduler: Scheduler, *, share: bool) -> bool:
    """Start the next request, if there is one and the batch has room for it."""
    if not (waiting and scheduler.wants_more()):
        return False
    most_rows = scheduler.limits.table_rows
    request = take_request(waiting, None if decoder.one_row else most_rows)
    rows = len(scheduler) + 1 if decoder.one_row else decoder.samples + len(request.samples)
    if most_rows and rows > most_rows:
        waiting.appendleft(request)
        return False
    scheduler.add(decoder.start(request, share=share))
    return True


def _warn_of_little_room(longest: int, limits: BatchLimits) -> bool:
    """Warn if a row of this length would outgrow the KV cache, and say whether it would."""
    if too_long := longest > limits.slots + 1:
        _log.warning(
            "a sample may grow to %d tokens, but the KV cache holds %d. One that outgrows it "
            "stays unfinished; to prevent that, %s",
            *(longest, limits.slots, _MORE_ROOM),
        )
    return too_long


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
