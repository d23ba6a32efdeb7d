"""One HTTP exchange with a server: its headers and query, and limits on time and size."""

import json
import logging
import os
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple, cast
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
from pydantic_core import PydanticSerializationError, to_json

from overt.backends.servers.line import Line
from overt.errors import InputError
from overt.settings.loading import LoadSettings

_WAIT_FOR_THE_END = 0.25
_LARGEST_ANSWER = 2**28
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "User-Agent": "overt",
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
}

# Its debug log holds each answer's headers, in which a server may repeat a key or the query.
logging.getLogger("httpcore2.http11").setLevel(logging.INFO)


class OpenResponse(NamedTuple):
    """A response whose content is still to be read."""

    response: httpx2.Response
    chunks: Iterator[bytes]
    restart_clock: Callable[[], None]
    """Allows the whole timeout again. Without that, it counts from the request."""


class Wire:
    """Exchanges requests with the server at `base_url`, at most `max_requests` at once.

    It uses httpx2's transport without its `Client`, which logs each address with its query.
    """

    def __init__(self, settings: LoadSettings, key_headers: dict[str, str]) -> None:
        address = urlsplit(settings.base_url or "")
        self._query = f"?{address.query}" if address.query else ""
        self._seconds = settings.request_timeout
        self._headers = httpx2.Headers(_HEADERS | key_headers)
        self._headers.update({name: text.strip() for name, text in settings.extra_headers.items()})
        self._trusted, self._proxy = _certificates_for(address), _proxy_for(address)
        self._slots = threading.BoundedSemaphore(settings.max_requests)
        self._idle: list[Line] = []
        self._parsed_url = lru_cache(maxsize=32)(httpx2.URL)

    @contextmanager
    def exchange(
        self, url: str, body: dict[str, Any] | None, abandoned: Future[None] | None = None
    ) -> Iterator[OpenResponse]:
        """GET `url`, or POST `body` to it. Raises httpx2's errors, also once it is `abandoned`."""
        request = httpx2.Request(
            "GET" if body is None else "POST",
            self._parsed_url(url + self._query),
            headers=self._headers,
            content=None if body is None else _encoded(body),
        )
        with self._slots, self._line() as line, closing(line.send(request, abandoned)) as response:
            chunks = _within_size_limit(cast(httpx2.SyncByteStream, response.stream))
            yield OpenResponse(response, chunks, line.restart_clock)
            # Reading to the end frees the connection, unless the server holds its stream open.
            line.restart_clock(_WAIT_FOR_THE_END)
            with suppress(httpx2.HTTPError):
                deque(chunks, maxlen=0)

    def close(self) -> None:
        for line in self._idle:
            line.close()

    @contextmanager
    def _line(self) -> Iterator[Line]:
        try:
            line = self._idle.pop()
        except IndexError:
            line = Line(self._trusted, self._proxy, self._seconds)
        try:
            yield line
        finally:
            self._idle.append(line)


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return to_json(body)  # Twice as fast as `json` on a long conversation.
    except PydanticSerializationError:  # UTF-8 cannot hold half of a surrogate pair.
        return json.dumps(body).encode()


def _within_size_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > _LARGEST_ANSWER:
            raise httpx2.ReadError(f"its answer exceeds {_LARGEST_ANSWER} bytes")
        yield chunk


def _certificates_for(address: SplitResult) -> ssl.SSLContext:
    if address.scheme != "https":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody, and loads nothing.
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(
            f"cannot read the certificates in {os.environ.get('SSL_CERT_FILE')}: {error}",
            "name a PEM file in SSL_CERT_FILE, or unset it",
        ) from None


def _proxy_for(address: SplitResult) -> httpx2.Proxy | None:
    # A proxy would reach its own loopback, not ours.
    if address.hostname in _LOOPBACK or proxy_bypass(address.netloc):
        return None
    proxies = getproxies()
    if not (proxy := proxies.get(address.scheme) or proxies.get("all")):
        return None
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme == "http":
            return httpx2.Proxy(url)
    raise InputError(
        "the proxy that the environment names has no valid http:// address",
        f"set {address.scheme}_proxy to such a proxy, or add {address.hostname} to no_proxy",
    )
