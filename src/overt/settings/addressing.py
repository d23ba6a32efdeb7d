"""Checks a server's address and headers, and hides the secrets that they may hold."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from overt.settings.layers import as_json
from overt.settings.resolution import Resolution
from overt.settings.secrets import HIDDEN

_PUBLIC_QUERY_KEYS = ("api-version", "api_version")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "accept-encoding")


def hide_query(address: Any) -> Any:
    """`address` without the values in its query, apart from an API's version."""
    if not isinstance(address, str):
        return None if address is None else HIDDEN
    path, mark, query = address.partition("?")
    if "@" in path:
        return HIDDEN
    parts = [
        part.removesuffix(secret) + HIDDEN if (secret := _secret_of(part)) else part
        for part in query.split("&")
    ]
    return path + mark + "&".join(parts)


def query_secrets(address: str) -> list[str]:
    """The values that `hide_query` hides."""
    return list(filter(None, map(_secret_of, address.partition("?")[2].split("&"))))


def _secret_of(part: str) -> str:
    key, equals, value = part.partition("=")
    if key in _PUBLIC_QUERY_KEYS:
        return ""
    # A part that only ends in equals signs is a key in base64.
    return value if equals and value.strip("=") else part


def hide_headers(headers: Any) -> Any:
    """The names of `headers`, without their values."""
    if isinstance(headers, Mapping) and all(_HEADER_NAME.fullmatch(str(name)) for name in headers):
        return as_json(dict.fromkeys(headers, HIDDEN))
    return HIDDEN


def check_address(settings: Resolution) -> None:
    """Refuse a bad `base_url`, without quoting it, since it may hold a secret."""
    address = settings["base_url"]
    if address is None:
        return
    if "@" in address.partition("?")[0]:
        settings.refuse(
            "base_url holds a user name or a password",
            ["base_url"],
            "remove it; name a key's variable with --api_key_env, or pass --extra_headers",
        )
    elif HIDDEN in address:
        settings.refuse(
            "the values in the query of base_url are never stored, so they are missing",
            ["base_url"],
            "pass --base_url again, with its whole query",
        )
    elif not _is_http(address):
        settings.refuse(
            "base_url is not an http or https address",
            ["base_url"],
            "pass one such as --base_url http://127.0.0.1:8080",
        )


def _is_http(address: str) -> bool:
    try:
        parts = urlsplit(address)
        reachable = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and parts.scheme in ("http", "https") and not re.search(r"[\s#]", address)


def check_headers(settings: Resolution) -> None:
    """Refuse `extra_headers` that HTTP cannot carry, without quoting a value."""
    for name, value in settings["extra_headers"].items():
        if not _HEADER_NAME.fullmatch(name):
            fault = "has a key that is no header's name"
        elif name.lower() in _FRAMING_HEADERS:
            fault = f"sets {name}, which follows from the request"
        elif value == HIDDEN:
            fault = f"lacks the value of {name}, which is never stored"
        elif not (value.isascii() and value.strip().isprintable()):
            fault = f"gives {name} a value that is not one line of ASCII"
        else:
            continue
        fix = """pass names and values, as in --extra_headers '{"x-team": "blue"}'"""
        settings.refuse(f"extra_headers {fault}", ["extra_headers"], fix)


def is_loopback(address: str) -> bool:
    try:
        host = urlsplit(address).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
