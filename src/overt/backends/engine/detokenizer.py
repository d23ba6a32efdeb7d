"""Incremental detokenizing: turns tokens into text when asked to, and cuts at a stop string."""

import sys
from collections.abc import Sequence
from copy import copy

from overt.backends.engine.arrays import Ints
from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.interface import Job
from overt.backends.stops import find_stop, safe_length

_UNFINISHED = "\ufffd"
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
            piece = "" if _UNFINISHED in twice else twice[len(tokenizer.decode((token,))) :]
        self[token] = piece
        return piece


class Detokenizer:
    """Builds the text of one continuation. Follows `overt.backends.engine.rows.Reader`.

    A SentencePiece token loses its leading space when decoded alone. So a token without a piece is
    decoded together with the tokens just before it, the anchor, whose text is then removed.
    """

    due = sys.maxsize
    forced = None

    def __init__(self, pieces: Pieces, before: Sequence[int], job: Job) -> None:
        self._pieces = pieces
        self._tokenizer = pieces.tokenizer
        self._stops = job.config.stop_strings
        self._longest_stop = max(map(len, self._stops), default=0)
        self._cleans = job.decoding.clean_up_tokenization_spaces
        self._anchor = self._anchor_in(before)
        self._pending: tuple[int, ...] = ()
        self._joins = bool(self._anchor and self._tokenizer.decode(self._anchor))
        """Whether the text ends where a piece can be joined to it."""
        self._settled: list[str] = []
        """The text that no later token can change, in parts that are not empty."""
        self._unsettled = ""
        self._read = 0
        self._stream = _Stream()

    def __copy__(self) -> "Detokenizer":
        fork = object.__new__(Detokenizer)
        vars(fork).update(vars(self), _settled=self._settled.copy(), _stream=copy(self._stream))
        return fork

    def read(self, generated: Ints) -> bool:
        if len(generated) == self._read:
            return False
        *earlier, token = generated[self._read :].tolist()
        self._read = len(generated)
        self._extend(earlier)
        longest, known = self._longest_stop, len(self._settled)
        tail = "".join(self._settled[-longest:])[-longest:] if longest else ""
        self._extend((token,))
        recent = tail + "".join(self._settled[known:]) + self._unsettled
        # A special token leaves no text, but it may be a stop string, as <file_sep> is.
        special = self._tokenizer.decode((token,)) if token in self._pieces.skipped else ""
        cut = find_stop(recent + special, self._stops)
        if cut is not None:
            text = self._text()
            self._settled, self._unsettled = [], text[: len(text) - len(recent) + cut]
        return cut is not None

    def new_piece(self, *, final: bool) -> str:
        stream = self._stream
        if final:
            return self.parts()[0][stream.shown :]
        piece = self._cleaned(stream.take(self._settled, self._stops, cleans=self._cleans))
        stream.shown += len(piece)
        return piece

    def new_reasoning(self, *, final: bool) -> str:
        return ""

    def parts(self) -> tuple[str, None, None]:
        return self._cleaned(self._text()), None, None

    def _text(self) -> str:
        return "".join(self._settled) + self._unsettled

    def _extend(self, tokens: Sequence[int]) -> None:
        pieces = list(map(self._pieces.__getitem__, tokens))
        if self._joins and tokens and all(pieces):
            self._settled += pieces
            self._anchor = (tokens[-1],)
            return
        for token, piece in zip(tokens, pieces, strict=True):
            if self._joins and piece:
                self._settled.append(piece)
                self._anchor = (token,)
            elif token not in self._pieces.skipped:
                self._decode(token)

    def _decode(self, token: int) -> None:
        decode = self._tokenizer.decode
        self._pending += (token,)
        new = self._unsettled = decode(self._anchor + self._pending)[len(decode(self._anchor)) :]
        unfinished = not new or new.endswith(_UNFINISHED) or self._tokenizer.is_byte(token)
        self._joins = not unfinished
        if self._joins:
            self._settled.append(new)
            self._unsettled, self._anchor, self._pending = "", self._pending, ()

    def _anchor_in(self, before: Sequence[int]) -> tuple[int, ...]:
        """The shortest suffix of the prompt that decodes to whole characters."""
        anchor: tuple[int, ...] = ()
        for token in reversed(before):
            if token not in self._pieces.skipped:
                anchor = (token, *anchor)
                text = self._tokenizer.decode(anchor)
                if text and not text.startswith(_UNFINISHED):
                    break
        return anchor

    def _cleaned(self, text: str) -> str:
        return self._tokenizer.clean_up(text) if self._cleans else text


class _Stream:
    """Hands out settled text once neither a stop string nor the clean-up can change it."""

    def __init__(self) -> None:
        self.shown = 0
        """How many characters were streamed, after the clean-up."""
        self._parts = 0
        self._held = ""
        self._tried = 0
        """The clean-up allows no cut in this much of `_held`."""

    def take(self, settled: Sequence[str], stops: Sequence[str], *, cleans: bool) -> str:
        held = self._held + "".join(settled[self._parts :])
        end = safe = self._tried + safe_length(held[self._tried :], stops)
        while cleans and end > self._tried and " " in held[max(end - _LONGEST_CLEAN_UP, 0) : end]:
            end = held.rindex(" ", 0, end)
        end = end if end > self._tried else 0
        self._parts, self._held, self._tried = len(settled), held[end:], safe - end
        return held[:end]
