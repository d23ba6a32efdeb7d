"""Tokenizes a long conversation turn by turn, so that each step pays only for its new turns."""

import re
from array import array
from collections import OrderedDict
from functools import lru_cache
from typing import Any

_SHORTEST_TEXT = 8192
_MOST_CHARACTERS = 2**25
"""Holds 64 conversations of 128,000 tokens."""
_ENCODING_METHODS = ("encode", "_encode_plus")


class TurnIds:
    """Gives the ids that `tokenizer` gives for a whole text. One thread may use it at a time.

    The tokenizers library splits a text at its added tokens before it does anything else. So the
    ids of the parts between them never depend on each other, and can be kept.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._kept: OrderedDict[str, array[int]] = OrderedDict()
        self._characters = 0
        self._boundary = lru_cache(maxsize=8)(self._find_boundary)

    def encode(self, text: str, template: str) -> list[int]:
        """Return the ids of `text`, which the chat template with that source wrote."""
        boundary = self._boundary(template) if len(text) >= _SHORTEST_TEXT else None
        if boundary is None:
            return self._encode(text)
        starts = [0, *(mark.start() for mark in boundary.finditer(text))]
        ids = array("i")
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            ids += self._of_part(text[start:end])
        return ids.tolist()

    def _of_part(self, part: str) -> "array[int]":
        if part not in self._kept:
            self._kept[part] = array("i", self._encode(part))
            self._characters += len(part)
        self._kept.move_to_end(part)
        ids = self._kept[part]
        while self._characters > _MOST_CHARACTERS:
            self._characters -= len(self._kept.popitem(last=False)[0])
        return ids

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _find_boundary(self, template: str) -> re.Pattern[str] | None:
        """Return the pattern of the template's tokens before which a text can always be cut."""
        from transformers import PreTrainedTokenizerFast as Plain

        tokenizer = self._tokenizer
        is_plain = all(
            getattr(type(tokenizer), name, None) is getattr(Plain, name)
            for name in _ENCODING_METHODS
        )
        added = list(tokenizer.added_tokens_decoder.values())
        if not is_plain or tokenizer.split_special_tokens or any(t.single_word for t in added):
            return None
        # A token that takes the spaces before it, or begins inside another, reaches across the cut.
        stripping = tuple(token.content for token in added if token.lstrip)
        tails = {t.content[at:] for t in added for at in range(1, len(t.content))}
        marks = [
            re.escape(mark)
            for mark in (token.content for token in added if not token.normalized)
            if (mark in template or mark == tokenizer.eos_token)
            and not mark[0].isspace()
            and not any(o.startswith(mark) or mark.startswith(o) for o in (*stripping, *tails))
        ]
        return re.compile("|".join(marks)) if marks else None
