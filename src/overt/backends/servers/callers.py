"""`Caller`: what a connection knows of whoever waits for an answer."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol


class Listener(Protocol):
    """Follows the events of a streamed answer."""

    @property
    def has_passed_on(self) -> bool:
        """Whether somebody has seen a part of the answer, so that no other may take its place."""

    def restart(self) -> None:
        """Forget the events so far, as the request is sent again."""

    def add(self, event: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Caller:
    """Says when a request is no longer wanted."""

    abandoned: Future[None] | None = None
    """Done once nobody waits for the answer."""
    session_ended: Future[None] = field(default_factory=Future)
    """Done once an answer is worth waiting for, but not worth another try."""

    @property
    def has_left(self) -> bool:
        return self.abandoned is not None and self.abandoned.done()

    def sleep(self, seconds: float) -> bool:
        """Pause before another try. False as soon as none is wanted."""
        left: Future[None] = Future()
        if self.abandoned:  # `wait` would not see that it is cancelled.
            self.abandoned.add_done_callback(lambda _: left.set_result(None))
        return not wait([left, self.session_ended], seconds, FIRST_COMPLETED).done
