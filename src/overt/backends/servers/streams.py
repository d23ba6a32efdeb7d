"""Reads an answer as JSON, whether it is whole or streamed."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

_BLANK = codecs.BOM_UTF8 + b" \t\r\n"


def parsed(text: str) -> object:
    """The JSON value of `text`, or else the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def read_body(chunks: Iterator[bytes]) -> object:
    """The value of a whole answer, or an iterator over the events of a streamed one.

    The content decides which it is, as a server may ignore the field `stream`.
    """
    head = next(filter(None, (chunk.lstrip(_BLANK) for chunk in chunks)), b"")
    lines = _lines(chain([head], chunks))
    if not head.startswith(b"{"):
        return _server_sent_events(head, lines)
    lines = filter(str.strip, lines)
    first = parsed(next(lines))
    if isinstance(first, str):
        return parsed("\n".join([first, *lines]))
    second = next(lines, None)
    return first if second is None else chain([first], map(parsed, chain([second], lines)))


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    """Split at line ends. httpx2's `iter_lines` also splits at characters that JSON may hold."""
    pending = bytearray()
    for chunk in chain(chunks, [b"\n"]):
        pending += chunk
        if b"\n" in chunk:
            end = pending.rindex(b"\n") + 1
            lines, pending = pending[:end].splitlines(), pending[end:]
            yield from (line.decode(errors="replace") for line in lines)


def _server_sent_events(head: bytes, lines: Iterator[str]) -> Iterator[object]:
    """The value of each event before `[DONE]`. A body without events gives its `head` instead.

    httpx2's `EventSource` would drop the field `error`, which older builds of llama.cpp send.
    """
    has_events = False
    for event in (block for is_filled, block in groupby(lines, key=bool) if is_filled):
        values, is_error = [], False
        for line in event:
            name, _, value = line.partition(":")
            is_error |= name == "error" or (name == "event" and value.strip() == "error")
            if name in ("data", "error"):
                values.append(value)
        data = "\n".join(values).strip()
        if data == "[DONE]":
            break
        if is_error:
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
