"""`LiveJob`: asks for the samples of a job that has callbacks as streams, where the server can."""

import logging
from collections.abc import Callable
from dataclasses import replace

from overt.backends.interface import Job
from overt.backends.servers.connection import RequestFailed
from overt.backends.servers.dialect import Call, Dialect
from overt.backends.servers.live.reply import CallbackFailed, LiveReply
from overt.backends.servers.openings import Openings
from overt.backends.servers.refusals import named_fields
from overt.records import Completion

logger = logging.getLogger(__name__)


class LiveJob:
    """Remembers what the job's earlier replies have shown of the server."""

    def __init__(self, job: Job, dialect: Dialect, openings: Openings) -> None:
        self._job, self._dialect, self._openings = job, dialect, openings
        self._takes_streams = True
        self._has_whole_reply = False
        self._sets_apart = {True: False, False: False}
        """By whether a request has tools, as that may send it to another route."""

    def sample(self, call: Call, complete: Callable[[Call, LiveReply], Completion]) -> Completion:
        live = LiveReply(
            self._job,
            self._dialect,
            call,
            may_be_opened=self._may_be_opened(call),
            sets_apart=self._sets_apart[bool(call.tools)],
        )
        try:
            done = self._streamed_or_whole(call, live, complete)
            self._has_whole_reply |= call.chat and done.finish_reason == "eos"
            self._sets_apart[bool(call.tools)] |= live.sets_apart
            live.finish(done)
        except CallbackFailed as failed:
            raise failed.error from None
        return done

    def _streamed_or_whole(
        self, call: Call, live: LiveReply, complete: Callable[[Call, LiveReply], Completion]
    ) -> Completion:
        if call.stream or not self._takes_streams:
            return complete(call, live)
        try:
            return complete(replace(call, stream=True), live)
        except RequestFailed as failure:
            named = named_fields(failure, ["stream", "streaming", "stream_options"])
            if live.has_passed_on or failure.status not in (400, 422) or not named:
                raise
            refusal = failure.detail
        done = complete(call, live)
        if self._takes_streams:
            self._takes_streams = False
            logger.warning("each text comes whole, as the server refuses streams: %s", refusal)
        return done

    def _may_be_opened(self, call: Call) -> bool:
        """Whether a reply may begin inside reasoning that the server's template opened unseen."""
        if not call.chat or call.rendered.tokens is not None:
            return False
        sets_apart = call.info.thinks is not None or self._dialect.is_own_host(call.base_url)
        # An endpoint's client needs its first stream live, and is told if that was misread.
        is_trusted = self._has_whole_reply or self._job.has_many_callers
        would_be_known = sets_apart or call.template or is_trusted
        return not would_be_known or bool(self._openings.entries(call.decoding))
