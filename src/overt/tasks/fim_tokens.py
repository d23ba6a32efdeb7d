"""Finding a model's fill-in-the-middle tokens among the special tokens of its tokenizer."""

from collections.abc import Iterator
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.settings.layers import Layer

FAMILIES: dict[tuple[str, str, str], tuple[str, ...]] = {
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"): ("<|endoftext|>", "<file_sep>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"): ("<|endoftext|>",),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"): (
        "<|endoftext|>",
        "<|fim_pad|>",
        "<|file_sep|>",
        "<|file_separator|>",
    ),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"): (),  # noqa: RUF001
    ("▁<PRE>", "▁<SUF>", "▁<MID>"): ("▁<EOT>", " <EOT>", "<EOT>"),
    ("", "<|mask:0|>", "<|mask:0|>"): ("<|endofmask|>",),
}
"""What goes before the prefix, the suffix and the middle; and what ends a middle."""

# The smallest files come first. Of tokenizer.json only the added tokens count, not the vocabulary.
_PLACES = (
    ("tokenizer_config.json", None),
    ("special_tokens_map.json", None),
    ("added_tokens.json", None),
    ("tokenizer.json", "added_tokens"),
)


def found_in(files: ModelFiles) -> list[Layer]:
    """A `model` layer with the tokenizer's `fim_tokens`, or no layer if it has none."""
    for filename, key in _PLACES:
        content = files.read_json(filename) or {}
        texts = {"", *_texts(content.get(key) if key else content)}
        for tokens in FAMILIES:
            if texts.issuperset(tokens):
                return [Layer("model", filename, {"fim_tokens": tokens})]
    return []


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
