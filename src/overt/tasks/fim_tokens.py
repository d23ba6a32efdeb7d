"""Finds a model's fill-in-the-middle (FIM) tokens in its tokenizer."""

from collections.abc import Iterator
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.settings.layers import Layer

FIM_TOKENS: dict[tuple[str, ...], tuple[str, ...]] = {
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
"""For each model family: its prefix, suffix and middle tokens, and those that end the middle."""

# The smallest files come first. Of tokenizer.json only the added tokens count, not the vocabulary.
_TOKENIZER_FILES = (
    ("tokenizer_config.json", None),
    ("special_tokens_map.json", None),
    ("added_tokens.json", None),
    ("tokenizer.json", "added_tokens"),
)


def tokenizer_layers(files: ModelFiles) -> list[Layer]:
    """A `model` layer with the tokenizer's `fim_tokens`, or no layer if it has none."""
    for filename, key in _TOKENIZER_FILES:
        content = files.read_json(filename) or {}
        texts = {"", *_strings_in(content.get(key) if key else content)}
        for tokens in FIM_TOKENS:
            if texts.issuperset(tokens):
                return [Layer("model", filename, {"fim_tokens": tokens})]
    return []


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings_in(item)
