"""Reads a model's files as they are written, without Overt's own defaults and spellings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from overt.backends.chat.files import turn_end_ids
from overt.checkpoints.architectures import text_part
from overt.checkpoints.end_token import end_token_layer, token_ids
from overt.checkpoints.model_files import ModelFiles
from overt.config.choosing import require_model
from overt.config.stored import (
    DEFAULT_FILE,
    DEFAULT_FILES,
    MODEL_CONFIG,
    TEMPLATE_KWARGS,
    StoredConfigs,
)
from overt.errors import ConfigError
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import DecodeSettings
from overt.settings.layers import as_json, show
from overt.settings.transformers_keys import INERT_KEYS, SETTINGS, legacy_values, special_ids

EOS = "eos_token_id"
_JSON_TYPES = {bool: (bool,), int: (int,), float: (int, float)}


@dataclass(frozen=True)
class ShippedFiles:
    """All that a model's files say about decoding."""

    generation: Mapping[str, Any] | None
    """The keys of generation_config.json that may change a text; None without that file."""
    legacy: Mapping[str, Any]
    """The generation keys of config.json."""
    model_config: Mapping[str, Any]
    generation_ends: frozenset[int]
    config_ends: frozenset[int]
    tokenizer_ends: frozenset[int]
    turn_ends: frozenset[int]
    token_ids: Mapping[str, int]
    other_configs: Mapping[str, Any]
    """The names of the other stored configs, each with its `chat_template_kwargs` or None."""

    @property
    def stated(self) -> Mapping[str, Any]:
        """The settings that the model's authors state, and that transformers reads."""
        return self.legacy if self.generation is None else self.generation

    @property
    def origin(self) -> str:
        """The file that holds `stated`."""
        return MODEL_CONFIG if self.generation is None else DEFAULT_FILE

    @property
    def vocabulary_size(self) -> int | None:
        size = text_part(self.model_config).get("vocab_size")
        return size if isinstance(size, int) else None

    def token_text(self, token_id: int) -> str | None:
        return next((text for text, known in self.token_ids.items() if known == token_id), None)


def read_shipped(files: ModelFiles) -> ShippedFiles:
    stored = StoredConfigs(files)
    require_model(stored)
    config, default = stored.model_config or {}, stored.in_file(DEFAULT_FILE)
    _require_plain_utf8(files)
    generation = default.content if default else {}
    tokenizer = end_token_layer(files)
    others = {name: stored.named(name) for name in (*stored.names(), *DEFAULT_FILES[1:])}
    return ShippedFiles(
        generation=_settings(generation, files.label(DEFAULT_FILE)) if default else None,
        legacy=_settings(legacy_values(config), files.label(MODEL_CONFIG)),
        model_config=config,
        generation_ends=_ends(generation, files.label(DEFAULT_FILE)),
        config_ends=_ends(special_ids(config), files.label(MODEL_CONFIG)),
        tokenizer_ends=frozenset(map(int, tokenizer.values[EOS] if tokenizer else ())),
        turn_ends=frozenset(turn_end_ids(files, DecodeSettings())),
        token_ids=token_ids(files),
        other_configs={name: c.content.get(TEMPLATE_KWARGS) for name, c in others.items() if c},
    )


def _require_plain_utf8(files: ModelFiles) -> None:
    """Refuse a file that only Overt can read. Most engines would go on as if it were missing."""
    for filename in (DEFAULT_FILE, MODEL_CONFIG):
        try:
            if path := files.find(filename):
                json.loads(path.read_text(encoding="utf-8"))
        except ValueError:
            raise ConfigError(
                f"{files.label(filename)} is not plain UTF-8, so no engine reads any of its keys",
                "save it as UTF-8, without a byte-order mark",
            ) from None


def _settings(content: Mapping[str, Any], label: str) -> dict[str, Any]:
    """The keys that may change a text. Overt takes "0.7" for a number, but the engines do not."""
    settings = {
        key: value
        for key, value in as_json(content).items()
        if value is not None
        and key[:1] != "_"
        and key not in {*INERT_KEYS, *SPECIAL_TOKEN_SETTINGS}
    }
    for key, value in settings.items():
        types = _JSON_TYPES.get(SETTINGS[key].kind) if key in SETTINGS else None
        if types and type(value) not in types:
            raise _wrong_type(key, value, label)
    return settings


def _ends(content: Mapping[str, Any], label: str) -> frozenset[int]:
    value = content.get(EOS)
    ids = [] if value is None else value if isinstance(value, list) else [value]
    if any(type(token_id) is not int for token_id in ids):
        raise _wrong_type(EOS, value, label)
    return frozenset(token_id for token_id in ids if token_id >= 0)


def _wrong_type(key: str, value: Any, label: str) -> ConfigError:
    fix = f"write {SETTINGS[key].shape}, as the engines expect"
    return ConfigError(f"{key} is {show(value)} in {label}", fix)
