"""Finds the keys, tokens and passwords in free-form settings, which are never shown or stored."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

HIDDEN = "<hidden>"

_SECRET = (
    r"token|(access|auth|api)_?tokens?|(api|access|secret|private)_?keys?|secrets?|passwords?"
    r"|passwd|passphrase|authorization|credentials?|proxies"
)
_SECRET_NAME = re.compile(rf"(^|_)({_SECRET})$")
_LIKELY_SECRET_NAME = re.compile(rf"(^|_)({_SECRET}|keys?|auth|bearer|jwt|cookies?|signature)$")
_NOT_SECRET = re.compile(r"^(bos|eos|pad|unk|sep|cls|mask)_token$|_per_token$|_cache_key$")
_IN_TEXT = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"  # An address's user and password.
    r"|(?<=\bBearer )\S+"
    r"|[?&;](?P<name>[\w.-]+)=(?P<value>[^&;\s]+)"
)


def is_secret(key: object, value: object, name: re.Pattern[str] = _SECRET_NAME) -> bool:
    """Whether `value` is text under a secret's name, in any spelling: api-key, apiKey, API_KEY."""
    holds_text = isinstance(value, str | Mapping) or (
        isinstance(value, list | tuple) and any(isinstance(v, str | Mapping) for v in value)
    )
    return holds_text and _is_named(str(key), name)


@lru_cache(maxsize=1024)
def _is_named(key: str, name: re.Pattern[str]) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", key).lower()
    return bool(name.search(words)) and not _NOT_SECRET.search(words)


def without_secrets(value: Any, on_hidden: Callable[[str], object] = lambda _: None) -> Any:
    """`value` with all that is likely to be a secret hidden. `on_hidden` gets each hidden text."""
    if isinstance(value, Mapping):
        return {
            key: _hide(item, on_hidden)
            if is_secret(key, item, _LIKELY_SECRET_NAME)
            else without_secrets(item, on_hidden)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [without_secrets(item, on_hidden) for item in value]
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(inner := json.loads(value), dict):
            clean = without_secrets(inner, on_hidden)
            return value if clean == inner else json.dumps(clean)

    def hide_part(part: re.Match[str]) -> str:
        if not part["name"]:
            return _hide(part[0], on_hidden)
        if part["name"] == "sig" or is_secret(part["name"], "", _LIKELY_SECRET_NAME):
            return part[0].removesuffix(part["value"]) + _hide(part["value"], on_hidden)
        return part[0]

    return _IN_TEXT.sub(hide_part, value)


def secrets_in(value: Any) -> list[str]:
    """The texts in `value` that `without_secrets` hides."""
    secrets: list[str] = []
    without_secrets(value, secrets.append)
    return secrets


def _hide(value: Any, on_hidden: Callable[[str], object]) -> str:
    if isinstance(value, str):
        on_hidden(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _hide(item, on_hidden)
    return HIDDEN
