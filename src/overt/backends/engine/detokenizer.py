"""Incremental detokenizing: turns tokens into text as they come, and cuts at a stop string."""

from collections.abc import Sequence

from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.protocol import Job
from overt.backends.stops import find_stop, safe_length

_UNFINISHED = "\ufffd"
_LONGEST_CLEAN_UP = len(" n't")


class Detokenizer:
    """Builds the text of one completion. `copy.copy` gives an independent fork.

    A SentencePiece token loses its leading space when decoded alone. So new tokens are decoded
    together with the tokens just before them, the anchor, whose text is then removed.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int], job: Job) -> None:
        stops, decoding = job.config.stop_strings, job.decoding
        self._tokenizer = tokenizer
        self._stops = stops
        self._longest_stop = max(map(len, stops), default=0)
        self._skipped = tokenizer.special_ids if decoding.skip_special_tokens else frozenset()
        self._cleans = decoding.clean_up_tokenization_spaces
        self._anchor = self._anchor_in(before)
        self._pending: tuple[int, ...] = ()
        self._settled = ""
        """The start of `_text` that no later token can change."""
        self._text = ""
        self._shown = 0

    @property
    def text(self) -> str:
        return self._cleaned(self._text)

    def add(self, token: int) -> bool:
        """Append `token`. True if a stop string appeared; the text is then cut before it."""
        unsearched = max(len(self._settled) - self._longest_stop, 0)
        if token in self._skipped:
            # A special token leaves no text, but it may be a stop string, as <file_sep> is.
            searched = self._text + self._tokenizer.decode((token,))
        else:
            self._decode(token)
            searched = self._text
        cut = find_stop(searched, self._stops, unsearched)
        if cut is not None:
            self._text = self._text[:cut]
        return cut is not None

    def new_piece(self, *, final: bool) -> str:
        """The text to stream since the last call, holding back what a later token could change."""
        if final:
            safe = self.text
        else:
            safe = self._settled[: safe_length(self._settled, self._stops)]
            while self._cleans and " " in safe[-_LONGEST_CLEAN_UP:]:
                safe = safe[: safe.rindex(" ")]
            safe = self._cleaned(safe)
        piece = safe[self._shown :]
        self._shown += len(piece)
        return piece

    def _decode(self, token: int) -> None:
        decode = self._tokenizer.decode
        self._pending += (token,)
        new = decode(self._anchor + self._pending)[len(decode(self._anchor)) :]
        self._text = self._settled + new
        if new and not new.endswith(_UNFINISHED) and not self._tokenizer.is_byte(token):
            self._settled, self._anchor, self._pending = self._text, self._pending, ()

    def _anchor_in(self, before: Sequence[int]) -> tuple[int, ...]:
        """The shortest suffix of the prompt that decodes to whole characters."""
        anchor: tuple[int, ...] = ()
        for token in reversed(before):
            if token not in self._skipped:
                anchor = (token, *anchor)
                text = self._tokenizer.decode(anchor)
                if text and not text.startswith(_UNFINISHED):
                    break
        return anchor

    def _cleaned(self, text: str) -> str:
        return self._tokenizer.clean_up(text) if self._cleans else text
