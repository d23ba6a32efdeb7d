"""Finds a model's fill-in-the-middle (FIM) tokens in its tokenizer."""

import json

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
        as_json = json.dumps(content.get(key) if key else content)
        for tokens in FIM_TOKENS:
            if all(json.dumps(token) in as_json for token in tokens if token):
                return [Layer("model", filename, {"fim_tokens": tokens})]
    return []
