"""One HTTP exchange with a server: its headers and query, and limits on time and size."""

import json
import os
import queue
import re
import socket
import ssl
import time
from base64 import b64encode
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, unquote_plus, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from overt.errors import InputError
from overt.settings.addressing import query_secrets
from overt.settings.loading import LoadSettings
from overt.settings.secrets import HIDDEN

_CONNECT_TIMEOUT = 10.0
_LARGEST_ANSWER = 2**28
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_KEPT_IN_A_TARGET = "%/:=&?~+!$,;'@()*[]"
_EVENT_END = re.compile(r"\n\n+")


class Received(NamedTuple):
    """A whole HTTP response."""

    status: int
    headers: HTTPMessage
    text: str


class Unreachable(OSError):
    """No connection to the server could be made."""


class Wire:
    """Exchanges requests with the server at `base_url`. Safe to use from several threads.

    It uses `http.client`, because httpx takes several times as long for each request, and logs
    each address with its query.
    """

    def __init__(self, settings: LoadSettings, key_headers: dict[str, str]) -> None:
        self._address = address = urlsplit(settings.base_url or "")
        self._query = f"?{address.query}" if address.query else ""
        self._seconds = settings.request_timeout
        self._proxy = _proxy_for(address)
        self._trusted = _certificates() if address.scheme == "https" else None
        headers = {"User-Agent": "overt", "Content-Type": "application/json", **key_headers}
        # A proxy gets a plain request with its whole address, and a secure one through a tunnel.
        self._forwarded = self._proxy is not None and self._trusted is None
        if self._proxy and self._forwarded:
            headers |= _proxy_headers(self._proxy)
        by_name = {
            name.lower(): (name, v.strip())
            for name, v in (headers | settings.extra_headers).items()
        }
        self._headers = dict(by_name.values())
        self._idle: queue.SimpleQueue[HTTPConnection] = queue.SimpleQueue()

    def exchange(self, url: str, body: dict[str, Any] | None) -> Received:
        """GET `url`, or POST `body` to it. The timeout counts the whole answer.

        Raises `Unreachable`, `TimeoutError`, another `OSError`, or an `HTTPException`.
        """
        target = (url if self._forwarded else urlsplit(url).path) + self._query
        payload = None if body is None else json.dumps(body).encode()
        connection = self._connected()
        deadline, peer, content = time.monotonic() + self._seconds, connection.sock, bytearray()
        try:
            peer.settimeout(self._seconds)
            method = "GET" if body is None else "POST"
            connection.request(method, quote(target, _KEPT_IN_A_TARGET), payload, self._headers)
            with connection.getresponse() as response:
                while response.length != 0:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise TimeoutError
                    peer.settimeout(left)
                    if not (chunk := response.read1(2**16)):
                        break
                    content += chunk
                    if len(content) > _LARGEST_ANSWER:
                        raise HTTPException(f"its answer exceeds {_LARGEST_ANSWER} bytes")
                if response.length:
                    raise IncompleteRead(bytes(content), response.length)
        except BaseException:
            connection.close()
            raise
        self._idle.put(connection)
        text = content.decode(errors="replace").removeprefix("\ufeff")
        return Received(response.status, response.headers, text)

    def close(self) -> None:
        while connection := self._next_idle():
            connection.close()

    def _next_idle(self) -> HTTPConnection | None:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return None

    def _connected(self) -> HTTPConnection:
        while connection := self._next_idle():
            if connection.sock and _is_open(connection.sock):
                return connection
            connection.close()
        host = (self._proxy or self._address).netloc.rpartition("@")[2]
        if self._trusted:
            connection = HTTPSConnection(host, timeout=_CONNECT_TIMEOUT, context=self._trusted)
            if self._proxy:
                connection.set_tunnel(self._address.netloc, headers=_proxy_headers(self._proxy))
        else:
            connection = HTTPConnection(host, timeout=_CONNECT_TIMEOUT)
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            connection.close()
            raise Unreachable(str(error)) from None
        return connection


def _is_open(peer: socket.socket) -> bool:
    """Whether an idle connection can be used again. One that the server has closed is readable."""
    peer.setblocking(False)
    try:
        peer.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False


def _certificates() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(
            f"cannot read the certificates in {os.environ.get('SSL_CERT_FILE')}: {error}",
            "name a PEM file in SSL_CERT_FILE, or unset it",
        ) from None


def _proxy_for(address: SplitResult) -> SplitResult | None:
    # A proxy would reach its own loopback, not ours.
    if address.hostname in _LOOPBACK or proxy_bypass(address.netloc):
        return None
    proxies = getproxies()
    if not (named := proxies.get(address.scheme) or proxies.get("all")):
        return None
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    if proxy.scheme != "http":
        raise InputError(
            f"the environment names a {proxy.scheme} proxy, but only an http:// one can be used",
            f"set {address.scheme}_proxy to such a proxy, or add {address.hostname} to no_proxy",
        )
    return proxy if proxy.port else proxy._replace(netloc=f"{proxy.netloc}:80")


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    login = unquote(proxy.netloc.rpartition("@")[0]).encode()
    return {"Proxy-Authorization": f"Basic {b64encode(login).decode()}"} if login else {}


def secrets_pattern(settings: LoadSettings, keys: set[str]) -> re.Pattern[str]:
    """Matches `keys`, the headers' values and the query's, however a server quotes them."""
    given = [*keys, *settings.extra_headers.values(), *query_secrets(settings.base_url or "")]
    plain = {
        text.strip() for value in given for text in (value, unquote(value), unquote_plus(value))
    }
    # A server may quote only the token of "Bearer TOKEN", or one cookie of several.
    plain |= {part for text in plain for part in re.split(r"[\s;,=:]+", text) if len(part) > 6}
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
