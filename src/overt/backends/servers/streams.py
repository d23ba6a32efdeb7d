"""Reads an answer as JSON, whether it is whole or streamed."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import httpx2

_BLANK = codecs.BOM_UTF8 + b" \t\r\n"


def parsed(text: str) -> object:
    """The JSON value of `text`, or else the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def read_body(request: httpx2.Request, chunks: Iterator[bytes]) -> object:
    """The value of a whole answer, or an iterator over the events of a streamed one.

    The content decides which it is, as a server may ignore the field `stream`.
    """
    head = next(filter(None, (chunk.lstrip(_BLANK) for chunk in chunks)), b"")
    if not head.startswith(b"{"):
        return _server_sent_events(request, head, chunks)
    lines = filter(str.strip, _lines(chain([head], chunks)))
    first = parsed(next(lines))
    if isinstance(first, str):
        return parsed("\n".join([first, *lines]))
    second = next(lines, None)
    return first if second is None else chain([first], map(parsed, chain([second], lines)))


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    """Split at line feeds. httpx2's `iter_lines` also splits at characters that JSON may hold."""
    pending = bytearray()
    for chunk in chain(chunks, [b"\n"]):
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)


def _server_sent_events(
    request: httpx2.Request, head: bytes, chunks: Iterator[bytes]
) -> Iterator[object]:
    """The value of each event before `[DONE]`. A body without events gives its start instead."""
    stream = httpx2.Response(
        200,
        headers={"Content-Type": "text/event-stream"},
        content=chain([head], chunks, [b"\n\n"]),  # Some servers leave the last event open.
        request=request,
    )
    has_events = False
    for event in httpx2.EventSource(stream, max_event_size=None):
        data = event.data.strip()
        if data == "[DONE]":
            break
        if event.event == "error":
            yield {"error": error_in(parsed(data)) or parsed(data) or "an error event"}
        elif data:
            has_events = True
            yield parsed(data)
    if not has_events:
        yield parsed(head.decode(errors="replace"))


def error_in(answer: object) -> dict[str, Any]:
    """The error object of an answer, or {}."""
    error = answer.get("error", answer) if isinstance(answer, dict) else None
    return error if isinstance(error, dict) else {}
