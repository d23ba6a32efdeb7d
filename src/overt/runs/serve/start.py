"""Starts an endpoint, and serves until it is interrupted."""

import gc
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from overt.errors import InputError
from overt.models.spec import ModelSpec
from overt.run_record import format_record
from overt.runs.endpoint.app import BACKLOG, make_app, server_of
from overt.runs.endpoint.conversations import Conversations
from overt.runs.endpoint.exchanges import Endpoint
from overt.runs.endpoint.resolving import RequestResolver
from overt.runs.pipeline.folder import check_output
from overt.runs.serve.folder import ServeFolder
from overt.runs.store.files import RECORD, locked
from overt.settings.addressing import is_loopback

log = logging.getLogger(__name__)


def serve(
    spec: ModelSpec, output: Path, address: tuple[str, int], key: str, on_url: Callable[[str], None]
) -> None:
    """`on_url` gets the base URL before the model loads. Requests wait until it has."""
    resolver = RequestResolver(spec)
    check_output(output)
    with ExitStack() as stack:
        stack.enter_context(locked(output, RECORD))
        listener = stack.enter_context(_listen(*address))
        url = _base_url(listener)
        on_url(url)
        if not is_loopback(url):
            log.warning("other machines can reach %s, and the key travels unencrypted", url)
        backend = stack.enter_context(closing(spec.open()))
        folder = ServeFolder(output, spec, backend, resolver)
        log.info("%s", format_record(folder.record))
        backend.load()
        folder.update()
        conversations = stack.enter_context(closing(Conversations(output)))
        endpoint = Endpoint(backend, resolver, lambda: folder.record.settings, folder.update)
        server = server_of(make_app(stack.enter_context(closing(endpoint)), {key: conversations}))
        log.info("Ready. Ctrl-C stops it, and overt report %s shows the conversations.", output)
        # At its usual pace, the collector would walk the waiting requests' messages many times.
        gc.freeze()
        stack.callback(gc.unfreeze)  # Triton reports what stays frozen as leaks.
        gc.set_threshold(50_000)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            f"cannot listen on port {port} of {host}: {error}",
            "pass another --port, 0 for any free one, or a --host that is this machine's address",
        ) from None


def _base_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
