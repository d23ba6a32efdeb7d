"""The decoding loop: prompts join as rows leave, until every sample has ended."""

import logging
from collections.abc import Generator, Sequence
from typing import Protocol

from overt.backends.engine.arrays import Scores
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.scheduler import BatchLimits, Scheduler, Segment
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.protocol import Job
from overt.records import Completion

_log = logging.getLogger(__name__)


class Runner(Protocol):
    """Runs a model's forward passes, with a KV cache of its own."""

    def run(self, segments: Sequence[Segment], slots: int, most_slots: int) -> Scores:
        """Compute `segments`, and return the logits that they ask for, in order.

        The KV cache must now hold `slots` slots, and should not grow past `most_slots`. A segment
        may read slots that another segment of the same step fills.
        """

    def clear(self) -> None:
        """Free the KV cache."""


def decode(
    job: Job, decoder: Decoder, runner: Runner, limits: BatchLimits
) -> Generator[Completion, None, None]:
    """Yield each sample as it ends."""
    share = job.decoding.share_rows
    scheduler, requests = Scheduler(limits, share=share), iter(job.requests)
    while True:
        while scheduler.wants_more() and (request := next(requests, None)):
            started = decoder.start(request, share=share)
            scheduler.add(started.rows)
            yield from started.finished
        if not scheduler:
            return
        untouched = scheduler.limits == limits
        yield from _step(scheduler, decoder, runner)
        if untouched and scheduler.limits != limits:
            _log.warning("out of memory; going on with a smaller batch, which changes no sample")


def _step(scheduler: Scheduler, decoder: Decoder, runner: Runner) -> list[Completion]:
    plan = scheduler.plan()
    rows = [lane.row for lane in plan.choosing]
    drafts = [lane.draft.tokens for lane in plan.choosing]
    try:
        scores = runner.run(plan.segments, scheduler.pool.size, scheduler.limits.slots)
        chosen = decoder.choose(scores, rows, drafts)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        runner.clear()
        if not scheduler.shrink(plan):
            raise no_memory(error) from error
        return []
    steps = list(map(decoder.accept, rows, drafts, chosen))
    scheduler.finish(plan, steps)
    return [completion for step in steps for completion in step.finished]
