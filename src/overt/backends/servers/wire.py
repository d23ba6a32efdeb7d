"""One HTTP exchange with a server: its headers and query, and limits on time and size."""

import json
import os
import queue
import re
import ssl
import time
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from overt.errors import InputError
from overt.settings.addressing import query_secrets
from overt.settings.layers import HIDDEN
from overt.settings.loading import LoadSettings

_CONNECT_TIMEOUT = 10.0
_LARGEST_ANSWER = 2**28
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EVENT_END = re.compile(r"\n\n+")


class Received(NamedTuple):
    """A whole HTTP response."""

    status: int
    headers: httpx2.Headers
    text: str


class Wire:
    """Exchanges requests with the server at `base_url`. Safe to use from several threads.

    It uses httpx's transport, since its client logs each address with the query. Each request in
    flight has a transport to itself, because a shared one scans all its connections every time.
    """

    def __init__(self, settings: LoadSettings, key_headers: dict[str, str]) -> None:
        address = urlsplit(settings.base_url or "")
        self._query = f"?{address.query}" if address.query else ""
        self._seconds = settings.request_timeout
        self._headers = httpx2.Headers({"User-Agent": "overt", "Content-Type": "application/json"})
        self._headers.update(key_headers)
        self._headers.update({name: v.strip() for name, v in settings.extra_headers.items()})
        self._proxy = _proxy_for(address.scheme, address.hostname or "", address.netloc)
        secure = address.scheme == "https"
        self._trusted = _certificates() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._idle: queue.SimpleQueue[httpx2.HTTPTransport] = queue.SimpleQueue()
        self._all: list[httpx2.HTTPTransport] = []

    def exchange(self, url: str, body: dict[str, Any] | None) -> Received:
        """GET `url`, or POST `body` to it. The timeout counts the whole answer."""
        deadline = time.monotonic() + self._seconds
        timeouts = {"connect": _CONNECT_TIMEOUT, "read": self._seconds, "write": self._seconds}
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url + self._query,
            headers=self._headers,
            content=None if body is None else json.dumps(body).encode(),
            extensions={"timeout": timeouts},
        )
        transport, content = self._borrow(), bytearray()
        try:
            with closing(transport.handle_request(request)) as response:
                timeouts["read"] = max(deadline - time.monotonic(), 0.001)
                for chunk in response.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("")
                    if len(content) > _LARGEST_ANSWER:
                        raise httpx2.DecodingError(f"its answer exceeds {_LARGEST_ANSWER} bytes")
        finally:
            self._idle.put(transport)
        text = content.decode("utf-8-sig", errors="replace")
        return Received(response.status_code, response.headers, text)

    def close(self) -> None:
        for transport in self._all:
            transport.close()

    def _borrow(self) -> httpx2.HTTPTransport:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            transport = httpx2.HTTPTransport(verify=self._trusted, proxy=self._proxy)
            self._all.append(transport)
            return transport


def _certificates() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(
            f"cannot read the certificates in {os.environ.get('SSL_CERT_FILE')}: {error}",
            "name a PEM file in SSL_CERT_FILE, or unset it",
        ) from None


def _proxy_for(scheme: str, host: str, netloc: str) -> str | None:
    # A proxy would reach its own loopback, not ours.
    if host in _LOOPBACK or proxy_bypass(netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def secrets_pattern(settings: LoadSettings, key: str | None) -> re.Pattern[str]:
    """Matches the key, the headers' values and the query's, however a server quotes them."""
    given = [key or "", *settings.extra_headers.values(), *query_secrets(settings.base_url or "")]
    plain = {
        text.strip() for value in given for text in (value, unquote(value), unquote_plus(value))
    }
    # A server may quote only the token of "Bearer TOKEN", or one cookie of several.
    plain |= {part for text in plain for part in re.split(r"[\s;,=]+", text) if len(part) > 6}
    spelt = {form for text in plain for form in (text, json.dumps(text)[1:-1]) if form}
    return re.compile(
        "|".join(
            re.escape(text) if len(text) > 5 else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(spelt | {HIDDEN}, key=len, reverse=True)
        )
    )


def parsed(text: str) -> object:
    """The JSON value of `text`, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def events_in(text: str) -> list[object]:
    """The JSON values of a stream of server-sent events, or of one with a value on each line."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip()
    if text.startswith("{"):
        return [parsed(line) for line in text.split("\n") if line.strip()]
    events: list[object] = []
    for block in _EVENT_END.split(text):
        fields = [line.partition(":") for line in block.split("\n")]
        events += [{"error": parsed(v) or v} for name, _, v in fields if name == "error"]
        data = "\n".join(value for name, _, value in fields if name == "data").strip()
        if data not in ("", "[DONE]"):
            events.append(parsed(data))
    return events
