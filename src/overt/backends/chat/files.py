"""Reads a model's chat template and end-of-turn tokens from its files, without transformers."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from overt.backends.chat.template import ChatTemplate, placeholder, template_values
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.files import read_text
from overt.reasoning import ANSWER_ENDS
from overt.records import Message
from overt.settings.groups import DecodeSettings

_CONFIG = "tokenizer_config.json"
_TOKEN = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")


def read_template(files: ModelFiles, decoding: DecodeSettings) -> ChatTemplate | None:
    """The template that `decoding` gives, or else the model's. None if there is neither."""
    config = {
        **(files.read_json("special_tokens_map.json") or {}),
        **(files.read_json(_CONFIG) or {}),
    }
    source = decoding.chat_template
    if source is None and (path := files.find("chat_template.jinja")):
        source = read_text(path)
    if source is None:
        holder = config if config.get("chat_template") else files.read_json("chat_template.json")
        stored = (holder or {}).get("chat_template")
        named = stored if isinstance(stored, list) else [{"name": "default", "template": stored}]
        source = next((each["template"] for each in named if each["name"] == "default"), None)
    tokens = {name: _content(token) for name, token in config.items() if name.endswith("_token")}
    texts = {name: text for name, text in tokens.items() if isinstance(text, str)}
    return None if source is None else ChatTemplate(source, texts)


def turn_ends(template: ChatTemplate, decoding: DecodeSettings) -> list[str]:
    """The texts of the tokens that may end a reply: the template's, and the tokenizer's."""
    turns = [Message("user", placeholder(0)), Message("assistant", placeholder(1))]
    try:
        written = template.text(turns, template_values(decoding), reply=False)
    except InputError:  # Such a template writes prompts only.
        written = ""
    after = written.partition(placeholder(1))[2]
    for mark in ANSWER_ENDS:
        after = after.removeprefix(mark)
    found = _TOKEN.match(after)
    return list(filter(None, [found and found[1], template.special_tokens.get("eos_token")]))


def added_token_ids(files: ModelFiles, texts: Iterable[str]) -> list[int]:
    """The ids of those of `texts` that are added tokens of the model's tokenizer."""
    added = _added_tokens(files, files.record().fingerprint)
    return [added[text] for text in texts if text in added]


@lru_cache(maxsize=8)
def _added_tokens(files: ModelFiles, _version: str | None) -> dict[str, int]:
    if listed := (files.read_json(_CONFIG) or {}).get("added_tokens_decoder"):
        return {token["content"]: int(token_id) for token_id, token in listed.items()}
    listed = (files.read_json("tokenizer.json") or {}).get("added_tokens") or ()
    return {token["content"]: token["id"] for token in listed}


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
