"""Reads an answer as JSON, whether it is whole or streamed."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain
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
    texts = (line.decode(errors="replace") for line in lines if line.strip())
    first = parsed(next(texts))
    if isinstance(first, str):
        return parsed("\n".join([first, *texts]))
    second = next(texts, None)
    return first if second is None else chain([first], map(parsed, chain([second], texts)))


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Split at line ends. httpx2's `iter_lines` also splits at characters that JSON may hold."""
    pending: list[bytes] = []
    for chunk in chain(chunks, [b"\n"]):
        whole, line_end, rest = chunk.rpartition(b"\n")
        if line_end:
            yield from b"".join([*pending, whole, line_end]).splitlines()
            pending.clear()
        if rest:
            pending.append(rest)


def _server_sent_events(head: bytes, lines: Iterator[bytes]) -> Iterator[object]:
    """The value of each event before `[DONE]`. A body without events gives its `head` instead.

    httpx2's `EventSource` would drop the field `error`, which older builds of llama.cpp send.
    """
    has_events = is_error = False
    values: list[bytes] = []
    for line in chain(lines, [b""]):
        if line:
            name, _, value = line.partition(b":")
            if name in (b"data", b"error"):
                values.append(value)
            is_error |= name == b"error" or (name == b"event" and value.strip() == b"error")
            continue
        data = b"\n".join(values).strip().decode(errors="replace")
        if data == "[DONE]":
            break
        if is_error:
            yield {"error": error_in(parsed(data)) or parsed(data) or "an error event"}
        elif data:
            has_events = True
            yield parsed(data)
        values, is_error = [], False
    if not has_events:
        yield parsed(head.decode(errors="replace"))


def error_in(answer: object) -> dict[str, Any]:
    """The error object of an answer, or {}."""
    error = answer.get("error", answer) if isinstance(answer, dict) else None
    return error if isinstance(error, dict) else {}
