"""`ReplyReader`: follows a chat reply as it is generated, and keeps reasoning and answer apart."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Literal, Self

from overt.backends.engine.arrays import Ints
from overt.backends.engine.tokenizer import Encoded, Tokenizer
from overt.backends.protocol import Job
from overt.backends.stops import find_stop, safe_length
from overt.reasoning import (
    ANSWER_ENDS,
    ANSWER_STARTS,
    FAMILIES,
    LONGEST_MARK,
    Marks,
    answer_start,
    families_for,
    find_closing,
    may_be_quoted,
    split_reasoning,
)

_UNFINISHED = "\ufffd"
_LONGEST_CLEAN_UP = len(" n't")
_STARTS = (*(marks.start for marks in FAMILIES), *ANSWER_STARTS)


class _Transcript:
    """The text of the generated tokens, special ones included, kept token by token.

    Reading its end costs no more as it grows.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        # A SentencePiece token loses its leading space when decoded alone, so it gets an anchor.
        self._anchor = self._first_anchor = _anchor_in(before, tokenizer)
        self._pending: tuple[int, ...] = ()
        self._pieces: list[str] = []
        self._ends = [0]
        """Where the settled text ends after each number of tokens."""
        self._unsettled = ""
        self.special_texts: frozenset[str] = frozenset()

    def copy(self) -> Self:
        fork = object.__new__(type(self))
        vars(fork).update(vars(self), _pieces=self._pieces.copy(), _ends=self._ends.copy())
        return fork

    @property
    def tokens(self) -> int:
        return len(self._pieces)

    @property
    def settled(self) -> int:
        """The length of the text that no later token can change."""
        return self._ends[-1]

    @property
    def length(self) -> int:
        return self.settled + len(self._unsettled)

    def add(self, token: int) -> None:
        tokenizer = self._tokenizer
        self._pending += (token,)
        # A fixed anchor lets the tokenizer's cache answer.
        anchor = self._first_anchor if tokenizer.concatenates else self._anchor
        new = tokenizer.decode(anchor + self._pending)[len(tokenizer.decode(anchor)) :]
        if token in tokenizer.special_ids:
            self.special_texts |= {tokenizer.decode((token,))}
        if new and not new.endswith(_UNFINISHED) and not tokenizer.is_byte(token):
            self._anchor, self._pending, self._unsettled = self._pending, (), ""
            self._first_anchor = self._first_anchor or self._anchor
        else:
            self._unsettled, new = new, ""
        self._pieces.append(new)
        self._ends.append(self._ends[-1] + len(new))

    def since(self, at: int) -> str:
        first = bisect_right(self._ends, at) - 1
        return ("".join(self._pieces[first:]) + self._unsettled)[at - self._ends[first] :]

    def tokens_before(self, at: int) -> int:
        """How many tokens it takes to write the first `at` characters."""
        return min(bisect_left(self._ends, at), self.tokens)


