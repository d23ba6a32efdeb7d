"""The endpoint's HTTP routes: the key, the size of a body, streams, and clients that leave."""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from overt.backends.servers.dialect import Json
from overt.records import Completion
from overt.runs.endpoint.exchanges import Endpoint, ExchangeLog
from overt.runs.endpoint.requests import ClientRequest, read_request
from overt.runs.endpoint.resolving import RequestSettings
from overt.runs.endpoint.responses import (
    ResponseWriter,
    error_body,
    error_response,
)

LARGEST_BODY = 32 * 2**20
_LOG = "overt.log"
_ROUTES = "POST /v1/chat/completions, POST /v1/completions and GET /v1/models"
_KEEP_ALIVE = 3600
"""Seconds. A client that reuses a connection just as it is closed would lose that request."""
BACKLOG = 2048


def server_of(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="critical",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def make_app(endpoint: Endpoint, logs: Mapping[str, ExchangeLog]) -> ASGIApp:
    """`logs` holds the keys that a client may send, each with the log of its exchanges."""
    started = int(time.time())

    async def models(_: Request) -> Response:
        row = {"id": endpoint.model, "object": "model", "created": started, "owned_by": "overt"}
        return _json({"object": "list", "data": [row | {"max_model_len": endpoint.context_size}]})

    async def complete(http: Request) -> Response:
        chat = http.scope["path"].endswith("/chat/completions")
        try:
            body = await _body_of(http)
        except ClientDisconnect:
            return Response(status_code=400)
        log = http.scope[_LOG]
        try:
            request = read_request(body, chat=chat)
            return _Answer(endpoint, log, request, endpoint.resolver.settings_for(request))
        except Exception as error:
            return _failure(log, error)

    async def refuse(_: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        is_unknown = error.status_code in (404, 405)
        message = f"this endpoint has only {_ROUTES}" if is_unknown else error.detail
        return _json(error_body(error.status_code, message), error.status_code)

    routes = Starlette(
        routes=[
            Route("/v1/chat/completions", complete, methods=["POST"]),
            Route("/v1/completions", complete, methods=["POST"]),
            Route("/v1/models", models),
        ],
        exception_handlers={HTTPException: refuse},
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, offered = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        for key, log in list(logs.items()) if scheme.lower() == b"bearer" else ():
            if secrets.compare_digest(offered.strip(), key.encode()):
                await routes({**scope, _LOG: log}, receive, send)
                return
        message = "the key is wrong or missing; send that of overt serve as Authorization: Bearer"
        await _json(error_body(401, message, "invalid_api_key"), 401)(scope, receive, send)

    return app


async def _body_of(http: Request) -> bytes:
    """The body. One that is too large is refused as soon as that shows."""
    chunks, size = [], int(http.headers.get("content-length", 0))
    if size <= LARGEST_BODY:
        size = 0
        async for chunk in http.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > LARGEST_BODY:
                break
    if size > LARGEST_BODY:
        raise HTTPException(413, f"the body is larger than {LARGEST_BODY >> 20} MB; shorten it")
    return b"".join(chunks)


def _json(content: Json, status: int = 200) -> Response:
    # ASCII, because a model's text may hold half a surrogate pair, which UTF-8 cannot.
    return Response(json.dumps(content), status, media_type="application/json")


def _failure(log: ExchangeLog, error: Exception) -> Response:
    log.refused(error)
    status, body = error_response(error)
    return _json(body, status)


class _Piece(NamedTuple):
    text: str
    is_reasoning: bool


class _Answer(Response):
    """Generates a request's choices while it is sent, and stops when the client leaves."""

    def __init__(
        self,
        endpoint: Endpoint,
        log: ExchangeLog,
        request: ClientRequest,
        settings: RequestSettings,
    ) -> None:
        self._reply = partial(endpoint.reply, log, request, settings)
        self._log, self._request = log, request
        self._writer = ResponseWriter(request, endpoint.model)
        self._count = len(request.prompts) * request.n
        self._events: asyncio.Queue[tuple[int, _Piece | Completion | Exception]] = asyncio.Queue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as group:
            choices = [group.create_task(self._generate(index)) for index in range(self._count)]
            sending = group.create_task(self._send(scope, receive, send))
            leaving = asyncio.ensure_future(receive())  # After the body, only that can come.
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            for task in (*choices, sending, leaving):
                task.cancel()

    async def _generate(self, index: int) -> None:
        loop, put = asyncio.get_running_loop(), self._events.put_nowait
        waiting: deque[_Piece] = deque()

        def on_piece(text: str, is_reasoning: bool) -> None:
            waiting.append(_Piece(text, is_reasoning))
            if len(waiting) == 1:
                loop.call_soon_threadsafe(put_waiting)

        def put_waiting() -> None:
            """Join the pieces that came while the loop was busy, as each chunk costs time."""
            pieces = []
            while waiting:
                pieces.append(waiting.popleft())
            for is_reasoning, alike in groupby(pieces, attrgetter("is_reasoning")):
                put((index, _Piece("".join(piece.text for piece in alike), is_reasoning)))

        try:
            put((index, await self._reply(index, on_piece)))
        except Exception as error:
            put((index, error))

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send nothing before the first chunk, so that an early error gets its own status."""
        has_begun = False
        try:
            async for content in self._contents():
                if not self._request.stream:
                    await _json(content)(scope, receive, send)
                    return
                if not has_begun:
                    headers = [(b"content-type", b"text/event-stream")]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    has_begun = True
                await _send_event(send, json.dumps(content))
            await _send_event(send, "[DONE]", is_last=True)
        except Exception as error:
            failure = _failure(self._log, error)
            if has_begun:
                await _send_event(send, bytes(failure.body).decode(), is_last=True)
            else:
                await failure(scope, receive, send)

    async def _contents(self) -> AsyncIterator[Json]:
        """The chunks of a stream, or else the whole response alone."""
        request, writer, replies = self._request, self._writer, dict[int, Completion]()
        while len(replies) < self._count:
            index, event = await self._events.get()
            if isinstance(event, Exception):
                raise event
            if isinstance(event, _Piece):
                yield writer.piece(index, event.text, is_reasoning=event.is_reasoning)
                continue
            replies[index] = event
            for chunk in writer.ending(index, event) if request.stream else ():
                yield chunk
        in_order = [replies[index] for index in range(self._count)]
        if not request.stream:
            yield writer.whole(in_order)
        elif request.stream_usage:
            yield writer.usage_chunk(in_order)


async def _send_event(send: Send, data: str, *, is_last: bool = False) -> None:
    body = f"data: {data}\n\n".encode()
    await send({"type": "http.response.body", "body": body, "more_body": not is_last})
