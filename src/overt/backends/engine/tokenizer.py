"""Encodes prompts with a model's own tokenizer, and works out how many new tokens fit."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from overt.backends.chat.calling import Calling, find_calling
from overt.backends.chat.files import choose_template, turn_ends
from overt.backends.chat.settings import check_template, check_thinking_budget, describe_template
from overt.backends.chat.template import ChatPrompt, ChatTemplate, template_values
from overt.backends.engine.pieces import concatenates
from overt.backends.engine.transformers_calls import LoadingNotices, location, reading
from overt.backends.engine.turn_ids import TurnIds
from overt.backends.interface import Rendered
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.tokenizer_loading import (
    RETURNS_CODE,
    changes_code,
    load_tokenizer,
    returns_code,
)
from overt.errors import ConfigError, InputError
from overt.records import Message, Prompt, Tools
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)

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
    reply: ChatPrompt | None = None
    """Set if a chat reply follows, which may reason before it answers."""
    calling: Calling | None = None
    """Set if that reply may call tools."""

    def rendered(self) -> Rendered:
        return Rendered(self.text, len(self.ids), self.room)


class Tokenizer:
    """Wraps transformers' tokenizer, without an ML framework. Safe for several threads."""

    def __init__(self, files: ModelFiles, settings: LoadSettings, config: Mapping[str, Any]):
        """`config` is the content of the model's `config.json`, with any overrides."""
        notices, hint = LoadingNotices(), "check the model's tokenizer files"
        with reading(f"the tokenizer of {files.name}", hint), notices.listening():
            self._inner, self._template_origin, mended = load_tokenizer(
                files, location(files, settings)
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
        self._facts = notices.entries("tokenizer_warnings")
        if mended:
            self._facts["tokenizer"] = Entry("mended", "model", "tokenizer.json", note=mended)
        if not returns_code(self._inner):
            if not self._encoder_decoder:  # T5 and its kin are made for prose, which they keep.
                raise changes_code(files.name)
            self._facts[RETURNS_CODE] = Entry(False, "model", "tokenizer")
        self._vocabulary: int | None = (config.get("text_config") or config).get("vocab_size")
        self.context = context_size(config)
        self.concatenates = concatenates(self._inner)
        self._added = {token.content: i for i, token in self._inner.added_tokens_decoder.items()}
        self._turn_ids = TurnIds(self._inner)
        self._chat = lru_cache(maxsize=8)(self._checked_template)
        self._calling = lru_cache(maxsize=8)(self._find_calling)
        self.decode = lru_cache(maxsize=1 << 14)(self._decode)
        self.is_byte = lru_cache(maxsize=1 << 14)(self._is_byte)

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> dict[str, Entry]:
        """Entries for the context size and chat template. Raises if a setting does not suit."""
        self._check_ids(config)
        entries = dict(self._facts)
        if self.context:
            entries["context_size"] = Entry(self.context, "model", "config.json")
        if decoding.chat:
            entries |= describe_template(self._chat(config, decoding), decoding)
        if decoding.chat and decoding.chat_template is None:
            origin = self._template_origin
            entries["chat_template"] = Entry(None, "model", origin, note="the model's own")
        return entries

    def encode(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Encoded:
        """Tokenize `prompt`. It is never truncated: if it does not fit, `room` is below 1."""
        reply = calling = None
        if not isinstance(prompt, str):
            reply, calling = self._chat_prompt(prompt, config, decoding, tools)
        elif tools:
            raise InputError("tools need a conversation", "pass messages in place of a text")
        text = reply.text if reply else str(prompt)
        has_steps = not isinstance(prompt, str) and len(prompt) > 2
        template = self._chat(config, decoding).source if has_steps else None
        # A chat template writes the special tokens that the model expects, and no others.
        ids = self._ids(text, add_special=isinstance(prompt, str), template=template)
        ids = ids or self._empty_prompt(config)
        start = (self._decoder_start(config),) if self._encoder_decoder else ids
        budget = config.max_new_tokens or (config.max_length or 0) - len(start)
        if self.context is not None and len(ids) > self.context:
            return Encoded(text, ids, start, self.context - len(ids), "context", reply, calling)
        if self.context is not None and self.context - len(start) < budget:
            return Encoded(text, ids, start, self.context - len(start), "context", reply, calling)
        return Encoded(text, ids, start, budget, "length", reply, calling)

    def fragment(self, text: str) -> tuple[int, ...]:
        """The tokens of `text` in the middle of a reply, where it gets no leading space."""
        before, whole = (self._ids(part, add_special=False) for part in ("x", f"x{text}"))
        joined = whole[: len(before)] != before
        return self._ids(text, add_special=False) if joined else whole[len(before) :]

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

    def _ids(self, text: str, *, add_special: bool, template: str | None = None) -> tuple[int, ...]:
        """Tokenize `text`. `template` is given for a conversation whose turns may come again."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = f"the prompt is not valid Unicode at character {error.start}"
            raise InputError(message, "save or pass it as UTF-8") from None
        with self._lock:
            if template is None:
                ids = self._inner.encode(text, add_special_tokens=add_special, verbose=False)
            else:
                ids = self._turn_ids.encode(text, template)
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

    def _checked_template(
        self, config: GenerationSettings, decoding: DecodeSettings
    ) -> ChatTemplate:
        """The chat template. Raises if a setting cannot take effect with it."""
        inner = self._inner
        template = choose_template(inner.chat_template, inner.special_tokens_map, decoding)
        if template is None:
            raise InputError(
                f"{self._name} has no chat template", "drop --chat, or pass --chat_template"
            )
        check_template(template, decoding)
        check_thinking_budget(template, config, decoding, self._added)
        ends = [text for text in turn_ends(template, decoding) if text in self._added]
        if ends and self._added[ends[0]] not in config.eos_token_id:
            log.warning(
                "a reply's turn ends with %s, which is not among the end tokens, so the model may "
                "write on past it; add %d to eos_token_id",
                ends[0],
                self._added[ends[0]],
            )
        return template

    def _chat_prompt(
        self,
        messages: Sequence[Message],
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None,
    ) -> tuple[ChatPrompt, Calling | None]:
        template, calling = self._chat(config, decoding), None
        if tools and tools.choice != "none":
            if tools.choice == "required" and config.num_beams > 1:
                raise InputError(
                    "tool_choice requires a call, which a beam search cannot ensure",
                    "set tool_choice to auto, or num_beams to 1",
                )
            template, calling = self._calling(template, decoding)
        prompt = template.render(messages, decoding, tools if calling else None)
        if prompt.answering and decoding.thinking_budget is not None:
            raise ConfigError(
                "thinking_budget is set, but the conversation has begun the answer already",
                "remove thinking_budget, or the assistant's last message",
            )
        return prompt, calling

    def _find_calling(
        self, template: ChatTemplate, decoding: DecodeSettings
    ) -> tuple[ChatTemplate, Calling]:
        """The template for a conversation with tools, and how the model calls them."""
        stored = self._inner.chat_template
        if decoding.chat_template is None and isinstance(stored, dict) and "tool_use" in stored:
            template = ChatTemplate(stored["tool_use"], template.special_tokens)
        own = self._inner.response_template
        return template, find_calling(template, template_values(decoding), own, self._added)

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