class ReplyReader:
    """Builds one chat reply. It is lazy, and `copy.copy` gives an independent fork.

    Call `read` when a token may complete a stop string, when `due` tokens have been generated, and
    at the end. Stop strings apply to the answer alone.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Encoded, job: Job) -> None:
        assert prompt.reply, "only a chat prompt has a reply"
        self._tokenizer = tokenizer
        self._stops = job.config.stop_strings
        self._decoding = job.decoding
        self._families = families_for(prompt.reply.text)
        self._transcript = _Transcript(tokenizer, prompt.ids if prompt.start is prompt.ids else ())
        self._state: Literal["undecided", "reasoning", "answer"] = "undecided"
        self._start = self._searched = 0
        """Where the text of this state begins, and how far it has been searched."""
        self._marks: Marks | None = None
        """The marks of the latest reasoning."""
        self._thoughts: tuple[str, ...] = ()
        self._thought_tokens = 0
        self._closing: tuple[int, ...] = ()
        """The tokens that are still to be forced."""
        self._cut: int | None = None
        self._streamed = self._streamed_length = self._streamed_reasoning = 0
        self._reasoning_to_stream = ""
        self.due = 1
        """The number of generated tokens at which `read` must be called."""
        if prompt.reply.opened:
            self._open(prompt.reply.opened, 0)
            self._advance()

    def __copy__(self) -> Self:
        fork = object.__new__(type(self))
        vars(fork).update(vars(self), _transcript=self._transcript.copy())
        return fork

    @property
    def forced(self) -> int | None:
        """The token that must come next, while `thinking_budget` closes the reasoning."""
        return self._closing[0] if self._closing else None

    def read(self, generated: Ints | Sequence[int]) -> bool:
        """Catch up with all the tokens `generated` so far. True if a stop string has come."""
        for token in generated[self._transcript.tokens :]:
            self._transcript.add(int(token))
            if self._closing:
                self._closing = self._closing[1:]
                self._start = self._transcript.length
        self._advance()
        return self._cut is not None

    def parts(self) -> tuple[str, str | None, int | None]:
        """At the end: the answer, the reasoning, and how many tokens were reasoning."""
        if not self._transcript.tokens:
            return "", None, None
        self._advance(final=True)
        thoughts, tokens, answer = self._thoughts, self._thought_tokens, ""
        if self._state == "reasoning":
            thoughts += (self._transcript.since(self._start),)
            tokens = self._spent()
        elif not self._closing:
            text = self._transcript.since(self._start)
            text = text if self._cut is None else text[: self._cut - self._start]
            # Marks may still follow, as when a model closes reasoning that nothing opened.
            answer, more, _ = split_reasoning(f"<think></think>{text}" if thoughts else text)
            if more or (more is not None and not thoughts):
                thoughts += (more,)
                before = self._transcript.tokens_before
                tokens += before(self._start + len(more)) - before(self._start)
        if not thoughts:
            return self._visible(answer), None, None
        return self._visible(answer), "\n\n".join(filter(None, map(str.strip, thoughts))), tokens

    def new_piece(self, *, final: bool) -> str:
        """The answer's text since the last call, holding back what a later token could change."""
        if final:
            return self.parts()[0][self._streamed_length :]
        if self._state != "answer":
            return ""
        start = max(self._streamed, self._start)
        text = self._transcript.since(start)[: max(self._transcript.settled - start, 0)]
        safe = text[: safe_length(text, (*self._stops, *ANSWER_ENDS))]
        while self._decoding.clean_up_tokenization_spaces and " " in safe[-_LONGEST_CLEAN_UP:]:
            safe = safe[: safe.rindex(" ")]
        piece = self._visible(safe)
        self._streamed = start + len(safe)
        self._streamed_length += len(piece)
        return piece

    def new_reasoning(self, *, final: bool = False) -> str:
        """The reasoning's text since the last call, holding back what may be part of a mark."""
        if self._state == "reasoning":
            self._queue_reasoning(self._transcript.settled - (0 if final else LONGEST_MARK))
        piece, self._reasoning_to_stream = self._reasoning_to_stream, ""
        return piece

    def _advance(self, *, final: bool = False) -> None:
        self.due = self._transcript.tokens + 1
        while not self._closing and self._state != "answer":
            step = self._decide if self._state == "undecided" else self._reason
            if not step(final):
                return
        if self._state == "answer":
            self.due = sys.maxsize
            self._find_stop()

    def _decide(self, final: bool) -> bool:
        """Find out whether reasoning or the answer comes next. False if the text is too short."""
        text = self._transcript.since(self._start)
        word = text.lstrip()
        for marks in self._families:
            if word.startswith(marks.start):
                self._open(marks, self._start + len(text) - len(word) + len(marks.start))
                return True
        skipped = answer_start(text, 0) if self._marks or word.startswith(ANSWER_STARTS) else 0
        rest = text[skipped:].lstrip().rstrip(_UNFINISHED)
        if not final and len(text) < LONGEST_MARK and any(s.startswith(rest) for s in _STARTS):
            return False
        self._state = "answer"
        self._start = self._searched = self._start + skipped
        return True

    def _reason(self, final: bool) -> bool:
        """Look for the end of the reasoning, or force it at the budget. False if it goes on."""
        assert self._marks
        budget = self._decoding.thinking_budget
        left = sys.maxsize if budget is None else budget - self._spent()
        offset = max(self._searched - 3 * LONGEST_MARK, self._start)
        text = self._transcript.since(offset)
        mark = find_closing(text, self._marks, max(self._searched - 2 * LONGEST_MARK - offset, 0))
        self._searched = self._transcript.settled
        if mark and (final or left <= 0 or not may_be_quoted(text, mark)):
            self._close(offset + mark.start(), offset + mark.end())
            return True
        if left <= 0 and not final:
            end = self._marks.end
            # The model may have begun to write the mark by itself.
            begun = max(_overlap(text, end), _overlap(text, end.lstrip()), key=len)
            self._close(offset + len(text) - len(begun), offset + len(text))
            self._closing = self._tokenizer.fragment(end[end.index(begun) + len(begun) :])
        elif not mark:
            self.due = min(self._transcript.tokens + left, sys.maxsize)
        return bool(self._closing)

    def _open(self, marks: Marks, at: int) -> None:
        self._state, self._marks = "reasoning", marks
        self._start = self._searched = self._streamed_reasoning = at

    def _close(self, end: int, after: int) -> None:
        """End the reasoning at `end`. What follows its mark begins at `after`."""
        before = self._transcript.tokens_before
        self._queue_reasoning(end)
        self._thoughts += (self._transcript.since(self._start)[: end - self._start],)
        self._thought_tokens += before(end) - before(self._start)
        self._state, self._start = "undecided", after

    def _spent(self) -> int:
        """The tokens of reasoning so far, while it is open."""
        transcript = self._transcript
        return self._thought_tokens + transcript.tokens - transcript.tokens_before(self._start)

    def _find_stop(self) -> None:
        if self._stops and self._cut is None:
            offset = max(self._searched - max(map(len, self._stops)), self._start)
            found = find_stop(self._transcript.since(offset), self._stops)
            self._cut = None if found is None else offset + found
            self._searched = self._transcript.settled

    def _queue_reasoning(self, end: int) -> None:
        if end > (start := self._streamed_reasoning):
            self._reasoning_to_stream += self._transcript.since(start)[: end - start]
            self._streamed_reasoning = end

    def _visible(self, text: str) -> str:
        if self._decoding.skip_special_tokens:
            for special in sorted(self._transcript.special_texts, key=len, reverse=True):
                text = text.replace(special, "")
        cleans = self._decoding.clean_up_tokenization_spaces
        return self._tokenizer.clean_up(text) if cleans else text


def _anchor_in(prompt: Sequence[int], tokenizer: Tokenizer) -> tuple[int, ...]:
    """The shortest end of the prompt, without special tokens, that decodes to whole characters."""
    anchor: tuple[int, ...] = ()
    for token in reversed(prompt):
        if token not in tokenizer.special_ids:
            anchor = (token, *anchor)
            if tokenizer.decode(anchor)[:1] not in ("", _UNFINISHED):
                break
    return anchor


def _overlap(text: str, mark: str) -> str:
    """The longest start of `mark`, short of all of it, that `text` ends with."""
    return next(mark[:n] for n in reversed(range(len(mark))) if text.endswith(mark[:n]))
