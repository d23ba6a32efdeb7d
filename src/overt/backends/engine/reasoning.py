"""`ReplyReader`: follows a chat reply as it is generated, and keeps reasoning and answer apart."""

import sys
from collections.abc import Sequence

from overt.backends.engine.arrays import Ints
from overt.backends.engine.detokenizer import UNFINISHED, Detokenizer, Pieces, clean_length
from overt.backends.engine.tokenizer import Encoded, Tokenizer
from overt.backends.interface import Job
from overt.backends.stops import find_stop, safe_length
from overt.reasoning.marks import ANSWER_ENDS, ANSWER_STARTS, ANY_MARK, FAMILIES, LONGEST_MARK
from overt.reasoning.splitting import ReplySpan, find_spans, may_be_quoted, parts_of


class ReplyReader(Detokenizer):
    """Builds one chat reply with `find_spans`. Stop strings apply to the answer alone."""

    def __init__(self, tokenizer: Tokenizer, prompt: Encoded, job: Job) -> None:
        assert prompt.reply, "only a chat prompt has a reply"
        # No special token is skipped, since a mark may be one.
        super().__init__(Pieces(tokenizer, skip_special=False), prompt, job)
        self._tokenizer = tokenizer
        self._decoding = job.decoding
        self._form, self._answering = prompt.reply.form, prompt.reply.answering
        usable = (m for m in self._form.families if not m.is_sentence or m in self._form.named)
        self._starts = (*(marks.start for marks in usable if marks in FAMILIES), *ANSWER_STARTS)
        self._special_ids: frozenset[int] = frozenset()
        """The special tokens that the reply holds."""
        self._spans = [ReplySpan(0, 0, self._form.opened)]
        self._forced_spans: list[ReplySpan] = []
        """The spans up to the last closing mark that was forced. No later text changes them."""
        self._forced_to = 0
        self._searched = 0
        self._streamed_answer = ""
        self._undecided = False
        self._keep_budget()

    def read(self, generated: Ints | Sequence[int]) -> bool:
        new = list(map(int, generated[self._transcript.tokens :]))
        self._special_ids |= self._tokenizer.special_ids.intersection(new)
        if forced := new[: len(self.forced)]:
            self._transcript.extend(forced)
            self.forced, self._forced_to = self.forced[len(forced) :], self._transcript.length
        self._transcript.extend(new[len(forced) :])
        self.due = self._transcript.tokens + 1
        if not self.forced and self._cut is None:
            self._follow()
            self._find_stop()
            self._keep_budget()
        return self._cut is not None

    def parts(self) -> tuple[str, str | None, int | None]:
        if not self._transcript.tokens:
            return "", None, None
        text = self._transcript.since(0)
        spans = self._kept_spans(text)
        answer, reasoning, _ = parts_of(text, spans)
        return self._visible(answer), reasoning, None if reasoning is None else self._spent(spans)

    def stream(self, *, final: bool) -> tuple[str, str]:
        answer = reasoning = ""
        for span in self._spans:
            start, is_last = max(span.start, self._streamed), span is self._spans[-1]
            end = min(span.end, self._transcript.settled)
            if end <= start:
                continue
            text = self._transcript.since(start)[: end - start]
            if span.marks:
                may_grow = is_last or (self._undecided and span is self._spans[-2])
                text = text[: max(len(text) - LONGEST_MARK, 0)] if may_grow and not final else text
                reasoning += text
            else:
                text = self._safe(text) if is_last else text
                answer += self._visible(text)
            if text:
                self._streamed = start + len(text)
            if start + len(text) < end:
                break
        if final:  # A late closing mark may show that all which was streamed was reasoning.
            return self.parts()[0].removeprefix(self._streamed_answer), reasoning
        self._streamed_answer += answer
        return answer, reasoning

    def _kept_spans(self, text: str) -> list[ReplySpan]:
        """The spans of the whole reply, up to any stop string."""
        if self.forced:
            return self._forced_spans or self._spans
        spans = self._split(text)
        if not self._stops:
            return spans
        cuts = ((span, find_stop(text[: span.end], self._stops, span.start)) for span in spans)
        cut = next((at for span, at in cuts if at is not None and not span.marks), len(text))
        return [s._replace(end=min(s.end, cut)) for s in spans if s.start <= cut]

    def _split(self, text: str) -> list[ReplySpan]:
        if not self._forced_spans:
            return find_spans(text, self._form)
        marks = self._forced_spans[-1].marks
        assert marks, "only reasoning is closed"
        _, *later = find_spans(
            marks.end + text[self._forced_to :], self._form._replace(opened=marks)
        )
        at = self._forced_to - len(marks.end)
        return [*self._forced_spans, *(ReplySpan(s.start + at, s.end + at, s.marks) for s in later)]

    def _follow(self) -> None:
        """Bring the spans up to date. Text without a mark only makes the last one longer."""
        transcript, last = self._transcript, self._spans[-1]
        recent = transcript.since(max(last.end - 2 * LONGEST_MARK, 0))
        marks = list(ANY_MARK.finditer(recent))
        if marks or last.end - last.start < LONGEST_MARK:
            self._spans = self._split(transcript.since(0))
        else:
            self._spans = [*self._spans[:-1], last._replace(end=transcript.length)]
        last = self._spans[-1]
        self._undecided = False
        if not last.marks and last.end - last.start < LONGEST_MARK:
            begun = transcript.since(last.start).lstrip().rstrip(UNFINISHED)
            may_open = not self._answering and _begins(begun, self._starts)
            self._undecided = may_open or bool(marks and may_be_quoted(recent, marks[-1]))

    def _find_stop(self) -> None:
        if not self._stops or self._undecided:
            return
        searched = self._searched - self._longest_stop
        for span in (span for span in self._spans if not span.marks and span.end > searched):
            start = max(searched, span.start)
            at = find_stop(self._transcript.since(start)[: span.end - start], self._stops)
            if at is not None:
                self._cut = start + at
                return
        self._searched = self._transcript.settled

    def _keep_budget(self) -> None:
        """Close the reasoning if it has spent `thinking_budget`, or say when it may have."""
        budget, last = self._decoding.thinking_budget, self._spans[-1]
        transcript = self._transcript
        left = sys.maxsize if budget is None else budget - self._spent(self._spans)
        if self._undecided or (left <= 0 and not transcript.tokens):
            self.due = transcript.tokens + 1
        else:
            self.due = min(transcript.tokens + left, sys.maxsize) if left > 0 else sys.maxsize
        if left <= 0 and last.marks:
            text, end = transcript.since(last.start), last.marks.end
            # The model may have begun to write the mark by itself.
            begun = max(_overlap(text, end), _overlap(text, end.lstrip()), key=len)
            self._spans = [*self._spans[:-1], last._replace(end=last.end - len(begun))]
            self._forced_spans = self._spans
            self.forced = self._tokenizer.fragment(end[end.index(begun) + len(begun) :])
            self.due = transcript.tokens + 1

    def _spent(self, spans: Sequence[ReplySpan]) -> int:
        """How many tokens the reasoning in `spans` has."""
        transcript = self._transcript
        before = transcript.tokens_before
        return sum(
            (transcript.tokens if span.end == transcript.length else before(span.end))
            - before(span.start)
            for span in spans
            if span.marks
        )

    def _safe(self, text: str) -> str:
        """The start of a growing answer in which no stop string and no mark can begin."""
        if self._undecided:
            return ""
        safe = text[: safe_length(text, (*self._stops, *ANSWER_ENDS))]
        tail = len(safe[:-LONGEST_MARK])
        begun = (at for at in range(tail, len(safe)) if _begins(safe[at:], self._starts))
        safe = safe[: next(begun, len(safe))]
        return safe[: clean_length(safe, 0, len(safe))] if self._cleans else safe

    def _visible(self, text: str) -> str:
        if self._decoding.skip_special_tokens:
            specials = (self._tokenizer.decode((token,)) for token in self._special_ids)
            for special in sorted(specials, key=len, reverse=True):
                text = text.replace(special, "")
        return self._cleaned(text)


def _begins(text: str, marks: Sequence[str]) -> bool:
    return any(mark.lower().startswith(text.lower()) for mark in marks)


def _overlap(text: str, mark: str) -> str:
    """The longest start of `mark`, short of all of it, that `text` ends with."""
    return next(mark[:n] for n in reversed(range(len(mark))) if text.endswith(mark[:n]))
