"""Recognises tokenizers whose text is the text of each token, joined."""

import json
from typing import Any

_SENTENCEPIECE = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]
_DECODING_METHODS = ("decode", "_decode")


def concatenates(tokenizer: Any) -> bool:
    """Whether a token of whole characters adds the same text after any other text.

    That holds for the byte-level and SentencePiece decoders of the tokenizers library, unless a
    subclass decodes in its own way. Any other tokenizer is asked again at every token.
    """
    from transformers import PreTrainedTokenizerFast as Plain

    if any(getattr(type(tokenizer), m, None) is not getattr(Plain, m) for m in _DECODING_METHODS):
        return False
    decoder = tokenizer.backend_tokenizer.decoder
    try:
        described = json.loads(decoder.__getstate__() or "{}")
    except Exception:  # There is no decoder, or it is Python code, which cannot be described.
        return False
    steps = described.get("decoders", [described])
    alone = len(steps) == 1 and steps[0].get("type") in ("ByteLevel", "Metaspace")
    return alone or steps in (_SENTENCEPIECE, _SENTENCEPIECE[:3])
