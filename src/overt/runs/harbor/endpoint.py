"""`TrialEndpoint`: the endpoint of a run, which gives each trial a key of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing

from overt.backends.interface import Backend
from overt.models.spec import ModelSpec
from overt.runs.endpoint.app import BACKLOG, make_app, server_of
from overt.runs.endpoint.exchanges import Endpoint, ExchangeLog
from overt.runs.endpoint.resolving import RequestResolver
from overt.settings.layers import Entry, Layer


class TrialEndpoint:
    """Serves on 127.0.0.1 from a thread of its own. Any other thread may call it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.logs: dict[str, ExchangeLog] = {}
        """By key, those of the trials in progress."""
        self._endpoint, self._app = endpoint, make_app(endpoint, self.logs)
        self._serving: list[Future[None]] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        self.port: int = listener.getsockname()[1]
        self._stop = self.serve(listener)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def serve(self, listener: socket.socket) -> Callable[[], None]:
        """Answer the connections to `listener`, until the function that this returns is called."""
        server = server_of(self._app)
        self._serving.append(asyncio.run_coroutine_threadsafe(server.serve([listener]), self._loop))
        return lambda: setattr(server, "should_exit", True)

    def call_soon(self, function: Callable[[], object]) -> None:
        """Call `function` in the thread that uses the logs."""
        self._loop.call_soon_threadsafe(function)

    def close(self) -> None:
        self._stop()
        wait(self._serving)
        self._endpoint.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def open_endpoint(
    spec: ModelSpec,
    of_task: Sequence[Layer],
    backend: Backend,
    stored: Mapping[str, Entry],
    on_facts: Callable[[], object],
) -> "closing[TrialEndpoint]":
    """Serve `backend` under a task's layers, whose settings are `stored`."""
    resolver = RequestResolver(spec, of_task)
    return closing(TrialEndpoint(Endpoint(backend, resolver, lambda: stored, on_facts)))
