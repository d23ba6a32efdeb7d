"""One connection to a server, whose reads have a deadline and which another thread can shut."""

import socket
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2

_CONNECT_TIMEOUT = 10.0
_SECONDS_BETWEEN_PROBES = 60
# A router drops a connection that is silent for minutes, as one is while a model writes.
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), _SECONDS_BETWEEN_PROBES)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")  # The second is macOS's.
        if hasattr(socket, name)
    ),
]


class StaleConnection(httpx2.ReadError):
    """The server closed a connection that an earlier request left open, and did not answer."""


class Line:
    """Carries one request at a time. A shared transport would scan every connection for each."""

    def __init__(self, trusted: ssl.SSLContext, proxy: httpx2.Proxy | None, seconds: float) -> None:
        self._transport = httpx2.HTTPTransport(verify=trusted, proxy=proxy)
        self._seconds = seconds
        self._timeouts = httpx2.Timeout(seconds, connect=_CONNECT_TIMEOUT).as_dict()
        self._deadline = 0.0
        self._lock = threading.Lock()
        self._socket: Any = None
        self._in_use_for: Future[None] | None = None

    def send(self, request: httpx2.Request, abandoned: Future[None] | None) -> httpx2.Response:
        """Wait for the response's headers. Once `abandoned` is done, every read fails at once."""
        request.extensions = {"timeout": self._timeouts, "trace": partial(self._follow, abandoned)}
        self.restart_clock()
        earlier = self._socket
        try:
            return self._transport.handle_request(request)
        except (httpx2.ReadError, httpx2.RemoteProtocolError) as error:
            if self._socket is earlier:
                raise StaleConnection(str(error)) from None
            raise

    def restart_clock(self, seconds: float | None = None) -> None:
        """Give all further reads this long together, as httpx2 only times each by itself."""
        self._deadline = time.monotonic() + (seconds or self._seconds)

    def close(self) -> None:
        self._transport.close()

    def _follow(self, abandoned: Future[None] | None, event: str, info: dict[str, Any]) -> None:
        """Take httpx2's trace of a request, which alone shows the socket before the response."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = info["return_value"]
            stream.read = partial(self._read_in_time, stream.read)
            self._socket = stream.get_extra_info("socket")
            for option in _KEEP_ALIVE:
                self._socket.setsockopt(*option)
        elif abandoned and event == "http11.send_request_headers.started":
            self._in_use_for = abandoned
            abandoned.add_done_callback(self._shut)
        elif event == "http11.response_closed.started":
            with self._lock:
                self._in_use_for = None

    def _shut(self, abandoned: Future[None]) -> None:
        with self._lock, suppress(OSError):
            if self._in_use_for is abandoned:
                # A TLS socket's own method would take its state from under the thread that reads.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _read_in_time(self, read: Any, max_bytes: int, timeout: float | None = None) -> Any:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise httpx2.ReadTimeout("timed out")
        return read(max_bytes, left)
