"""Encodes prompts with a model's own tokenizer, and works out how many new tokens fit."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, Literal

from overt.backends.engine.transformers_calls import location, reading, summary
from overt.backends.protocol import Rendered
from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError
from overt.records import Message, Prompt
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")


def context_size(config: Mapping[str, Any]) -> int | None:
    """The most tokens that a model with this `config.json` can attend to; None for no limit."""
    config = config.get("text_config") or config
    # T5's n_positions is the length it was trained on; its relative positions have no end.
    keys = _CONTEXT_KEYS[:1] if config.get("is_encoder_decoder") else _CONTEXT_KEYS
    size = next((config[k] for k in keys if isinstance(config.get(k), int) and config[k] > 0), None)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if size and rope.get("rope_type", rope.get("type")) in ("linear", "dynamic", "yarn"):
        trained = rope.get("original_max_position_embeddings") or size
        return max(int(size), int(trained * (rope.get("factor") or 1)))
    return size


@dataclass(frozen=True)
class Encoded:
    """A prompt as the model gets it."""

    text: str
    ids: tuple[int, ...]
    start: tuple[int, ...]
    """What the output continues: `ids`, or the start token of an encoder-decoder model."""
    room: int
    """The most tokens that may be generated."""
    limit: Literal["length", "context"]
    """Which limit sets `room`, and so the finish reason on reaching it."""

    def rendered(self) -> Rendered:
        return Rendered(self.text, len(self.ids), self.room)


class Tokenizer:
    """Wraps transformers' tokenizer, without an ML framework. Safe for several threads."""

    def __init__(self, files: ModelFiles, settings: LoadSettings, config: Mapping[str, Any]):
        """`config` is the content of the model's `config.json`, with any overrides."""
        with reading(f"the tokenizer of {files.name}", "check the model's tokenizer files"):
            from transformers import AutoTokenizer

            self._inner: Any = AutoTokenizer.from_pretrained(
                files.name, **location(files, settings)
            )
            marked = (i for i, token in self._inner.added_tokens_decoder.items() if token.special)
            self.special_ids = frozenset({*self._inner.all_special_ids, *marked})
        # Without its files, transformers builds a tokenizer that knows only special tokens.
        if not set(self._inner.encode("a b", add_special_tokens=False)) - self.special_ids:
            raise InputError(
                f"{files.name} has no tokenizer files", "save the tokenizer beside the model"
            )
        self._name = files.name
        self._lock = threading.Lock()
        self._encoder_decoder = bool(config.get("is_encoder_decoder"))
        self._vocabulary: int | None = (config.get("text_config") or config).get("vocab_size")
        self.context = context_size(config)
        self.decode = lru_cache(maxsize=1 << 14)(self._decode)
        self.is_byte = lru_cache(maxsize=1 << 14)(self._is_byte)

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> dict[str, Entry]:
        """Entries for the context size and chat template. Raises if a setting does not suit."""
        self._check_ids(config)
        entries = {}
        if self.context:
            entries["context_size"] = Entry(self.context, "model", "config.json")
        if decoding.chat and decoding.chat_template is None:
            self._template(decoding)
            entries["chat_template"] = Entry(None, "model", "tokenizer", note="the model's own")
        return entries

    def encode(
        self, prompt: Prompt, config: GenerationSettings, decoding: DecodeSettings
    ) -> Encoded:
        """Tokenize `prompt`. It is never truncated: if it does not fit, `room` is below 1."""
        text = prompt if isinstance(prompt, str) else self._chat_text(prompt, decoding)
        # A chat template writes the special tokens that the model expects, and no others.
        ids = self._ids(text, add_special=isinstance(prompt, str)) or self._empty_prompt(config)
        start = (self._decoder_start(config),) if self._encoder_decoder else ids
        budget = config.max_new_tokens or (config.max_length or 0) - len(start)
        if self.context is not None and len(ids) > self.context:
            return Encoded(text, ids, start, self.context - len(ids), "context")
        if self.context is not None and self.context - len(start) < budget:
            return Encoded(text, ids, start, self.context - len(start), "context")
        return Encoded(text, ids, start, budget, "length")

    def clean_up(self, text: str) -> str:
        """Remove spaces before punctuation, which `decode` skips for some kinds of tokenizer."""
        return str(self._inner.clean_up_tokenization(text))

    def _decode(self, ids: tuple[int, ...]) -> str:
        with self._lock:
            return str(self._inner.decode(list(ids), clean_up_tokenization_spaces=False))

    def _is_byte(self, token: int) -> bool:
        """Whether `token` is a SentencePiece byte, whose text depends on the bytes after it."""
        try:
            piece = self._inner.convert_ids_to_tokens(token)
        except IndexError:
            return False
        return isinstance(piece, str) and len(piece) == 6 and piece.startswith("<0x")

    def _ids(self, text: str, *, add_special: bool) -> tuple[int, ...]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = f"the prompt is not valid Unicode at character {error.start}"
            raise InputError(message, "save or pass it as UTF-8") from None
        with self._lock:
            ids = self._inner.encode(text, add_special_tokens=add_special, verbose=False)
            start = self._inner.bos_token
            if ids[:2] == [self._inner.bos_token_id] * 2 and not text.startswith(start * 2):
                ids = ids[1:]
        if self._vocabulary and max(ids, default=0) >= self._vocabulary:
            raise InputError(
                f"the prompt holds token {max(ids)}, but the model has only {self._vocabulary}",
                f"check that the tokenizer of {self._name} belongs to its weights",
            )
        return tuple(ids)

    def _empty_prompt(self, config: GenerationSettings) -> tuple[int, ...]:
        if config.bos_token_id is None:
            raise InputError(
                "the prompt is empty, and the model names no start token",
                "give a prompt, or pass --bos_token_id",
            )
        return (config.bos_token_id,)

    def _decoder_start(self, config: GenerationSettings) -> int:
        for token in (config.decoder_start_token_id, config.bos_token_id):
            if token is not None:
                return token
        raise ConfigError(
            f"{self._name} names no token to start its decoder", "pass --decoder_start_token_id"
        )

    def _template(self, decoding: DecodeSettings) -> str:
        if decoding.chat_template is not None:
            return decoding.chat_template
        try:
            return str(self._inner.get_chat_template())
        except ValueError:
            raise InputError(
                f"{self._name} has no chat template", "drop --chat, or pass --chat_template"
            ) from None

    def _chat_text(self, messages: Sequence[Message], decoding: DecodeSettings) -> str:
        template = self._template(decoding)
        try:
            text = self._inner.apply_chat_template(
                [asdict(message) for message in messages],
                chat_template=template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(
                f"the chat template fails on this conversation: {summary(error)}",
                "change the messages or the system prompt, or pass another --chat_template",
            ) from error
        if messages[-1].content and decoding.chat_template == text:
            raise ConfigError(
                "chat_template ignores the messages",
                'pass the Jinja text itself, as in --chat_template "$(cat template.jinja)"',
            )
        return str(text)

    def _check_ids(self, config: GenerationSettings) -> None:
        named = {
            "bad_words_ids": [token for word in config.bad_words_ids for token in word],
            "sequence_bias": [token for word, _ in config.sequence_bias for token in word],
            "forced_bos_token_id": [config.forced_bos_token_id or 0],
            "forced_eos_token_id": list(config.forced_eos_token_id),
            "decoder_start_token_id": [config.decoder_start_token_id or 0],
        }
        for name, tokens in named.items():
            for token in tokens:
                if self._vocabulary and not 0 <= token < self._vocabulary:
                    raise ConfigError(
                        f"{name} holds token {token}, but the model has only {self._vocabulary}"
                        f"\n  set by: {config.explain()[name].where}",
                        f"use ids from 0 to {self._vocabulary - 1}",
                    )
