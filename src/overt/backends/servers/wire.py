"""One HTTP exchange with a server: its headers and query, and limits on time and size."""

import json
import logging
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, cast
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from overt.errors import InputError
from overt.settings.loading import LoadSettings

_CONNECT_TIMEOUT = 10.0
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
        self._idle: list[httpx2.HTTPTransport] = []

    @contextmanager
    def exchange(
        self, url: str, body: dict[str, Any] | None
    ) -> Iterator[tuple[httpx2.Response, Iterator[bytes]]]:
        """GET `url`, or POST `body` to it, and give the response with the chunks of its content.

        The timeout counts the whole answer. Raises httpx2's errors.
        """
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url + self._query,
            headers=self._headers,
            content=None if body is None else json.dumps(body),
            extensions={
                "timeout": httpx2.Timeout(self._seconds, connect=_CONNECT_TIMEOUT).as_dict()
            },
        )
        with self._slots, self._transport() as transport:
            deadline = time.monotonic() + self._seconds
            with closing(transport.handle_request(request)) as response:
                chunks = _within_size_limit(cast(httpx2.SyncByteStream, response.stream))
                with _reading_until(deadline, response):
                    yield response, chunks
                # Reading to the end frees the connection, unless the server holds its stream open.
                soon = time.monotonic() + _WAIT_FOR_THE_END
                with suppress(httpx2.HTTPError), _reading_until(soon, response):
                    deque(chunks, maxlen=0)

    def close(self) -> None:
        for transport in self._idle:
            transport.close()

    @contextmanager
    def _transport(self) -> Iterator[httpx2.HTTPTransport]:
        """Lend a transport to one request. A shared one would scan every connection for each."""
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = httpx2.HTTPTransport(verify=self._trusted, proxy=self._proxy)
        try:
            yield transport
        finally:
            self._idle.append(transport)


def _within_size_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > _LARGEST_ANSWER:
            raise httpx2.ReadError(f"its answer exceeds {_LARGEST_ANSWER} bytes")
        yield chunk


@contextmanager
def _reading_until(deadline: float, response: httpx2.Response) -> Iterator[None]:
    """Give each read of `response` only the time that is left, as httpx2 times single reads."""
    stream = response.extensions["network_stream"]
    read = stream.read

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        if (left := deadline - time.monotonic()) <= 0:
            raise httpx2.ReadTimeout("timed out")
        return read(max_bytes, left)

    stream.read = read_in_time
    try:
        yield
    finally:
        del stream.read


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
