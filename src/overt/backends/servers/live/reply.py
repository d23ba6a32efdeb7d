"""`LiveReply`: passes on a sample's text and reasoning while the server still writes them."""

from collections.abc import Callable

from overt.backends.interface import Job
from overt.backends.servers.dialect import Call, Dialect, Json
from overt.backends.servers.finishing import format_of_reply
from overt.backends.servers.live.growing import GrowingReply, Outlet
from overt.records import Completion, SampleId


class CallbackFailed(Exception):
    """Carries an error of the job's own callback, which must not pass for the server's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Pieces:
    """Gives a job's callback its pieces, and remembers them."""

    def __init__(self, callback: Callable[[SampleId, str], None] | None, sample: SampleId) -> None:
        self._callback, self._sample = callback, sample
        self.sent: list[str] = []

    def send(self, piece: str) -> None:
        if self._callback and piece:
            self.sent.append(piece)
            try:
                self._callback(self._sample, piece)
            except Exception as error:
                raise CallbackFailed(error) from None


class LiveReply:
    """Follows `Listener`. See `GrowingReply` for `may_be_opened`."""

    def __init__(
        self, job: Job, dialect: Dialect, call: Call, *, may_be_opened: bool, sets_apart: bool
    ) -> None:
        self._dialect, self._call, self._may_be_opened = dialect, call, may_be_opened
        self._text = _Pieces(job.on_text, call.sample)
        self._reasoning = _Pieces(job.on_reasoning, call.sample)
        self.sets_apart = sets_apart
        """Whether the server has shown that it takes the reasoning out of the text."""
        self.is_kept: Callable[[], bool] = lambda: True
        """Asked before the first piece: whether this request's answer will be the sample."""
        self.restart()

    @property
    def has_passed_on(self) -> bool:
        return bool(self._text.sent or self._reasoning.sent)

    @property
    def text(self) -> str:
        """The answer as far as it has been passed on."""
        return "".join(self._text.sent)

    def restart(self) -> None:
        self._growing: GrowingReply | Outlet | None = None
        self._is_live: bool | None = None
        self._is_verbatim = True

    def add(self, event: Json) -> None:
        text, reasoning = self._dialect.piece(event)
        if self._is_live is None and (text or reasoning):
            self._is_live = self.is_kept()
        if self._is_live is False:
            return
        if reasoning:
            self.sets_apart = self._is_verbatim = True  # That explains any mark that was dropped.
            self._reasoning.send(reasoning)
        self._is_verbatim &= self._dialect.is_verbatim(self._call, event, self.sets_apart)
        if text and not self._is_verbatim:
            self._is_live = False
        elif text:
            self._growing = self._growing or self._follower()
            self._growing.add(text)

    def finish(self, completion: Completion) -> None:
        """Pass on what was held back."""
        reasoning, sent = completion.reasoning or "", "".join(self._reasoning.sent)
        if reasoning.startswith(sent):
            self._reasoning.send(reasoning[len(sent) :])
        # A late closing mark may show that all which was passed on was reasoning.
        self._text.send(completion.text.removeprefix(self.text))

    def _follower(self) -> GrowingReply | Outlet:
        stops = self._call.config.stop_strings
        if not self._call.chat:
            return Outlet(self._text.send, stops)
        form = format_of_reply(self._call)
        return GrowingReply(
            form._replace(opened=None) if self.sets_apart else form,
            stops,
            self._text.send,
            self._reasoning.send,
            may_be_opened=self._may_be_opened and not self.sets_apart,
        )
