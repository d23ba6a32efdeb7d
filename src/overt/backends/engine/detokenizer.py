"""Incremental detokenizing: turns tokens into text when asked to, and cuts at a stop string."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from copy import copy
from itertools import accumulate
from typing import Self

from overt.backends.engine.arrays import Ints
from overt.backends.engine.tokenizer import Encoded, Tokenizer
from overt.backends.interface import Job
from overt.backends.stops import find_stop, safe_length
from overt.records import ToolCall

UNFINISHED = "\ufffd"
"""What a tokenizer decodes part of a character to."""
_LONGEST_CLEAN_UP = len(" n't")


class Pieces(dict[int, str]):
    """The text that each token adds after any whole character, looked up on first use.

    It is empty where only decoding can tell: for part of a character, for a special token that is
    skipped, and for every token of a tokenizer that does more than join texts.
    """

    def __init__(self, tokenizer: Tokenizer, *, skip_special: bool) -> None:
        self.tokenizer = tokenizer
        self.skipped = tokenizer.special_ids if skip_special else frozenset()

    def __missing__(self, token: int) -> str:
        tokenizer, piece = self.tokenizer, ""
        if tokenizer.concatenates and token not in self.skipped and not tokenizer.is_byte(token):
            twice = tokenizer.decode((token, token))
            piece = "" if UNFINISHED in twice else twice[len(tokenizer.decode((token,))) :]
        self[token] = piece
        return piece


class Transcript:
    """Keeps the text of generated tokens, so that reading its end costs no more as it grows.

    A SentencePiece token loses its leading space when decoded alone. So a token without a piece is
    decoded together with the tokens just before it, the anchor, whose text is then removed. The
    first anchor is the end of `before`, without the `ignored` tokens.
    """

    def __init__(self, pieces: Pieces, before: Sequence[int], ignored: Collection[int]) -> None:
        self._pieces = pieces
        self._anchor = _anchor_in(before, ignored, pieces.tokenizer)
        self._pending: tuple[int, ...] = ()
        self._joins = bool(self._anchor and pieces.tokenizer.decode(self._anchor))
        """Whether the text ends where a piece can be joined to it."""
        self._texts: list[str] = []
        """What each token added to the settled text."""
        self._ends = [0]
        """Where the settled text ends after each number of tokens."""
        self._unsettled = ""

    def __copy__(self) -> "Transcript":
        fork = object.__new__(Transcript)
        vars(fork).update(vars(self), _texts=self._texts.copy(), _ends=self._ends.copy())
        return fork

    @property
    def tokens(self) -> int:
        return len(self._texts)

    @property
    def settled(self) -> int:
        """The length of the text that no later token can change."""
        return self._ends[-1]

    @property
    def length(self) -> int:
        return self.settled + len(self._unsettled)

    def extend(self, tokens: Sequence[int]) -> None:
        texts = list(map(self._pieces.__getitem__, tokens))
        if self._joins and tokens and all(texts):
            self._anchor = (tokens[-1],)
        else:
            texts = list(map(self._settle, tokens, texts))
        self._texts += texts
        self._ends[-1:] = accumulate(map(len, texts), initial=self._ends[-1])

    def since(self, at: int) -> str:
        first = bisect_right(self._ends, at) - 1
        return ("".join(self._texts[first:]) + self._unsettled)[at - self._ends[first] :]

    def tokens_before(self, at: int) -> int:
        """How many tokens it takes to write the first `at` characters."""
        return min(bisect_left(self._ends, at), self.tokens)

    def _settle(self, token: int, piece: str) -> str:
        """Take in one token, and return the text that it settles."""
        if self._joins and piece:
            self._anchor = (token,)
            return piece
        if token in self._pieces.skipped:
            return ""
        tokenizer, anchor = self._pieces.tokenizer, self._anchor
        self._pending += (token,)
        new = tokenizer.decode(anchor + self._pending)[len(tokenizer.decode(anchor)) :]
        self._joins = bool(new) and not new.endswith(UNFINISHED) and not tokenizer.is_byte(token)
        if not self._joins:
            self._unsettled = new
            return ""
        self._unsettled, self._anchor, self._pending = "", self._pending, ()
        return new


class Detokenizer:
    """Turns one row's tokens into text, when asked to. `copy.copy` gives an independent fork."""

    def __init__(self, pieces: Pieces, prompt: Encoded, job: Job) -> None:
        self.due = sys.maxsize
        """It must be read again once this many tokens are generated."""
        self.forced: tuple[int, ...] = ()
        """The tokens that come next, in place of draws."""
        self._pieces = pieces
        self._stops = job.config.stop_strings
        self._longest_stop = max(map(len, self._stops), default=0)
        self._cleans = job.decoding.clean_up_tokenization_spaces
        before = prompt.ids if prompt.start is prompt.ids else ()
        ignored = pieces.tokenizer.special_ids if prompt.reply else pieces.skipped
        self._transcript = Transcript(pieces, before, ignored)
        self._cut: int | None = None
        self._streamed = 0
        """How much of the transcript was streamed."""
        self._shown = 0
        """How many characters that came to, after the clean-up."""
        self._uncut = 0
        """The clean-up allows no cut in this much of the text after that."""

    def __copy__(self) -> Self:
        fork = object.__new__(type(self))
        vars(fork).update(vars(self), _transcript=copy(self._transcript))
        return fork

    def read(self, generated: Ints) -> bool:
        """Catch up with all tokens so far. True if the last one completes a stop string.

        No token that may complete a stop string can be passed over without a call.
        """
        transcript = self._transcript
        if not (new := generated[transcript.tokens :].tolist()):
            return False
        if len(new) > 1:
            transcript.extend(new[:-1])
        start = max(transcript.settled - self._longest_stop, 0)
        transcript.extend(last := (new[-1],))
        # A special token leaves no text, but it may be a stop string, as <file_sep> is.
        special = self._pieces.tokenizer.decode(last) if last[0] in self._pieces.skipped else ""
        if (at := find_stop(transcript.since(start) + special, self._stops)) is not None:
            self._cut = start + at
        return at is not None

    def stream(self, *, final: bool) -> tuple[str, str]:
        """The answer and the reasoning since the last call, without what may still change."""
        if final:
            return self.parts()[0][self._shown :], ""
        transcript, uncut = self._transcript, self._uncut
        held = transcript.since(self._streamed)[: transcript.settled - self._streamed]
        safe = uncut + safe_length(held[uncut:], self._stops)
        end = clean_length(held, uncut, safe) if self._cleans else safe
        self._streamed, self._uncut = self._streamed + end, safe - end
        piece = self._cleaned(held[:end])
        self._shown += len(piece)
        return piece, ""

    def parts(self) -> tuple[str, str | None, int | None]:
        """At the end: the answer, the reasoning, and how many tokens were reasoning."""
        return self._cleaned(self._transcript.since(0)[: self._cut]), None, None

    def calls(self, sample: int) -> tuple[ToolCall, ...]:
        """After `parts`: the tool calls, with the ids of that sample."""
        return ()

    def _cleaned(self, text: str) -> str:
        return self._pieces.tokenizer.clean_up(text) if self._cleans else text


def clean_length(text: str, after: int, end: int) -> int:
    """The last place above `after` and up to `end` that no clean-up of spaces spans, or 0."""
    while end > after and " " in text[max(end - _LONGEST_CLEAN_UP, 0) : end]:
        end = text.rindex(" ", 0, end)
    return end if end > after else 0


def _anchor_in(
    prompt: Sequence[int], ignored: Collection[int], tokenizer: Tokenizer
) -> tuple[int, ...]:
    """The shortest end of the prompt that decodes to whole characters."""
    anchor: tuple[int, ...] = ()
    for token in reversed(prompt):
        if token not in ignored:
            anchor = (token, *anchor)
            if tokenizer.decode(anchor)[:1] not in ("", UNFINISHED):
                break
    return anchor
