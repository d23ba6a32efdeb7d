"""Tells which part of a growing text is final. What it holds back is decided when the text ends."""

import re
import string
from collections.abc import Callable, Sequence
from functools import lru_cache

from overt.backends.stops import safe_length
from overt.reasoning.formats import ReplyFormat
from overt.reasoning.marks import ANSWER_ENDS, ANSWER_STARTS, FAMILIES, LONGEST_MARK, Marks
from overt.reasoning.splitting import ReplySpan, find_spans, may_be_quoted

_CHANNELS = (
    *("<|", " to=self", " to=user", "to=user"),
    *(f"assistant{rest}" for rest in ("<|", " to=", "to=", "analysis")),
)
"""The marks of channels have many spellings, which begin with one of these."""
_TO_NAME_A_MARK = len("markers")
_SPACE = string.whitespace + "\ufeff"


class Outlet:
    """Passes on a text up to the first place where one of `stops` or of `marks` may begin."""

    def __init__(
        self, send: Callable[[str], None], stops: Sequence[str], marks: tuple[str, ...] = ()
    ) -> None:
        self._send, self._stops = send, stops
        self._mark = _whole_or_begun(marks) if marks else None
        self._most_held = max(map(len, stops), default=0) + LONGEST_MARK
        self._held = ""

    def add(self, piece: str) -> None:
        if len(self._held) > self._most_held:  # It has met one, so nothing more is final.
            return
        text = self._held + piece
        end = self._final_length(text)
        self._held = text[end:]
        if end:
            self._send(text[:end])

    def _final_length(self, text: str) -> int:
        end = safe_length(text, self._stops) if self._stops else len(text)
        mark = self._mark and self._mark.search(text)
        return min(end, mark.start()) if mark else end


class _ReasoningOutlet(Outlet):
    """Also holds back white space, since reasoning does not end with any."""

    def _final_length(self, text: str) -> int:
        return len(text[: super()._final_length(text)].rstrip())


class GrowingReply:
    """Follows a chat reply with `find_spans`, until it is sure where the answer begins.

    `may_be_opened` says that the chat template may have opened the reasoning unseen. A reply that
    begins without a mark could then be either, so none of it is passed on.
    """

    def __init__(
        self,
        form: ReplyFormat,
        stops: Sequence[str],
        on_text: Callable[[str], None],
        on_reasoning: Callable[[str], None],
        *,
        may_be_opened: bool,
    ) -> None:
        self._form, self._may_be_opened = form, may_be_opened
        self._starts, marks = _spellings(form.families)
        self._answer = Outlet(on_text, stops, marks)
        self._reasoning = _ReasoningOutlet(on_reasoning, (), marks)
        self._text = ""
        self._opened: Marks | None = None
        self._is_answering = False

    def add(self, piece: str) -> None:
        if self._is_answering:
            self._answer.add(piece)
            return
        recent = max(len(self._text) - 2 * LONGEST_MARK, 0)
        self._text += piece
        if self._opened:
            self._reasoning.add(piece)
        # Further on, only a closing mark can change how the text is split.
        if self._opened.closing.search(self._text, recent) if self._opened else not recent:
            self._follow(find_spans(self._text, self._form))

    def _follow(self, spans: list[ReplySpan]) -> None:
        first, last = spans[0], spans[-1]
        thought = self._text[first.start :].lstrip()
        is_opened = first.marks and (first.start or self._form.opened)
        if is_opened and not self._opened and len(thought) > _TO_NAME_A_MARK:
            self._opened = first.marks
            self._reasoning.add(thought)
        if self._opened:
            is_sure = len(spans) == 2 and self._is_closed(self._opened, first)
        else:
            is_sure = len(spans) == 1 and not self._may_be_opened
        begun = self._text[last.start :].lstrip(_SPACE).lower()
        may_open = (start.startswith(begun) or begun.startswith(start) for start in self._starts)
        if is_sure and not last.marks and not any(may_open):
            self._is_answering = True
            self._answer.add(self._text[last.start :])

    def _is_closed(self, marks: Marks, reasoning: ReplySpan) -> bool:
        """Whether no later text can show that the closing mark was quoted, or an inner block's."""
        closing = marks.closing.match(self._text, reasoning.end)
        nests = marks.opening.search(self._text, reasoning.start, reasoning.end)
        return bool(closing and not nests and not may_be_quoted(self._text, closing))


@lru_cache(maxsize=64)
def _spellings(families: tuple[Marks, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """How marks begin that count at the start of an answer, and those that count anywhere."""
    starts = (*(m.start for m in families), *ANSWER_STARTS, *_CHANNELS)
    inner = [m.start for m in families if m in FAMILIES and not m.is_sentence]
    inner += [m.end.strip() for m in families]
    return tuple(map(str.lower, starts)), (*inner, *ANSWER_ENDS, *_CHANNELS)


@lru_cache(maxsize=64)
def _whole_or_begun(marks: tuple[str, ...]) -> re.Pattern[str]:
    """Match any of `marks`, or its beginning at the end of the text."""
    firsts = re.escape("".join({mark[0] for mark in marks}))
    spelt = (re.escape(m[0]) + "".join(rf"(?:{re.escape(c)}|\Z)" for c in m[1:]) for m in marks)
    return re.compile(f"(?=[{firsts}])(?:{'|'.join(spelt)})", re.IGNORECASE)
