"""Reads a client's request. Each field is applied, is known to change no text, or is refused."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from overt.errors import InputError, did_you_mean, suggestions
from overt.messages import read_messages, read_tools
from overt.records import Prompt, Tools

MOST_CHOICES = 128

SETTING_OF = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "typical_p", "seed")},
    **{name: name for name in ("presence_penalty", "frequency_penalty", "repetition_penalty")},
    **{name: name for name in ("reasoning_effort", "chat_template_kwargs", "skip_special_tokens")},
    "max_tokens": "max_new_tokens",
    "max_completion_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "stop": "stop_strings",
    "thinking_token_budget": "thinking_budget",
}
"""OpenAI's fields and those that vLLM adds, each with the setting that it gives."""

_OFF: dict[str, object] = {
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "service_tier": "auto",
    "echo": False,
    "best_of": 1,
    "suffix": "",
}
"""Fields that Overt cannot apply, each with the value that asks for nothing."""

_LABELS = ("user", "metadata", "store", "safety_identifier", "prompt_cache_key")
"""These are for a provider's bookkeeping. They are neither passed on nor stored."""

_OF_BOTH = ("model", "n", "stream", "stream_options", *SETTING_OF, *_LABELS)
_OF_A_CHAT = frozenset({*_OF_BOTH, "messages", "tools", "tool_choice", "parallel_tool_calls"})
_OF_A_COMPLETION = frozenset({*_OF_BOTH, "prompt"})


class BadField(InputError):
    """A request's `field` cannot be applied."""

    def __init__(self, field: str, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.field = field


@dataclass(frozen=True)
class ClientRequest:
    """What a client asks for. Each of the `prompts` gets `n` replies."""

    chat: bool
    prompts: tuple[Prompt, ...]
    tools: Tools | None
    fields: Mapping[str, Any]
    """Those of its fields that give a setting."""
    model: str | None
    n: int
    stream: bool
    stream_usage: bool
    checksum: int


def read_request(body: bytes, *, chat: bool) -> ClientRequest:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}", "send a JSON object") from None
    if not isinstance(content, dict):
        raise InputError("the body is no JSON object", "send the request's fields in one")
    fields = {name: value for name, value in content.items() if value is not None}
    _refuse_others(fields, _OF_A_CHAT if chat else _OF_A_COMPLETION)
    prompts = (read_messages(fields.get("messages")),) if chat else _texts(fields.get("prompt"))
    n = _typed(fields, "n", int, 1)
    if not 1 <= n * len(prompts) <= MOST_CHOICES:
        message = f"n is {n}, so the request asks for {n * len(prompts)} replies"
        raise BadField("n", message, f"ask for 1 to {MOST_CHOICES}")
    return ClientRequest(
        chat,
        prompts,
        read_tools(*map(fields.get, ("tools", "tool_choice", "parallel_tool_calls"))),
        _setting_fields(fields),
        _typed(fields, "model", str, None),
        n,
        _typed(fields, "stream", bool, False),
        bool(_typed(fields, "stream_options", dict, {}).get("include_usage")),
        zlib.crc32(body),
    )


def _refuse_others(fields: Mapping[str, Any], known: frozenset[str]) -> None:
    others = [name for name in fields if name not in known and not _is_off(name, fields[name])]
    if others:
        names = ", ".join(name[:60] for name in others[:10])
        guess = did_you_mean(suggestions(others[0][:60], known))
        raise BadField(others[0][:60], f"Overt cannot apply {names}", guess or f"remove {names}")


def _is_off(name: str, value: object) -> bool:
    # In a completion, `logprobs: 0` asks for those of the chosen tokens.
    return type(value) is type(_OFF.get(name)) and value == _OFF[name]


def _setting_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {name: fields[name] for name in SETTING_OF if name in fields}
    old, new = (chosen.get(name) for name in ("max_tokens", "max_completion_tokens"))
    if None not in (old, new) and old != new:
        raise BadField("max_tokens", "max_tokens and max_completion_tokens differ", "send only one")
    if chosen.get("top_k") == -1:  # vLLM's clients switch it off in this way.
        chosen["top_k"] = 0
    return chosen


def _texts(prompt: object) -> tuple[str, ...]:
    texts: list[Any] = prompt if isinstance(prompt, list) else [prompt]
    if not texts or not all(isinstance(text, str) for text in texts):
        message = f"prompt is {prompt!r:.80}, which is no text"
        raise BadField("prompt", message, "send a text or a list of texts, and no token ids")
    return tuple(texts)


def _typed(fields: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    if name in fields and type(fields[name]) is not kind:
        words = {int: "a whole number", str: "a text", bool: "true or false", dict: "an object"}
        raise BadField(name, f"{name} is {fields[name]!r:.80}", f"send {words[kind]}")
    return fields.get(name, default)
