"""Finds a model's chat template and end-of-turn tokens, without importing transformers."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from overt.backends.chat.probes import ANSWER, USER
from overt.backends.chat.template import ChatTemplate, template_values
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.tokenizer_loading import templates_in
from overt.files import MAX_TOKENIZER, read_json
from overt.reasoning.marks import ANSWER_ENDS
from overt.settings.groups import DecodeSettings

_CONFIG = "tokenizer_config.json"
_TOKEN = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")


def read_template(files: ModelFiles, decoding: DecodeSettings) -> ChatTemplate | None:
    """The template that `decoding` gives, or else the model's. None if there is neither."""
    owners = filter(None, (files.adapter, files))
    stored = next((templates for owner in owners for _, templates in templates_in(owner)), None)
    read = files.tokenizer_files.read_json
    config = {**(read("special_tokens_map.json") or {}), **(read(_CONFIG) or {})}
    tokens = {k: v.get("content") if isinstance(v, dict) else v for k, v in config.items()}
    named = {k: v for k, v in tokens.items() if k.endswith("_token") and isinstance(v, str)}
    return choose_template(stored, named, decoding)


def choose_template(
    stored: Any, tokens: dict[str, Any], decoding: DecodeSettings
) -> ChatTemplate | None:
    """`stored` is the model's template, a dict of its named ones, or None."""
    source = decoding.chat_template
    if source is None:
        source = stored.get("default") if isinstance(stored, dict) else stored
    return None if source is None else ChatTemplate(source, tokens)


def turn_ends(template: ChatTemplate, decoding: DecodeSettings) -> list[str]:
    """The texts of the tokens that may end a reply: the template's, and the tokenizer's."""
    written = template.attempt([USER, ANSWER], template_values(decoding), reply=False)
    after = written.partition(ANSWER.content)[2]
    for mark in ANSWER_ENDS:
        after = after.removeprefix(mark)
    token = _TOKEN.match(after)
    return list(filter(None, [token and token[1], template.special_tokens.get("eos_token")]))


def turn_end_ids(files: ModelFiles, decoding: DecodeSettings) -> list[int]:
    """The ids of those of `turn_ends` that are added tokens of the model's tokenizer."""
    template = read_template(files, decoding)
    if template is None:
        return []
    added = added_tokens(files)
    return [added[text] for text in turn_ends(template, decoding) if text in added]


def added_tokens(model: ModelFiles) -> dict[str, int]:
    """The id of each token that was added to the model's tokenizer."""
    files = model.tokenizer_files
    if listed := (files.read_json(_CONFIG) or {}).get("added_tokens_decoder"):
        return {token["content"]: int(token_id) for token_id, token in listed.items()}
    path = files.find("tokenizer.json")
    return _added_in(path, path.stat().st_mtime_ns) if path and path.exists() else {}


@lru_cache(maxsize=8)
def _added_in(path: Path, _modified: int) -> dict[str, int]:
    """Cached, since the file is large and each call of `generate` resolves its settings."""
    listed = read_json(path, max_size=MAX_TOKENIZER).get("added_tokens") or ()
    return {token["content"]: token["id"] for token in listed}
