"""The id of a tokenizer's end token, read from its files without loading the tokenizer."""

import importlib.util
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.settings.layers import Layer


def end_token_layer(files: ModelFiles) -> Layer | None:
    """A layer with the tokenizer's `eos_token_id`, for a model whose configs name none."""
    for filename in ("tokenizer_config.json", "special_tokens_map.json"):
        token = (files.read_json(filename) or {}).get("eos_token")
        text = token.get("content") if isinstance(token, dict) else token
        if isinstance(text, str):
            ids = (vocabulary[text] for vocabulary in _vocabularies(files) if text in vocabulary)
            if (token_id := next(ids, None)) is not None:
                return Layer(
                    "model", files.origin(filename), {"eos_token_id": [token_id]}, shipped=True
                )
    return None


def token_ids(files: ModelFiles) -> dict[str, int]:
    """The id of each token in any of the tokenizer's files."""
    return {text: int(token_id) for text, token_id in ChainMap(*_vocabularies(files)).items()}


def _vocabularies(files: ModelFiles) -> Iterator[dict[Any, Any]]:
    """Yield each tokenizer file's map from token to id, starting with the quickest to read."""
    added = (files.read_json("tokenizer_config.json") or {}).get("added_tokens_decoder") or {}
    yield {token.get("content"): token_id for token_id, token in added.items()}
    tokenizer = files.read_json("tokenizer.json") or {}
    yield {token.get("content"): token.get("id") for token in tokenizer.get("added_tokens") or ()}
    vocabulary = (tokenizer.get("model") or {}).get("vocab") or {}
    if isinstance(vocabulary, list):
        vocabulary = {piece: token_id for token_id, (piece, _score) in enumerate(vocabulary)}
    yield vocabulary
    yield files.read_json("added_tokens.json") or {}
    yield files.read_json("vocab.json") or {}
    yield _sentencepiece_vocabulary(files)


def _sentencepiece_vocabulary(files: ModelFiles) -> dict[str, int]:
    path = files.find("tokenizer.model") or files.find("spiece.model")
    # Without the package no backend can load this tokenizer, and the backend says so.
    if path is None or importlib.util.find_spec("sentencepiece") is None:
        return {}
    pieces = importlib.import_module("sentencepiece").SentencePieceProcessor(model_file=str(path))
    return {pieces.id_to_piece(token_id): token_id for token_id in range(len(pieces))}
