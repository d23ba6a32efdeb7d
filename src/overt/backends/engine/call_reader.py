"""`CallReader`: follows a chat reply that may call tools, and keeps the calls out of its text."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from overt.backends.chat.calls import CallSpan
from overt.backends.engine.arrays import Ints
from overt.backends.engine.reasoning import ReplyReader
from overt.backends.engine.tokenizer import Encoded, Tokenizer
from overt.backends.interface import Job, seed_for
from overt.reasoning.marks import LONGEST_MARK
from overt.reasoning.splitting import ReplySpan, find_spans
from overt.records import Request, ToolCall

_ID_LENGTH = 9
"""Mistral's templates take only nine letters or digits."""


class CallReader(ReplyReader):
    """A call is a gap between the reply's spans, so no stop string or mark applies inside it."""

    def __init__(self, tokenizer: Tokenizer, prompt: Encoded, job: Job, request: Request) -> None:
        super().__init__(tokenizer, prompt, job)
        assert prompt.calling, "the prompt offers tools"
        assert request.tools, "those are the request's"
        self._request, self._tools, self._format = request, request.tools, prompt.calling.format
        self._one_call = not (self._tools.parallel and prompt.calling.takes_several)
        end_token = prompt.calling.end_token
        self._end_text = "" if end_token is None else tokenizer.decode((end_token,))
        self._call_spans: list[CallSpan] = []
        self._settled: tuple[list[ReplySpan], int] = [], 0
        """The spans before the last call that another follows, and that call's end."""
        self._in_call = False
        """Whether later text may still become part of the last call."""
        self._has_ended = False
        self._followed = 0
        if self._tools.choice == "required":
            closing = self._form.opened.end if self._form.opened else ""
            self.forced = tokenizer.fragment(closing + prompt.calling.beginning(self._tools))
            self._forced_spans, self.due = [], 1
        if self._one_call:
            self.due = 1

    def read(self, generated: Ints | Sequence[int]) -> bool:
        stopped = super().read(generated)
        if self._one_call:
            self.due = self._transcript.tokens + 1
        return stopped

    def parts(self) -> tuple[str, str | None, int | None]:
        self._has_ended = True
        return super().parts()

    def calls(self, sample: int) -> tuple[ToolCall, ...]:
        end = self._kept_spans(self._transcript.since(0))[-1].end
        calls = [call for span in self._call_spans if span.end <= end for call in span.calls]
        # The conversation holds the earlier ids, so each step gets new ones.
        key = repr((seed_for(self._request, sample, self._decoding.seed), self._request.prompt))
        digest = hashlib.shake_128(key.encode())
        return tuple(
            replace(call, id=digest.hexdigest(_ID_LENGTH * number)[-_ID_LENGTH:])
            for number, call in enumerate(calls[:1] if self._one_call else calls, 1)
        )

    def _split(self, text: str) -> list[ReplySpan]:
        spans, begin = self._settled
        at = begin
        if self._forced_spans and self._forced_to > begin:  # They hold all that came before.
            spans, begin, at = [], 0, self._forced_to
        self._call_spans = [span for span in self._call_spans if span.start < at]
        self._in_call = False
        while opening := self._format.opening.search(text, at):
            if begin and not self._has_ended:
                self._settled = spans, begin
            *before, last = self._between(text, begin, opening.start())
            at = opening.end() + 1
            if last.marks and not last.marks.is_channel:
                closing = last.marks.closing.search(text, opening.end())
                at = closing.end() if closing else len(text)
                continue
            # A call that opens a channel of its own ends that of the reasoning.
            if last.marks and last.marks.sign not in opening[0]:
                continue
            span = self._format.span_at(text, opening, self._tools, self._end_text)
            self._in_call = not (span.is_closed or self._has_ended)
            if not (span.calls or self._in_call):
                continue
            end = last.start + len(text[last.start : last.end].rstrip())
            spans = [*spans, *before, last._replace(end=end)]
            is_last = self._in_call or self._one_call or not text[span.end :].strip()
            begin = at = len(text) if is_last else span.end
            self._call_spans.append(span)
        return [*spans, *self._between(text, begin, len(text))]

    def _between(self, text: str, start: int, end: int) -> list[ReplySpan]:
        """The spans of the text before the first call, or of that after one."""
        if not start:
            return super()._split(text[:end])
        spans = find_spans(text[start:end], self._form._replace(opened=None))
        return [ReplySpan(span.start + start, span.end + start, span.marks) for span in spans]

    def _follow(self) -> None:
        transcript, opening = self._transcript, self._format.opening
        recent = transcript.since(max(self._followed - 2 * LONGEST_MARK, 0))
        self._followed = transcript.length
        if (self._format.closing if self._in_call else opening).search(recent):
            self._spans = self._split(transcript.since(0))
        if not self._in_call:
            super()._follow()
        last = self._spans[-1]
        is_done = self._one_call and self._call_spans and not self._in_call
        if is_done and transcript.since(self._call_spans[0].end).strip():
            self._cut = transcript.length
        begun = opening.search(
            transcript.since(max(last.start, last.end - LONGEST_MARK)), partial=True
        )
        may_open = not last.marks and bool(begun and begun.partial and begun[0])
        self._undecided |= self._in_call or may_open

    def _safe(self, text: str) -> str:
        """White space waits too, as a call may follow it."""
        return super()._safe(text).rstrip()
